"""Drafting a data dictionary from history files, for a person to review."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from monitoring.domain.dictionary import (
    RESERVED_NAME_PATTERN,
    Conventions,
    DateOrder,
    Dictionary,
    Field,
    Outcome,
    normalize_header,
)
from monitoring.domain.errors import InputError, Refusal
from monitoring.intake.identifier_detection import (
    detect_identifier_kind,
    is_code_list,
    is_serial_number,
    split_header_words,
)
from monitoring.intake.personal_names import are_personal_names
from monitoring.intake.phase_inference import has_outcome_leakage, infer_phase_from_header
from monitoring.intake.readers import labels
from monitoring.intake.readers.dates import infer_date_orders, is_near_month_boundary
from monitoring.intake.readers.parsing import ColumnParser
from monitoring.intake.readers.table import Table
from monitoring.intake.readers.text_column import TextColumn
from monitoring.intake.readers.type_inference import (
    MAX_LEVELS,
    count_present_values,
    infer_field,
    infer_negative_label,
    sample_evenly,
)
from monitoring.intake.validation.keys import parse_codes

# The fraction of a column that may be unparseable without changing its type.
INVALID_TOLERANCE = 0.05
MAX_SUBGROUPS = 20
MAX_REDATED_IDS = 4  # if later files change the month of more ids, the ids count as reused

_PROTECTED_PATTERN = re.compile(r"\b(sex|gender|female|male|ethnic\w*|race|deprivation|imd)\b")
_SUBGROUP_PATTERN = re.compile(
    r"\b(urgen\w*|priority|emergen\w*|elective|procedure|redo|diabet\w*"
    r"|age (band|group)|op(eration)? type)\b"
)
_DEATH_PATTERN = re.compile(r"died|dead|death|mort")


def draft_dictionary(
    tables: Sequence[Table],
    *,
    id: str | None,  # noqa: A002
    hospital: str,
    date: str,
    outcome: str,
    risk: str | None = None,
    predictors: Sequence[str] = (),
    event: str | None = None,
    risk_in_percent: bool = False,
    date_order: DateOrder | None = None,
    decimal: str | None = None,
    timezone: str | None = None,
) -> Dictionary:
    """Draft a dictionary from `tables`, giving the named columns their roles.

    Every other column becomes a variable, or an identifier that is never stored.
    """
    options = {"date_order": date_order, "decimal": decimal, "timezone": timezone}
    files = _TableCollection(tables, Conventions.from_dict(options, "the options"))
    files.require_columns([hospital, date, outcome, *filter(None, (id, risk)), *predictors])
    hospital, date, outcome = map(files.get_name, (hospital, date, outcome))
    id_column, risk = (files.get_name(name) if name else None for name in (id, risk))
    predictor_columns = list(map(files.get_name, predictors))
    roles = [name for name in (id_column, hospital, date, outcome, risk) if name]
    if len(set(roles)) < len(roles) or set(predictor_columns) & set(roles):
        raise InputError(
            "one column is named for two purposes: give each option a column of its own"
        )
    operation_dates = files.resolve_operation_dates(date)
    target, outcome_field = _infer_outcome(files, outcome, event, may_be_duration=risk is None)
    fields = {outcome: outcome_field}
    if risk:
        fields[risk] = Field(type="risk", percent=risk_in_percent)
    files.validate_fields(fields)
    events = files.parse_by_table(outcome, outcome_field) if target.family.is_event else {}
    for name in files.names:
        if name not in roles and not RESERVED_NAME_PATTERN.fullmatch(name):
            fields[name] = _infer_variable(
                files, name, operation_dates, events, name in predictor_columns
            )
    content: dict[str, Any] = {
        "name": "Drafted by riskwatch audit",
        "hospital": hospital,
        "date": date,
    }
    if id_column:
        content[
            "patient_id"
            if _is_patient_id(files, id_column, hospital, operation_dates)
            else "operation_id"
        ] = id_column
    content |= files.conventions.model_dump() | {"fields": fields, "outcomes": {outcome: target}}
    return Dictionary.from_dict(content, "the drafted dictionary")


class _TableCollection:
    """The columns of several tables, each named by the first spelling of its header."""

    def __init__(self, tables: Sequence[Table], conventions: Conventions) -> None:
        self.tables, self.conventions = tables, conventions
        self.columns: dict[str, list[tuple[Table, str]]] = {}
        spellings: dict[str, str] = {}
        for table in tables:
            if not len(table.lines):
                raise InputError(f"{table.name} has a header and no cases: export it again")
            for header in table.columns:
                name = spellings.setdefault(normalize_header(header), header)
                self.columns.setdefault(name, []).append((table, header))
        self.spellings, self.names = spellings, list(self.columns)

    def require_columns(self, names: Sequence[str]) -> None:
        """Raise one error that lists all of the `names` that no table has."""
        absent_names = [name for name in names if normalize_header(name) not in self.spellings]
        self.tables[0].require_headers([[name] for name in absent_names])

    def get_name(self, header: str) -> str:
        return self.spellings[normalize_header(header)]

    def get_columns(self, name: str) -> list[TextColumn]:
        return [table.get_column(header) for table, header in self.columns[name]]

    def parse_column(self, name: str, field: Field) -> list[Any]:
        parsers = (
            (ColumnParser(t, {h: field}, self.conventions), h) for t, h in self.columns[name]
        )
        return [parser.parse_column(header).to_array() for parser, header in parsers]

    def parse_by_table(self, name: str, field: Field) -> dict[int, Any]:
        tables = (id(table) for table, _ in self.columns[name])
        return dict(zip(tables, self.parse_column(name, field), strict=True))

    def validate_fields(self, fields: dict[str, Field]) -> None:
        """Parse `fields`, so that errors are raised before a workspace is created."""
        for name, field in fields.items():
            self.parse_column(name, field)

    def resolve_operation_dates(self, name: str) -> dict[int, Any]:
        """Infer the date order from column `name`, and return its dates by table id."""
        if not self.conventions.date_order:
            days = {
                day for cells in self.get_columns(name) for day in cells.dates.get_numeric_days()
            }
            if (
                days
                and len(candidate_orders := infer_date_orders(days)) == 1
                and any(len(set(re.findall(r"\d+", d)[:2])) > 1 for d in days)
            ):
                self.conventions = self.conventions.model_copy(
                    update={"date_order": candidate_orders[0]}
                )
        dates = self.parse_by_table(name, Field(type="date"))
        date_count = np.count_nonzero(~np.isnat(np.concatenate(list(dates.values()))))
        # A case's extra rows have no date.
        if not date_count or date_count < count_present_values(self.get_columns(name))[1].sum() / 2:
            raise InputError(
                f"most values in {name} are not dates: check --date, or write them as YYYY-MM-DD"
            )
        utc_dates = (dates[id(t)] for t, h in self.columns[name] if t.get_column(h).dates.is_utc())
        if not self.conventions.timezone and any(map(is_near_month_boundary, utc_dates)):
            raise InputError(
                f"the times in {name} are in UTC, so the month of some operations depends on "
                "where they were done: give --timezone, such as Europe/London or UTC"
            )
        return dates


def _infer_outcome(
    files: _TableCollection, name: str, event: str | None, may_be_duration: bool
) -> tuple[Outcome, Field]:
    cells = files.get_columns(name)
    field = infer_negative_label(
        name, Field(type="boolean", phase="post", yes=(event,) if event else ()), cells
    )
    texts, counts = count_present_values(cells)
    if (
        not event
        and may_be_duration
        and len(texts) > 10
        and infer_field(cells, INVALID_TOLERANCE).type == "number"
    ):
        return Outcome(field=name, kind="duration", events="days"), Field(
            type="number", phase="post", min=0
        )
    values = np.concatenate(files.parse_column(name, field))
    unparsed_count = counts.sum() - (~np.isnan(values)).sum()
    # With no event among the readable values, the unreadable ones are probably the events.
    if unparsed_count > INVALID_TOLERANCE * counts.sum() + 2 or (
        unparsed_count > 0 and not (values == 1).any()
    ):
        raise InputError(
            f"{name} is not coded as yes and no, or 1 and 0: name the value that means the event "
            "with --event VALUE, which sets `yes` in the dictionary"
        )
    return Outcome(
        field=name, events="deaths" if _DEATH_PATTERN.search(name.lower()) else "events"
    ), field


def _infer_variable(
    files: _TableCollection,
    name: str,
    operation_dates: dict[int, Any],
    events: dict[int, Any],
    is_predictor: bool,
) -> Field:
    cells = files.get_columns(name)
    texts, counts = count_present_values(cells)
    inferred_field = infer_field(cells, INVALID_TOLERANCE, name)
    header_words = split_header_words(name)
    kind = inferred_field.type
    # A boolean column cannot identify a patient, whatever its header.
    identifier_kind = (
        None if kind == "boolean" else detect_identifier_kind(name, sample_evenly(texts))
    )
    if is_predictor and (
        identifier_kind or kind == "date" or (kind == "text" and len(texts) > 10 * MAX_LEVELS)
    ):
        raise InputError(
            f"{name} looks like {identifier_kind or 'dates or free text'}: "
            "leave it out of --predictors"
        )
    is_protected = bool(_PROTECTED_PATTERN.search(header_words))
    is_subgroup = is_protected or bool(_SUBGROUP_PATTERN.search(header_words))
    if (
        kind in ("category", "text")
        and not (is_predictor or is_subgroup or identifier_kind)
        and are_personal_names(header_words, sample_evenly(texts).to_pylist())
    ):
        identifier_kind = "a name"
    if (
        kind == "text"
        and not (is_predictor or identifier_kind)
        and is_code_list(sample_evenly(texts))
    ):
        return Field(type="text", phase=infer_phase_from_header(header_words) or "pre")
    if kind == "date":
        identifier_kind = identifier_kind or _detect_identifying_date(files, name, operation_dates)
    elif not is_predictor and (
        kind == "text"
        or (kind == "category" and (counts == 1).sum() > counts.sum() / 2)
        or is_serial_number(sample_evenly(texts), len(texts), counts.sum())
    ):
        identifier_kind = identifier_kind or "free text or a code"
    if identifier_kind:
        return Field(type="identifier", label=f"Never stored: looks like {identifier_kind}")
    is_subgroup &= 1 < len(texts) <= MAX_SUBGROUPS
    field_options: dict[str, Any] = {
        "predictor": is_predictor,
        "subgroup": is_subgroup,
        "protected": is_subgroup and is_protected,
    }
    column_event_pairs = [
        (t.get_column(h), events[id(t)]) for t, h in files.columns[name] if id(t) in events
    ]
    is_postoperative = kind == "date" or any(
        has_outcome_leakage(*pair) for pair in column_event_pairs
    )
    header_phase = infer_phase_from_header(header_words, is_predictor=is_predictor)
    phase = header_phase or ("post" if is_postoperative else "pre")
    if not is_predictor:
        field_options["phase"] = phase
    elif phase != "pre":
        raise InputError(
            f"{name} looks {phase}-operative, and would explain poor results away: leave it out "
            f"of --predictors or, if it is known before surgery, rename it preop_{name}"
        )
    if kind in ("category", "text") or (kind == "number" and is_subgroup):
        return Field(
            type="category",
            new_levels=True,
            **_infer_levels(texts.to_pylist(), counts),
            **field_options,
        )
    return Field(type=kind, unit=inferred_field.unit, **field_options)


def _infer_levels(texts: list[str], counts: np.ndarray) -> dict[str, Any]:
    """Return `levels` and `baseline`, using each level's most frequent spelling.

    A value that occurs once is omitted from the dictionary.
    """
    levels: dict[str, str] = {}
    for index in np.argsort(-counts, kind="stable"):
        if counts[index] > 1:
            levels.setdefault(labels.normalise_label(texts[index]), " ".join(texts[index].split()))
    return {
        "levels": dict.fromkeys(sorted(levels.values()), ()),
        "baseline": next(iter(levels.values()), None),
    }


def _detect_identifying_date(
    files: _TableCollection, name: str, operation_dates: dict[int, Any]
) -> str | None:
    """Return why date column `name` must not be stored, or None if it may be.

    Any date before the operation could be an infant's birth date, and one long after it could be a
    birth date parsed in the wrong century.
    """
    try:
        dates = files.parse_by_table(name, Field(type="date"))
    except Refusal:
        return "a date that is ambiguous without --date-order"
    gaps = [
        column_dates - operation_dates[table]
        for table, column_dates in dates.items()
        if table in operation_dates
    ]
    median_gap_days = pd.Series(np.concatenate(gaps)).dt.days.median() if gaps else np.nan
    return None if -1 <= median_gap_days < 730 else "a date that could be a birth date"


def _is_patient_id(
    files: _TableCollection, name: str, hospital: str, operation_dates: dict[int, Any]
) -> bool:
    """Return whether column `name` identifies a person or repeats with different dates."""
    if detect_identifier_kind(
        name, sample_evenly(count_present_values(files.get_columns(name))[0])
    ):
        return True
    dated_columns = [
        (table, header) for table, header in files.columns[name] if id(table) in operation_dates
    ]
    if len(dated_columns) == 1 and len(files.get_columns(name)[0].texts) == len(
        dated_columns[0][0].lines
    ):
        return False
    frames = [
        pd.DataFrame(
            {
                "id": parse_codes(table, header).to_array(),
                "at": parse_codes(table, table.require_header(hospital)).to_array(),
                "on": operation_dates[id(table)],
            }
        ).dropna()
        for table, header in dated_columns
    ]

    def count_redated_ids(rows: pd.DataFrame) -> int:
        return int(rows.drop_duplicates().duplicated(["id", "at"]).sum())

    if any(map(count_redated_ids, frames)):
        return True
    # A file of outcomes with no dates could not be joined by a patient's id.
    if len(frames) < max(len(files.columns[name]), 2):
        return False
    all_rows = pd.concat(frames)
    return count_redated_ids(all_rows.assign(on=all_rows["on"].dt.to_period("M"))) > MAX_REDATED_IDS
