"""`riskwatch evaluate`: metrics with intervals for any file."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from monitoring.cli.common import format_examples, print_table, show_progress
from monitoring.cli.input_files import make_input_argument, print_skipped_rows
from monitoring.domain.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from monitoring.intake.readers.file_reader import Table
    from monitoring.metrics.delong import AucTest
    from monitoring.metrics.scorecard import ScorecardRow

app = typer.Typer()

MAX_GROUPS = 5000
MAX_BOOLEAN_SPELLINGS = 10  # distinct strings for yes, no and unknown
MISSING_GROUP_LABEL = "(missing)"


class MultiValueOptionCommand(TyperCommand):
    """A command that parses `--risk A B` as `--risk A --risk B`, which Typer does not support."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_multi_value = {
            name: option.multiple
            for option in self.params
            for name in option.opts
            if name.startswith("-") and not getattr(option, "is_flag", False)
        }
        # Argument index -> option, for values after its first.
        extra_value_options: dict[int, str] = {}
        option, expects_value, has_file = "", False, False
        for index, argument in enumerate(args):
            if expects_value:
                expects_value = False
            elif argument == "-":
                option, has_file = "", True
            elif argument.startswith("-"):
                option, expects_value = argument.partition("=")[0], argument in is_multi_value
            elif is_multi_value.get(option):
                extra_value_options[index] = option
            else:
                has_file = True
        if extra_value_options and not has_file:
            extra_value_options.popitem()  # the last value is the FILE argument
        expanded_args = [
            f"{extra_value_options[i]}={argument}" if i in extra_value_options else argument
            for i, argument in enumerate(args)
        ]
        return super().parse_args(ctx, expanded_args)


@app.command(
    "evaluate",
    cls=MultiValueOptionCommand,
    epilog=format_examples(
        "evaluate cases.csv --outcome died --risk euroscore xgboost",
        "evaluate cases.csv --outcome died --risk xgboost --by hospital --metric oe cem --json",
        "evaluate cases.csv --outcome stay --risk predicted_stay --duration",
    ),
)
def evaluate_file(
    file: Annotated[Path, make_input_argument("A CSV file or spreadsheet, one row for each case.")],
    outcome: Annotated[str, typer.Option(metavar="COL", help="The column of outcomes.")],
    risk: Annotated[list[str], typer.Option(metavar="COL...", help="The columns of predictions.")],
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="Also evaluate each of this column's groups.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME...", help="Only these, such as auc, cem or oe."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="The risk from which a case is flagged.", show_default="the best for F1"),
    ] = None,
    bootstrap: Annotated[int, typer.Option(help="Resamples; 0 gives analytic intervals.")] = 1000,
    seed: Annotated[int, typer.Option(help="Decides the resamples.")] = 0,
    duration: Annotated[
        bool, typer.Option("--duration", help="The outcome is a duration, such as length of stay.")
    ] = False,
    event: Annotated[
        str | None, typer.Option(metavar="VALUE", help="The outcome that means the event.")
    ] = None,
    risk_in_percent: Annotated[
        bool, typer.Option("--risk-in-percent", help="A risk of 2.7 means 2.7%.")
    ] = False,
    decimal: Annotated[
        Literal[".", ","] | None, typer.Option(help="The decimal mark, if it is ambiguous.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Evaluate predictions against outcomes, with 95% intervals. Needs no workspace."""
    from monitoring import metrics
    from monitoring.domain.dictionary import Conventions, Field
    from monitoring.domain.outcome_families import BINARY, DURATION
    from monitoring.intake.readers.file_reader import read_table
    from monitoring.intake.readers.typed_columns import merge_case_rows, read_columns
    from monitoring.metrics.scorecard import MetricEvaluator, build_scorecard, run_paired_tests

    table = read_table(file)
    models = _split_names(risk, literal_names=table.columns)
    if not models or table.require_header(outcome) in map(table.require_header, models):
        raise InputError("--risk must name a column of predictions, other than the outcome.")
    if not len(table.lines):
        raise InputError(f"{table.name} has a header but no cases: export it again.")
    print_skipped_rows(table)
    table = merge_case_rows(table, models[0], filter(None, [outcome, *models, by]))

    metric_names = [name.lower() for name in _split_names(metric or [])] or None
    duration = (
        duration
        or any(
            name in DURATION.metrics and name not in BINARY.metrics for name in metric_names or []
        )
        or _is_duration_outcome(table, outcome, models)
    )
    compute_metrics: MetricEvaluator
    if duration:
        if threshold is not None or event or risk_in_percent:
            raise InputError("Durations take no --threshold, --event or --risk-in-percent.")
        outcome_field = prediction_field = Field(type="number")
        compute_metrics = partial(
            metrics.evaluate_durations, metrics=metric_names, bootstrap=bootstrap, seed=seed
        )
    else:
        outcome_field = Field(type="boolean", yes=(event,) if event else ())
        prediction_field = Field(type="risk", percent=risk_in_percent)
        compute_metrics = partial(
            metrics.evaluate,
            metrics=metric_names,
            threshold=threshold,
            bootstrap=bootstrap,
            seed=seed,
        )

    fields = {outcome: outcome_field, **dict.fromkeys(models, prediction_field)}
    cases = read_columns(
        table, fields, declared_only=True, conventions=Conventions(decimal=decimal)
    )
    y, risks = cases[outcome].to_numpy(), {model: cases[model].to_numpy() for model in models}

    rows = list(
        build_scorecard(
            y, risks, _get_group_indices(table, by) if by else {}, compute_metrics, show_progress
        )
    )
    if as_json:
        print(json.dumps([_build_json_record(row) for row in rows], indent=2, allow_nan=False))
        return
    _print_estimates(rows, by)
    if len(models) > 1 and not duration:
        _print_auc_tests(run_paired_tests(y, risks))


def _split_names(values: list[str], literal_names: Iterable[str] = ()) -> list[str]:
    """Split `values` at commas and remove duplicates. Values in `literal_names` are not split."""
    parts = (
        part.strip()
        for value in values
        for part in ([value] if value in literal_names else value.split(","))
    )
    return list(dict.fromkeys(filter(None, parts)))


def _is_duration_outcome(table: Table, outcome: str, models: list[str]) -> bool:
    """Return whether `outcome` is a duration, not a binary outcome.

    It is if it has many distinct numeric values, and it and every prediction column have a maximum
    above 1, so that none could be a risk.
    """
    from monitoring.domain.dictionary import Field
    from monitoring.intake.readers.type_inference import infer_field
    from monitoring.intake.readers.typed_columns import read_columns

    cells = table.get_column(table.require_header(outcome))
    if len(cells.texts) <= MAX_BOOLEAN_SPELLINGS or infer_field([cells]).type != "number":
        return False
    fields = dict.fromkeys([outcome, *models], Field(type="number"))
    if (read_columns(table, fields, declared_only=True).max() > 1).all():
        return True
    raise InputError(
        f"{outcome} has too many values to be a yes-or-no outcome: check --outcome and --risk, "
        "or give --duration."
    )


def _get_group_indices(table: Table, group_column: str) -> dict[str, np.ndarray]:
    """Return the row indices for each value of `group_column`, keyed as spelled in the file."""
    from monitoring.domain.dictionary import Field
    from monitoring.intake.readers.typed_columns import read_columns

    labels = read_columns(table, {group_column: Field(type="category")}, declared_only=True)[
        group_column
    ].astype(object)
    indices_by_label = labels.groupby(labels.fillna("")).indices
    if len(indices_by_label) > MAX_GROUPS:
        raise InputError(
            f"{group_column} has over {MAX_GROUPS:,} different values: group by another column."
        )
    # Zero-padding sorts hospital 9 before hospital 10.
    sorted_labels = sorted(
        indices_by_label, key=lambda name: (not name, name.zfill(20) if name.isdigit() else name)
    )
    return {name or MISSING_GROUP_LABEL: indices_by_label[name] for name in sorted_labels}


def _build_json_record(row: ScorecardRow) -> dict[str, object]:
    return {"model": row.model, "group": row.group, "metric": row.metric, **vars(row.estimate)}


def _format_numbers(*values: float | None) -> list[str]:
    return ["" if value is None else f"{value:#.4g}" for value in values]


def _print_estimates(rows: list[ScorecardRow], group_column: str | None) -> None:
    def format_row(row: ScorecardRow) -> list[object]:
        estimate = row.estimate
        labels = [row.model, row.group or "(all)"] if group_column else [row.model]
        formatted_values = _format_numbers(estimate.value, estimate.low, estimate.high)
        return [*labels, row.metric, *formatted_values, estimate.n, estimate.events, estimate.note]

    labels = ["model", group_column] if group_column else ["model"]
    print_table(
        [*labels, "metric", "value", "low", "high", "n", "events", "note"], map(format_row, rows)
    )


def _print_auc_tests(tests: Iterable[tuple[str, str, int, AucTest]]) -> None:
    print("DeLong's paired test of the difference in AUC, on all cases that have both risks")
    print_table(
        ["models", "difference", "low", "high", "p", "n", "note"],
        (
            (
                f"{first_model} minus {second_model}",
                *_format_numbers(test.difference, test.low, test.high, test.p_value),
                n,
                test.note,
            )
            for first_model, second_model, n, test in tests
        ),
    )
