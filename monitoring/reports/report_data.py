"""The input data of an edition, as of its run and unaffected by later changes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from monitoring import metrics
from monitoring.documents.array_table import AnyTable, ArrayTable
from monitoring.documents.blocks import Block, Report, Section, Text
from monitoring.documents.formatters import format_date
from monitoring.domain.cohort import WINDOW_MONTHS, Cohort, DeployedModel, IntArray
from monitoring.domain.months import Month, get_first_day, get_last_day, get_month
from monitoring.domain.outcome_series import count_cohort_totals
from monitoring.metrics import Estimate
from monitoring.reports import trends
from monitoring.reports.labels import capitalise_first
from monitoring.reports.outcome_results import OutcomeResults
from monitoring.store import alerts, batches, editions, models, outcome_series, results, runs
from monitoring.store import metrics as stored
from monitoring.store.database import Store
from monitoring.surveillance import case_mix, data
from monitoring.surveillance.analysis.durations import find_duration_models, select_duration_cases
from monitoring.surveillance.analysis.periods import PeriodCases, select_period_cases
from monitoring.surveillance.budget import get_compared_outcomes
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.hospitals.series import build_outcome_series

MONTHS_PER_YEAR = 12
DECIMAL_PLACES = 6


class ReportData:
    def __init__(
        self, store: Store, run: runs.Run, cohort: Cohort, plan: editions.EditionPlan
    ) -> None:
        self.run, self.cohort, self.plan = run, cohort, plan
        self.settings = run.restore_settings(store.workspace.settings)
        self.store = store
        self.last_month = int(cohort.month[-1]) if len(cohort.month) else get_month(run.as_of)
        latest_complete_month = min(map(cohort.get_latest_month, cohort.dictionary.outcomes))
        self.first_month = max(
            latest_complete_month - WINDOW_MONTHS + 1,
            min(cohort.month[:1], default=latest_complete_month),
        )
        with store.begin_read() as db:
            self.previous_run = runs.get_run(db, plan.previous_run or 0)
            standings = results.load_standings(db, run.id)
            self._previous_standings = results.load_standings(db, plan.previous_run or 0)
            # Editions are passed around, so they leave out surgeons' incidents.
            self.incidents = [
                incident
                for incident in alerts.list_incidents(db, open_only=True, run_id=run.id)
                if not incident.surgeon
            ]
            self.versions = models.list_versions(db, last_event=run.last_model_event)
            self.model_events = models.list_model_events(db, last_event=run.last_model_event)
            self.batches = [
                batch for batch in batches.list_batches(db) if batch.batch <= run.last_batch
            ]
            restarts = alerts.get_restart_dates(db, run.id)
            self._monthly_metrics = trends.load_metric_series(
                db, run.id, ["cem", "oe"], "month", first_month=self.first_month, hospitals=[""]
            )
            series_by_outcome = outcome_series.load_series(db, run.id)
            self.benchmarks = {
                name: model
                for name in get_compared_outcomes(cohort)
                if (model := cohort.get_benchmark(name)) and (standings["outcome"] == name).any()
            }
            aggregates = [
                stored.load_monthly_counts(db, model.name, date.min, last_run)
                for model in self.benchmarks.values()
                for last_run in (plan.previous_run or 0, run.id)
            ]
        # A run stored by release 0.1.0 has no series, so they are recomputed from its cohort.
        for name in self.benchmarks.keys() - series_by_outcome.keys():
            comparison = HospitalComparison(cohort, name, self.settings, restarts)
            series_by_outcome[name] = build_outcome_series(comparison)
        self.outcomes = [
            OutcomeResults(
                name, cohort.dictionary.outcomes[name], standings, series_by_outcome[name]
            )
            for name in self.benchmarks
        ]
        self._aggregate_pairs = list(zip(aggregates[::2], aggregates[1::2], strict=True))
        self._period_cases: dict[str, PeriodCases] = {}

    def get_period_cases(self, outcome: OutcomeResults) -> PeriodCases:
        """Return the cases that the standings of `outcome` count."""
        if outcome.name not in self._period_cases:
            dates = get_first_day(outcome.first_month), get_last_day(outcome.last_month)
            excluded = outcome.standings.query("not is_reference")["hospital"].tolist()
            self._period_cases[outcome.name] = select_period_cases(
                self.cohort, outcome.name, *dates, non_reference_hospitals=excluded
            )
        return self._period_cases[outcome.name]

    @cached_property
    def duration_cases(self) -> dict[str, PeriodCases]:
        """The latest window's cases for each duration that has predictions and known values."""
        cases_by_outcome = {
            name: select_duration_cases(self.cohort, model)
            for name, model in find_duration_models(self.cohort).items()
        }
        return {name: cases for name, cases in cases_by_outcome.items() if cases.is_observed.any()}

    @cached_property
    def hospitals(self) -> list[str]:
        """Sorted codes of the hospitals that had cases or an incident at the time of the run."""
        codes_with_cases = (
            self.cohort.hospitals[index] for index in np.unique(self.cohort.hospital_index)
        )
        codes_with_standing = (
            code for outcome in self.outcomes for code in outcome.standing_by_hospital
        )
        return sorted(
            {
                *codes_with_cases,
                *codes_with_standing,
                *(incident.hospital for incident in self.incidents),
            }
            - {""}
        )

    def get_hospital_name(self, code: str) -> str:
        """Return the display name for `code`.

        A name with no letters is prefixed with the hospital column's label, as in "Surgeon 2".
        """
        name, dictionary = self.settings.get_hospital_name(code), self.cohort.dictionary
        column_label = capitalise_first(dictionary.get_label(dictionary.hospital))
        return name if any(map(str.isalpha, name)) else f"{column_label} {name}"

    @cached_property
    def completeness(self) -> pd.DataFrame:
        """Completeness by hospital and month, up to three months after the last case."""
        table = data.completeness(self.cohort, self.settings)
        is_in_range = table["month"].between(self.first_month, self.last_month + 3)
        return table[is_in_range].reset_index(drop=True)

    @cached_property
    def incomplete_months(self) -> dict[str, dict[Month, str]]:
        """For each hospital, the months whose submission is missing or unusually small."""
        months_by_hospital: dict[str, dict[Month, str]] = defaultdict(dict)
        incomplete_rows = self.completeness[self.completeness["state"].isin(["absent", "thin"])]
        for row in incomplete_rows.itertuples():
            months_by_hospital[row.hospital][row.month] = (
                "missing" if row.state == "absent" else row.state
            )
        return months_by_hospital

    @cached_property
    def verdict_changes(self) -> dict[str, list[tuple[OutcomeResults, str]]]:
        """For each hospital, the verdicts that differ from the previous edition's."""
        changes_by_hospital = defaultdict(list)
        outcomes = {outcome.name: outcome for outcome in self.outcomes}
        for previous_standing in self._previous_standings.itertuples():
            outcome = outcomes.get(previous_standing.outcome)
            current_standing = outcome and outcome.standing_by_hospital.get(
                previous_standing.hospital
            )
            if (
                outcome
                and current_standing
                and current_standing.verdict != previous_standing.verdict
            ):
                change = (
                    f"the verdict was “{previous_standing.verdict}”, "
                    f"and is now “{current_standing.verdict}”"
                )
                changes_by_hospital[previous_standing.hospital].append((outcome, change))
        return changes_by_hospital

    @cached_property
    def missing_values(self) -> pd.DataFrame:
        return data.missing_by_variable(self.cohort)

    @cached_property
    def case_mix(self) -> pd.DataFrame:
        return case_mix.against_country(self.cohort)

    @cached_property
    def restated_counts(self) -> pd.DataFrame:
        """The hospital-months of the previous edition whose counts have changed."""
        key_columns, count_columns = ["hospital", "month"], ["n", "observed", "missing", "pending"]
        columns = [
            "outcome",
            *key_columns,
            *(f"{column}{suffix}" for column in count_columns for suffix in ("_before", "")),
        ]
        changes = []
        for outcome, (previous_counts, current_counts) in zip(
            self.outcomes, self._aggregate_pairs, strict=True
        ):
            merged_counts = previous_counts.merge(
                current_counts[current_counts["month"] <= previous_counts["month"].max()],
                "right",
                key_columns,
                suffixes=("_before", ""),
            )
            merged_counts = (
                merged_counts[columns[1:]].fillna(0).astype(dict.fromkeys(columns[3:], int))
            )
            is_changed = (
                merged_counts[columns[3::2]].to_numpy() != merged_counts[count_columns].to_numpy()
            ).any(axis=1)
            changes.append(merged_counts[is_changed].assign(outcome=outcome.name))
        return pd.concat(changes)[columns] if changes else pd.DataFrame(columns=columns)

    def get_monthly_metric(self, model: str, metric: str) -> pd.DataFrame:
        """Return the most recently stored national value of `metric` for each month."""
        table = self._monthly_metrics
        return table[(table["model"] == model) & (table["metric"] == metric)]

    def load_rolling_fit(self, model: str) -> HospitalPartitions:
        with self.store.begin_read() as db:
            return HospitalPartitions(
                trends.load_fit_series(db, self.run.id, model, self.first_month)
            )

    def get_latest_year_rows(self, model: DeployedModel) -> IntArray:
        """Return the indices of the last twelve months' cases with an outcome and a prediction."""
        last_month = self.cohort.get_latest_month(model.outcome)
        row_slice = self.cohort.get_row_slice(last_month - MONTHS_PER_YEAR + 1, last_month)
        is_observed = self.cohort.get_observed_outcome(model.outcome).is_observed[row_slice]
        return row_slice.start + np.flatnonzero(is_observed & ~np.isnan(model.risk[row_slice]))

    def compute_metrics(
        self, model: DeployedModel, rows: IntArray, metric_names: Sequence[str]
    ) -> dict[str, Estimate]:
        """Compute `metric_names` on `rows`, with the same intervals as the stored metrics."""
        return metrics.evaluate(
            self.cohort.get_observed_outcome(model.outcome).value[rows],
            model.risk[rows],
            metrics=metric_names,
            threshold=model.threshold,
            bootstrap=0,
            kind=self.cohort.dictionary.outcomes[model.outcome].kind,
        )

    @cached_property
    def _matches_run(self) -> bool:
        """Whether the cohort and the series still agree with the standings that the run stored."""
        for outcome in self.outcomes:
            series = outcome.series
            if series.cohort_totals != count_cohort_totals(
                self.cohort, outcome.name, series.first_month
            ):
                return False
            series_totals = [series.n.sum(), series.observed.sum(), series.expected.sum()]
            stored_totals = outcome.standings[["n", "observed", "expected"]].sum().to_numpy(float)
            if not np.allclose(series_totals, stored_totals, rtol=1e-9):
                return False
        return True

    def assemble_report(
        self,
        title: str,
        audience: str,
        summary_blocks: Sequence[Block],
        sections: Sequence[Section],
        tables: Mapping[str, AnyTable],
    ) -> Report:
        run, simulated = self.run, self.settings.simulated
        if not self._matches_run:
            mismatch_notice = (
                "Cases have been erased, or the data dictionary edited, since this run. Verdicts "
                "and their totals are as they were then. The other figures may differ."
            )
            summary_blocks = [Text(mismatch_notice, "notice"), *summary_blocks]
        return Report(
            title,
            f"{self.settings.title} · {audience}",
            f"As known on {format_date(run.as_of)}",
            f"Riskwatch {run.release} · run {run.id} · data up to batch {run.last_batch}",
            simulated,
            [Section("", summary_blocks), *(section for section in sections if section.blocks)],
            {
                name: _prepare_download(table, simulated)
                for name, table in tables.items()
                if len(table)
            },
        )


class HospitalPartitions:
    """A table indexed by hospital once, so that a lookup does not scan every row."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self._arrays = ArrayTable.from_table(table)
        self._row_indices = table.groupby("hospital", observed=True).indices if len(table) else {}

    def __getitem__(self, code: str) -> ArrayTable:
        return self._arrays.select_rows(self._row_indices.get(code, []))


def _prepare_download(table: AnyTable, is_simulated: bool) -> ArrayTable:
    """Return `table` with its floats rounded, and with a `data` column if `is_simulated`."""
    columns = {
        name: column.round(DECIMAL_PLACES) if column.dtype == np.float64 else column
        for name, column in ArrayTable.from_table(table).columns.items()
    }
    if is_simulated:
        columns["data"] = np.full(len(table), "simulated", object)
    return ArrayTable(columns)
