"""False alarms, delays and speed of the data monitors, with default settings.

python -m benchmarks.data_faults [SECTION...] [--seed N] [--scale X]
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from benchmarks import registries
from benchmarks.sections import print_sections
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, QUARANTINED, REVISION, Cohort
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.domain.months import Month
from monitoring.domain.settings import Settings
from monitoring.simulator.schedule import sample_schedule
from monitoring.surveillance.data.aggregates import MonthlyAggregator
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.data_faults import DataMonitor
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    count_alarms,
    describe_delays,
    describe_rate,
    get_cohort_at_month_end,
)

TableRow = tuple[str, str]
CREATININE, DIED = "ACTUAL_CREATININE_AT_SURGERY", "PATIENT_STATUS_AT_DISCHARGE"
HORIZON_MONTHS = 12  # months to wait for an alarm


@dataclass(frozen=True)
class InjectedDataFault:
    """Writes `value` into a `share` of one hospital's cells, or multiplies them by `ratio`."""

    label: str
    kind: FindingKind
    field: str
    value: float = np.nan
    ratio: float | None = None
    share: float = 1.0
    deaths_only: bool = False

    def corrupt_column(
        self, cases: pd.DataFrame, rows: np.ndarray, rng: np.random.Generator
    ) -> pd.Series:
        column = cases[self.field]
        rows = rows & (rng.random(len(rows)) < self.share)
        if self.deaths_only:
            rows &= column.to_numpy() == 1
        return column.mask(rows, column * self.ratio if self.ratio else self.value)


DATA_FAULTS = (
    InjectedDataFault("Creatinine in mg/dL", FindingKind.UNITS, CREATININE, ratio=1 / 88.4),
    InjectedDataFault("Weight in pounds", FindingKind.UNITS, "WEIGHT", ratio=2.205),
    InjectedDataFault(
        "Creatinine blank for half", FindingKind.MISSING_VALUES, CREATININE, share=0.5
    ),
    InjectedDataFault(
        "Arteriopathy given to 20%", FindingKind.CODING, "EXTRACARDIAC_ARTERIOPATHY", 1, share=0.2
    ),
    InjectedDataFault(
        "Arteriopathy given to 10%", FindingKind.CODING, "EXTRACARDIAC_ARTERIOPATHY", 1, share=0.1
    ),
    InjectedDataFault("Deaths left blank", FindingKind.MISSING_OUTCOMES, DIED, deaths_only=True),
    InjectedDataFault(
        "Deaths recorded as survival", FindingKind.MISSING_OUTCOMES, DIED, 0, deaths_only=True
    ),
)


def resample_cohort(
    source_trial: MonitoringSimulation,
    rng: np.random.Generator,
    hospitals: int,
    annual_operations: int,
    shift_case_mix: bool = False,
) -> Cohort:
    """Return a cohort with a new schedule and outcomes.

    Each hospital samples its patients from one hospital of `source_trial`.
    """
    population = source_trial.population
    start_date, years = population.day[0].item(), len(np.unique(population.month)) // 12
    schedule = sample_schedule(
        rng, annual_operations * years, hospitals, start_date, population.as_of
    )
    order = population.hospital_index.argsort(kind="stable")
    sizes = np.bincount(population.hospital_index)
    source_hospital, risk = schedule.hospital % len(sizes), source_trial.true_means["death"]
    rows, alternative_rows = order[
        (sizes.cumsum() - sizes)[source_hospital]
        + rng.integers(sizes[source_hospital], size=(2, len(source_hospital)))
    ]
    if shift_case_mix:
        # From the third year, select the higher-risk of two patients with increasing probability.
        replacement_probability = 0.45 * np.clip(
            (schedule.day - population.day[0]).astype(float) / 365 - 2, 0, 1
        )
        rows = np.where(
            (rng.random(len(rows)) < replacement_probability)
            & (risk[alternative_rows] > risk[rows]),
            alternative_rows,
            rows,
        )
    cases = population.cases.drop(columns=CASE).take(rows).reset_index(drop=True)
    cases[DATE], cases[REVISION] = schedule.day.astype("datetime64[s]"), cases.index
    cases[HOSPITAL] = pd.Categorical.from_codes(schedule.hospital, schedule.codes)
    models = {
        name: replace(model, risk=model.risk[rows], scored_by=model.scored_by[rows])
        for name, model in population.models.items()
    }
    trial = MonitoringSimulation(
        replace(population, cases=cases, models=models),
        {"death": risk[rows]},
        source_trial.settings,
    )
    return trial.draw_outcomes(rng)


def load_surgeon_trial() -> MonitoringSimulation:
    """Load real operations and outcomes from one UK centre, with surgeons as hospitals."""
    table = pd.read_csv(
        registries.SHARED_DATA_DIRECTORY / "uk_cardiac_surgery.csv", parse_dates=["date"]
    )
    dictionary = Dictionary(
        name="surgeons",
        hospital="surgeon",
        date="date",
        operation_id="operation",
        fields={
            "parsonnet": Field(type="number"),
            "risk": Field(type="risk"),
            "died": Field(type="boolean", phase="post"),
        },
        outcomes={"death": Outcome(field="died", events="deaths")},
    )
    cases = table[list(dictionary.fields)].astype(float)
    cases[REVISION], cases[DATE], cases[QUARANTINED] = table.index, table["date"], False
    cases[HOSPITAL] = table["surgeon"].astype(str).astype("category")
    return MonitoringSimulation(
        Cohort(date(1998, 12, 31), date(1994, 1, 1), dictionary, cases), {}, Settings()
    )


def replay_data_monitor(
    trial: MonitoringSimulation, cohort: Cohort, months: Iterable[Month]
) -> Iterator[list[Finding]]:
    aggregator = MonthlyAggregator()
    for month_end_cohort in (get_cohort_at_month_end(cohort, month) for month in months):
        yield DataMonitor().detect_findings(
            MonitorContext(month_end_cohort, trial.settings, aggregator=aggregator),
            DataMonitor.budget_share.compute_allowance(
                month_end_cohort, trial.settings.surveillance
            ),
        )


class DataFaultBenchmark:
    def __init__(self, seed: int, scale: float) -> None:
        self.seed, self.scale, self.rng = seed, scale, np.random.default_rng(seed)

    @cached_property
    def source_trial(self) -> MonitoringSimulation:
        return registries.build_true_risk_trial(self.seed)

    def get_run_range(self, count: int) -> range:
        return range(max(1, round(count * self.scale)))

    def sample_national_cohort(self, shift_case_mix: bool = False) -> Cohort:
        return resample_cohort(
            self.source_trial, self.rng, 42, registries.ANNUAL_OPERATIONS, shift_case_mix
        )

    def run_quiet_section(self) -> Iterator[TableRow]:
        yield self.measure_false_alarms(
            "No drift", self.source_trial, self.sample_national_cohort, 30
        )

    def run_sicker_section(self) -> Iterator[TableRow]:
        yield self.measure_false_alarms(
            "Patients get sicker", self.source_trial, lambda: self.sample_national_cohort(True), 16
        )

    def run_few_section(self) -> Iterator[TableRow]:
        yield self.measure_false_alarms(
            "5 hospitals",
            self.source_trial,
            lambda: resample_cohort(self.source_trial, self.rng, 5, 3750),
            40,
        )

    def run_many_section(self) -> Iterator[TableRow]:
        yield self.measure_false_alarms(
            "1,000 hospitals",
            self.source_trial,
            lambda: resample_cohort(self.source_trial, self.rng, 1000, 200_000),
            6,
        )

    def run_rates_section(self) -> Iterator[TableRow]:
        for rate in (0.003, 0.4):
            source_trial = registries.build_true_risk_trial(
                self.seed, annual_operations=10_000, rate=rate
            )
            yield self.measure_false_alarms(
                f"{rate:.1%} events",
                source_trial,
                lambda source_trial=source_trial: resample_cohort(
                    source_trial, self.rng, 42, registries.ANNUAL_OPERATIONS
                ),
                6,
            )

    def run_blanks_section(self) -> Iterator[TableRow]:
        def sample_cohort_with_missing_outcomes() -> Cohort:
            cohort = self.sample_national_cohort()
            risk = cohort.models["risk"].risk
            missing_rate = self.rng.lognormal(np.log(0.005), 1, len(cohort.hospitals))[
                cohort.hospital_index
            ]
            is_missing = (
                self.rng.random(len(risk)) < missing_rate * np.sqrt(risk) / np.sqrt(risk).mean()
            )
            return replace(
                cohort, cases=cohort.cases.assign(**{DIED: cohort.cases[DIED].mask(is_missing)})
            )

        yield self.measure_false_alarms(
            "About 0.8% of outcomes always blank",
            self.source_trial,
            sample_cohort_with_missing_outcomes,
            10,
        )

    def run_real_section(self) -> Iterator[TableRow]:
        stroke_trial = registries.load_stroke_trial()
        for name, trial in (
            ("Stroke trial", stroke_trial),
            ("Seven surgeons", load_surgeon_trial()),
        ):
            monthly_findings = list(
                replay_data_monitor(trial, trial.draw_outcomes(self.rng), trial.monitored_months)
            )
            alarms = {
                finding.incident_key: finding
                for findings in monthly_findings
                for finding in findings
                if finding.severity is Severity.ALARM
            }
            alarm_labels = ", ".join(
                f"{finding.hospital}: {finding.subject}" for finding in alarms.values()
            )
            yield (
                f"{name}, real records: alarms in {len(monthly_findings)} months",
                f"{len(alarms)} ({alarm_labels})",
            )

        def sample_shuffled_cohort() -> Cohort:
            return registries.shuffle_trial(stroke_trial, self.rng).draw_outcomes(self.rng)

        yield self.measure_false_alarms(
            "Stroke trial, patients shuffled", stroke_trial, sample_shuffled_cohort, 12
        )

    def run_delays_section(self) -> Iterator[TableRow]:
        delays = defaultdict(list)
        for _ in self.get_run_range(60):
            for fault, months in self.measure_fault_delays(self.sample_national_cohort()).items():
                delays[fault].append(months)
        for fault, months in delays.items():
            detection_rates = ", ".join(
                f"{np.mean(np.array(months) <= month_limit):.0%} by {month_limit}"
                for month_limit in (1, 3, 4, 12)
            )
            yield (
                f"{fault.label}: months",
                f"{describe_delays(months, HORIZON_MONTHS)}; {detection_rates}",
            )

    def run_speed_section(self) -> Iterator[TableRow]:
        for hospitals, annual_operations in ((42, 36_750), (250, 50_000), (1000, 200_000)):
            cohort = resample_cohort(self.source_trial, self.rng, hospitals, annual_operations)
            start_time = time.process_time()
            months = len(
                list(
                    replay_data_monitor(
                        self.source_trial, cohort, self.source_trial.monitored_months[:36]
                    )
                )
            )
            label = (
                f"CPU seconds for {months} months, {hospitals:,} hospitals, "
                f"{4 * annual_operations:,} cases"
            )
            yield label, f"{time.process_time() - start_time:.2f}"

    def measure_fault_delays(self, cohort: Cohort) -> dict[InjectedDataFault, float]:
        """Inject all DATA_FAULTS at once, and return the months until each raises an alarm.

        Each fault is at a different hospital, among those nearest 750 cases a year.
        """
        volumes = np.bincount(cohort.hospital_index) * 12 / len(np.unique(cohort.month))
        hospitals = self.rng.permutation(np.abs(volumes - 750).argsort()[: len(DATA_FAULTS)])
        start = self.source_trial.monitored_months.start + 12 + int(self.rng.integers(24))
        cases, expected_keys = cohort.cases.copy(deep=False), {}
        for fault, hospital in zip(DATA_FAULTS, hospitals, strict=True):
            rows = (cohort.hospital_index == hospital) & (cohort.month >= start)
            cases[fault.field] = fault.corrupt_column(cases, rows, self.rng)
            expected_keys[fault] = (fault.kind, cohort.hospitals[hospital], fault.field)
        delays = dict.fromkeys(DATA_FAULTS, np.inf)
        monthly_findings = replay_data_monitor(
            self.source_trial, replace(cohort, cases=cases), range(start, start + HORIZON_MONTHS)
        )
        for months, findings in enumerate(monthly_findings, 1):
            alarm_keys = {
                (finding.kind, finding.hospital, finding.subject)
                for finding in findings
                if finding.severity is Severity.ALARM
            }
            delays |= {
                fault: min(delays[fault], months)
                for fault in DATA_FAULTS
                if expected_keys[fault] in alarm_keys
            }
        return delays

    def measure_false_alarms(
        self,
        name: str,
        trial: MonitoringSimulation,
        sample_cohort: Callable[[], Cohort],
        run_count: int,
    ) -> TableRow:
        alarm_count = watch_count = 0
        for _ in self.get_run_range(run_count):
            cohort = sample_cohort()
            monthly_findings = list(replay_data_monitor(trial, cohort, trial.monitored_months))
            alarm_count += count_alarms(monthly_findings).total()
            watch_count += len(
                {finding.incident_key for findings in monthly_findings for finding in findings}
            )
        years = len(self.get_run_range(run_count)) * len(trial.monitored_months) / 12
        share = DataMonitor.budget_share.compute_allowance(cohort, trial.settings.surveillance)
        return (
            f"{name}: alarms a year in {years:.0f} years, share of budget {share:.2g}",
            f"{describe_rate(alarm_count, years)}; {watch_count / years:.1f} watches",
        )


SECTIONS = ("quiet", "sicker", "few", "many", "rates", "blanks", "real", "delays", "speed")


def main() -> None:
    print_sections(DataFaultBenchmark, SECTIONS, __doc__, seed=2000)


if __name__ == "__main__":
    main()
