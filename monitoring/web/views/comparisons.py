"""The operators' comparison of hospitals or surgeons over any period."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Response

from monitoring.documents.spreadsheets import encode_csv
from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.domain.findings import ScopeLevel
from monitoring.pipeline.analysis import load_period_cases
from monitoring.store.users import Role
from monitoring.surveillance.analysis.comparison import DECLARED_GROUPS, compare_units
from monitoring.web.authorization import allow_roles
from monitoring.web.request_context import (
    PageNumber,
    RequestContextDependency,
    build_download_response,
    format_sentence,
    paginate_rows,
)

router = APIRouter()


@dataclass
class ComparisonQuery:
    start: date | None = None
    end: date | None = None
    outcome: str = ""
    level: Literal["hospital", "surgeon"] = "hospital"
    by: str = ""
    where: str = ""
    download: bool = False


@router.get("/compare")
@allow_roles(Role.OPERATOR)
def show_comparison(
    context: RequestContextDependency,
    query: Annotated[ComparisonQuery, Depends()],
    page: PageNumber = 1,
) -> Response:
    rows, notice, error_message = None, "", None
    if query.start and query.end:
        try:
            cases = load_period_cases(context.store, query.start, query.end, outcome=query.outcome)
            table = compare_units(
                cases, level=ScopeLevel(query.level), where=query.where.strip(), by=query.by
            )
        except (InputError, ConfigurationError) as error:
            error_message = format_sentence(error)
        else:
            # A narrow selection can isolate one patient.
            context.log_access("compared a period", f"{query.start} to {query.end}")
            if query.download:
                return build_download_response(encode_csv(table), "comparison.csv")
            rows = paginate_rows(table.to_dict("records"), page)
            notice = cases.describe_omitted_cases()
    dictionary = context.store.workspace.dictionary
    choices = {
        "outcome": {name: outcome.label or name for name, outcome in dictionary.outcomes.items()},
        "level": {"hospital": "Hospitals"}
        | ({"surgeon": "Surgeons"} if dictionary.surgeon else {}),
        "by": {"": "Nothing"}
        | ({DECLARED_GROUPS: "Declared procedure groups"} if dictionary.groups else {})
        | {
            name: dictionary.get_label(name)
            for name, field in dictionary.variables.items()
            if field.type != "number"
        },
    }
    return context.render_page(
        "compare.html",
        400 if error_message else 200,
        query=query,
        choices=choices,
        rows=rows,
        notice=notice,
        error_message=error_message,
    )
