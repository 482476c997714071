"""Filters for the portal's lists. `components.filter_form` renders their controls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from monitoring.reports.labels import capitalise_first
from monitoring.web.request_context import RequestContext

SEARCH_PARAMETER = "q"


@dataclass(frozen=True)
class FilterControl:
    name: str  # of the query parameter
    label: str
    value: str
    options: Mapping[str, str] = field(default_factory=dict)  # labels by value
    input_type: str = "select"


@dataclass(frozen=True)
class ListFilter[Row]:
    name: str
    label: str
    get_values: Callable[[Row], Iterable[str]]  # a row matches if these include the selection
    format_value: Callable[[str], str] = lambda value: capitalise_first(value.replace("_", " "))


def make_hospital_filter[Row](
    context: RequestContext, get_codes: Callable[[Row], Iterable[str]]
) -> ListFilter[Row]:
    return ListFilter("hospital", "Hospital", get_codes, context.settings.get_hospital_name)


def apply_filters[Row](
    context: RequestContext,
    rows: Sequence[Row],
    filters: Iterable[ListFilter[Row]],
    get_text: Callable[[Row], str],
) -> tuple[list[Row], list[FilterControl]]:
    """Return the `rows` that match the request's query, and the controls that show that query.

    Options come from `rows`, so they disclose nothing that the user cannot see in the list.
    """
    query = context.request.query_params
    search_text = query.get(SEARCH_PARAMETER, "").strip()
    controls = [FilterControl(SEARCH_PARAMETER, "Search", search_text, input_type="search")]
    matching_rows = [
        row for row in rows if not search_text or search_text.casefold() in get_text(row).casefold()
    ]
    for list_filter in filters:
        selected_value = query.get(list_filter.name, "")
        values = {value for row in rows for value in list_filter.get_values(row) if value}
        if len(values) > 1 or selected_value:
            options = {value: list_filter.format_value(value) for value in sorted(values)}
            controls.append(
                FilterControl(list_filter.name, list_filter.label, selected_value, options)
            )
        if selected_value:
            matching_rows = [
                row for row in matching_rows if selected_value in list_filter.get_values(row)
            ]
    return matching_rows, controls
