"""Calendar months as integers, counted from January 1970 as in NumPy's datetime64[M]."""

import calendar
from datetime import date

Month = int


def get_month(day: date) -> Month:
    return (day.year - 1970) * 12 + day.month - 1


def get_first_day(month: Month) -> date:
    years, month_index = divmod(int(month), 12)
    return date(1970 + years, month_index + 1, 1)


def get_last_day(month: Month) -> date:
    start_date = get_first_day(month)
    return start_date.replace(day=calendar.monthrange(start_date.year, start_date.month)[1])


def format_month(month: Month) -> str:
    return f"{get_first_day(month):%B %Y}"


def format_period(first_month: Month, last_month: Month) -> str:
    return " to ".join(map(format_month, dict.fromkeys([first_month, last_month])))
