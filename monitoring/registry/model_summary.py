"""A version's card and comparisons as titled tables, for the terminal, the portal and Airflow."""

from collections.abc import Sequence

from monitoring.documents.blocks import Section, Table, Text
from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.registry.comparison_results import CandidateResult, ModelComparison
from monitoring.store.models import ModelVersion, RetrainingDecision

COMPARISON_TITLES = {
    "ladder": "Comparison on later cases",
    "predecessor": "The candidate that it refreshed, in shadow",
    "shadow": "Comparison in shadow",
}


def summarise_version(
    version: ModelVersion, decisions: Sequence[RetrainingDecision]
) -> list[Section]:
    """Return the sections for `version`: decision summaries, comparisons and model card.

    `decisions` are those that left `version` as the candidate, oldest first.
    """
    title = f"{version.name} version {version.version} ({version.state})"
    summaries = [
        f"{decision.as_of}: {decision.summary}"
        for decision in (*decisions[:1], *decisions[1:][-1:])
    ]
    sections = [Section(title, [*map(Text, summaries)])]
    stored_comparisons = [decision.comparison or {} for decision in decisions]
    # The update comparison that produced the version, and its latest shadow comparison.
    displayed_comparisons = (stored_comparisons[0] if stored_comparisons else {}) | {
        key: comparisons[key]
        for comparisons in stored_comparisons
        for key in comparisons
        if key == "shadow"
    }
    for index, key in enumerate(key for key in COMPARISON_TITLES if key in displayed_comparisons):
        comparison = ModelComparison.model_validate(displayed_comparisons[key])
        sections += [
            build_comparison_section(COMPARISON_TITLES[key], comparison),
            *(() if index else _build_guard_sections(comparison)),
        ]
    if not displayed_comparisons and version.state == "candidate":
        sections.append(Section("Comparison", [Text("There are too few cases to compare it yet.")]))
    return [*sections, _build_card_section(version)]


def summarise_decision(decision: RetrainingDecision) -> list[Section]:
    comparisons = (decision.comparison or {}).items()
    tables = [
        build_comparison_section(COMPARISON_TITLES[key], ModelComparison.model_validate(comparison))
        for key, comparison in comparisons
    ]
    return [Section(f"Retraining on {decision.as_of}", [Text(decision.summary)]), *tables]


def build_comparison_section(title: str, comparison: ModelComparison) -> Section:
    def format_row(result: CandidateResult) -> list[str]:
        gain = "{:+.2f} ({:+.2f} to {:+.2f})".format(*result.gain) if result.gain else ""
        verdict = ": ".join(filter(None, [result.verdict, "; ".join(result.objections)]))
        metric_cells = (
            _format_number(value, METRIC_SPECS[name].precision)
            for name, value in result.figures.items()
        )
        return [result.name, *metric_cells, gain, verdict]

    paragraph = (
        f"{comparison.cases:,} cases from {comparison.first_day} to {comparison.last_day}, each "
        "predicted without being fitted on. Gain is the fall in loss for 1,000 cases, with its "
        f"{comparison.confidence:.0%} paired interval: above zero is better than the live version."
    )
    headers = [
        "Model",
        *(METRIC_SPECS[name].label for name in comparison.contenders[0].figures),
        "Gain",
        "Verdict",
    ]
    rows = [format_row(result) for result in comparison.contenders]
    table = Table("", headers, "w" + "n" * (len(headers) - 2) + "w", rows)
    notes = [Text(note, "note") for note in comparison.notes]
    return Section(title, [Text(paragraph), *notes, table])


def _build_guard_sections(comparison: ModelComparison) -> list[Section]:
    calibration_table = Table.from_rows(
        "",
        ["Subgroup", "Cases", "O/E, live", "O/E, update"],
        [
            [
                calibration.group,
                f"{calibration.cases:,}",
                _format_number(calibration.live, 2),
                _format_number(calibration.update, 2),
            ]
            for calibration in comparison.groups
        ],
    )
    parity_note = Text(
        "The lowest group's rate over the highest's, when both models flag as many cases. "
        "Groups with too few expected events to compare are left out."
    )
    parity_table = Table.from_rows(
        "",
        [
            "Across",
            "Parity, live",
            "Parity, update",
            "Equalised odds, live",
            "Equalised odds, update",
        ],
        [
            [
                ratios.variable,
                *(
                    _format_number(ratio, 2)
                    for ratio in ratios.demographic_parity + ratios.equalised_odds
                ),
            ]
            for ratios in comparison.parity
        ],
    )
    sections = []
    if calibration_table.rows:
        sections.append(Section("Calibration in subgroups", [calibration_table]))
    if parity_table.rows:
        sections.append(Section("Fairness", [parity_note, parity_table]))
    return sections


def _build_card_section(version: ModelVersion) -> Section:
    card, held_out = version.card, version.card["held_out"]
    window = f"from {version.trained_from or 'the first'} to {version.trained_to}"
    training_text = f"{card['cases']:,} cases {window}" if card["cases"] else f"cases {window}"
    card_items = {
        "Outcome": version.outcome,
        "Model": card["description"],
        "Made as": version.kind,
        "Known": "before surgery" if card["phase"] == "pre" else "once intra-operative data arrive",
        "Can be the benchmark": "yes" if card["can_be_benchmark"] else "no",
        "Variables": ", ".join(
            "hospital" if name == HOSPITAL else name for name in card["variables"]
        ),
        "Trained on": training_text if version.trained_to else "none of this workspace's cases",
        "Held-out cases": f"{held_out['cases']:,}: {held_out['source']}",
        **{
            f"Held-out {METRIC_SPECS[name].label}": (
                f"{value:.3f} (standard error {standard_error:.3f})"
            )
            for name, (value, standard_error) in held_out["figures"].items()
        },
        **({"F1 threshold": f"{held_out['threshold']:.4f}"} if held_out["threshold"] else {}),
        "Libraries": ", ".join(
            f"{name} {library_version}" for name, library_version in card["libraries"].items()
        ),
        "SHA-256": version.checksum,
    }
    table = Table("", ["Item", "Value"], "tw", list(card_items.items()))
    return Section("Model card", [*map(Text, card["notes"]), table])


def _format_number(value: float | None, digits: int) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
