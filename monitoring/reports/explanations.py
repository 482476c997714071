"""Display of where an excess lies, shared by the command line, the portal and the reports."""

from typing import Any

import pandas as pd

from monitoring.documents.blocks import Block, Cell, Table, Text
from monitoring.documents.formatters import (
    format_count,
    format_date,
    format_interval,
    format_number,
    format_p_value,
    format_signed,
)
from monitoring.reports.labels import capitalise_first, format_quantity
from monitoring.surveillance.analysis.explanation import (
    COMPUTED_VARIABLE_LABELS,
    SIGNIFICANCE_LEVEL,
    Explanation,
)
from monitoring.surveillance.analysis.rescue import RescueComponent
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE

MAX_SHOWN_PARTS = 6
TOTALS_NOTE = (
    "These totals cover whole months, and are compared with the whole country. An alarm’s totals "
    "can differ, because it counts from one case onwards and compares with the other hospitals."
)


def summarise_explanation(explanation: Explanation, parts: pd.DataFrame | None = None) -> str:
    """Return the conclusion in a few sentences. Only members of `parts` are named."""
    cases, event_label = explanation.cases, explanation.cases.definition.events
    totals_text = (
        f"From {format_date(cases.start)} to {format_date(cases.end)}: "
        f"{cases.outcome.sum():,.0f} {event_label} in {format_quantity(len(cases.rows), 'case')}, "
        f"where {cases.expected.sum():,.1f} were expected."
    )
    significant_parts = explanation.significant_parts
    if significant_parts.empty:
        if not explanation.has_excess:
            return f"{totals_text} There is no excess, and no part stands out."
        return (
            f"{totals_text} The excess is spread evenly, as far as these numbers can show: "
            "no part stands out from the rest."
        )
    if parts is not None:
        significant_parts = parts[parts.index.isin(significant_parts.index)]
    if significant_parts.empty:
        return f"{totals_text} A part stands out, but it has too few cases to show here."
    first_part, *other_parts = significant_parts.itertuples()
    other_labels = "; ".join(_label_part(explanation, part) for part in other_parts)
    return (
        f"{totals_text} One part stands out most. {_label_part(explanation, first_part)} has "
        f"{first_part.observed:,} where {first_part.expected:,.1f} were expected, a ratio of "
        f"{first_part.oe:.2f} against {first_part.rest_oe:.2f} in the rest."
    ) + (f" These also stand out, and may overlap with it: {other_labels}." if other_parts else "")


def select_disclosable_parts(explanation: Explanation) -> pd.DataFrame:
    """Return the parts that, like their complements, are too large to identify a patient."""
    parts, case_count = explanation.parts, len(explanation.cases.rows)
    return parts[parts["n"].between(MIN_CELL_SIZE, case_count - MIN_CELL_SIZE)]


def build_explanation_blocks(explanation: Explanation) -> list[Block]:
    parts = select_disclosable_parts(explanation)
    blocks: list[Block] = [
        Text(summarise_explanation(explanation, parts)),
        Text(TOTALS_NOTE, "note"),
    ]
    if len(parts):
        rows = [_build_part_cells(explanation, part) for part in parts.itertuples()]
        columns = ["Part", "Cases", "Observed", "Expected", "Ratio", "The rest", "Adjusted p"]
        note = (
            "Each part is compared with the rest of these cases. The p-values allow for all "
            f"{len(explanation.parts)} comparisons, and a part stands out only below "
            f"{SIGNIFICANCE_LEVEL}. That shows where to look first, and does not show a cause."
        )
        if explanation.has_earlier_cases:
            note += (
                " For surgeons and types of operation, the order and p-values also use up to two "
                "earlier years, because such an excess usually begins before the signal."
            )
        title = "The parts with the strongest evidence"
        blocks += [Table.from_rows(title, columns, rows[:MAX_SHOWN_PARTS]), Text(note, "note")]
    rescue = explanation.rescue
    if rescue is not None and not rescue["n"].between(1, MIN_CELL_SIZE - 1).any():
        blocks += _build_rescue_blocks(rescue, explanation.cases.definition.events)
    return blocks


def _label_part(explanation: Explanation, part: Any) -> str:
    label = explanation.cases.cohort.dictionary.get_label(part.variable)
    return f"{capitalise_first(COMPUTED_VARIABLE_LABELS.get(label, label))}: {part.level}"


def _build_part_cells(explanation: Explanation, part: Any) -> list[str | Cell]:
    is_significant = part.p_adjusted < SIGNIFICANCE_LEVEL
    return [
        _label_part(explanation, part),
        format_count(part.n),
        format_count(part.observed),
        format_number(part.expected, 1),
        format_number(part.oe),
        format_number(part.rest_oe),
        Cell(format_p_value(part.p_adjusted), highlight="flagged" if is_significant else ""),
    ]


def _build_rescue_blocks(rescue: pd.DataFrame, event_label: str) -> list[Block]:
    events = capitalise_first(event_label)
    labels = {
        RescueComponent.COMPLICATIONS: "Patients with a complication",
        RescueComponent.FAILURE_TO_RESCUE: f"{events} after a complication (failure to rescue)",
        RescueComponent.NO_COMPLICATION: f"{events} with no complication",
    }
    rows = [
        [
            labels[row.component],
            format_count(row.n),
            format_count(row.observed),
            format_number(row.expected, 1),
            format_interval(row.oe, row.oe_low, row.oe_high),
            format_signed(row.excess, 1),
        ]
        for row in rescue.itertuples()
    ]
    columns = ["Measure", "Cases", "Observed", "Expected", "Ratio (95% interval)"]
    note = (
        "The last column splits the excess in the cases whose complications are recorded. "
        "Recording fewer complications than others do moves excess out of the first row."
    )
    return [
        Table.from_rows(
            "More complications, or worse results after one?",
            [*columns, f"Excess {event_label}"],
            rows,
        ),
        Text(note, "note"),
    ]
