"""Simulates false-alarm rates and detection delays at a registry's volumes and risks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from monitoring.domain.cohort import DATE, REVISION, BoolArray, Cohort, FloatArray
from monitoring.domain.errors import Refusal
from monitoring.domain.findings import Cause, Finding, IncidentKey, Scope
from monitoring.domain.findings.evidence import ModelEvidence
from monitoring.domain.months import Month, get_first_day, get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import ALL_STAGES
from monitoring.surveillance.budget import get_compared_outcomes
from monitoring.surveillance.drill_scenarios import (
    HOSPITAL_STAGES,
    MODEL_STAGES,
    Scenario,
    UntidyHospitalScenarios,
    build_untidy_national_scenarios,
    get_subgroup_mask,
)
from monitoring.surveillance.event_counts import MIN_RISK, apply_odds_ratio, estimate_odds_ratio
from monitoring.surveillance.monitor import Stage
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    Replay,
    count_alarms,
    count_months_to_detection,
    disable_non_benchmark_models,
)
from monitoring.surveillance.subgroups import Subgroup, Subgroups

# A simulated registry has a reference year, a fault-free year, and three years to detect a fault.
REFERENCE_MONTHS, FAULT_FREE_MONTHS, HORIZON_MONTHS = 12, 12, 36
MONITORED_YEARS = (FAULT_FREE_MONTHS + HORIZON_MONTHS) / 12
TARGET_SUBGROUP_SHARE = 0.08
TRUE_MEAN_PREFIX = "_true_mean_"  # with an outcome's name, a column of the simulated cases
FAULT_FREE_STAGES = ALL_STAGES - {Stage.SURGEONS}  # surgeons have a separate budget


@dataclass(frozen=True)
class DrillResult:
    false_alarms: Counter[Cause]  # in MONITORED_YEARS with no fault
    delays: dict[str, float]  # months, by scenario name; infinity past the horizon


@dataclass(frozen=True)
class _TrueMeanPredictor:
    """Replaces a live model's predictor with one that is exactly right."""

    variables: Sequence[str]
    column: str

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return cases[self.column].to_numpy()

    def compute_contributions(self, cases: pd.DataFrame) -> None:
        return None


class Drill:
    """Runs simulations that resample the latest year's cases and redraw their outcomes.

    An instance can be pickled, and each run depends only on `seed` and its index.
    """

    def __init__(self, cohort: Cohort, settings: Settings, seed: int = 0) -> None:
        outcomes = get_compared_outcomes(cohort)
        if not outcomes:
            raise Refusal("no benchmark model is live yet: deploy one with `riskwatch run` first")
        self.settings, self.outcome, self._seed = settings, outcomes[0], seed
        last_month = cohort.get_latest_month(self.outcome)
        year_rows = cohort.get_row_slice(last_month - 11, last_month)
        true_means = _estimate_true_means(cohort, year_rows)
        if self.outcome not in true_means:
            raise Refusal("no case of the latest year has a risk and an outcome: send more data")
        is_usable = (
            ~np.isnan(true_means[self.outcome])
            & ~cohort.get_observed_outcome(self.outcome).is_pending
        )
        pool_rows = year_rows.start + np.flatnonzero(is_usable[year_rows])
        self._pool = _replace_predictions(cohort, true_means).select_rows(pool_rows)
        self._pool_months = last_month - int(cohort.month[pool_rows[0]]) + 1

    def run_simulation(self, run_index: int = 0) -> DrillResult:
        """Simulate a new registry, first with no fault and then with each scenario's fault."""
        rng = np.random.default_rng([self._seed, run_index])
        simulation, outcome_seed = self._build_simulation(rng), int(rng.integers(2**63))
        cohort = simulation.draw_outcomes(np.random.default_rng(outcome_seed))
        replay = Replay(self.settings)

        def replay_without_fault(months: Sequence[Month]) -> list[list[Finding]]:
            assessments = replay.assess_months(cohort, months, FAULT_FREE_STAGES)
            return [assessment.findings for assessment in assessments]

        # The scenarios branch off here, one run before their faults begin.
        shared_months = simulation.monitored_months[: FAULT_FREE_MONTHS - 1]
        later_months = simulation.monitored_months[FAULT_FREE_MONTHS - 1 :]
        # An alarm in the reference year is a true fault in the resampled cases, such as a unit.
        reference_findings = replay_without_fault([shared_months.start - 1])
        findings = reference_findings + replay_without_fault(shared_months)
        delays = {}
        for scenario in self._build_scenarios(rng):
            faulty_cohort = self._inject_fault(simulation, scenario, outcome_seed)
            branch = (
                Replay(self.settings) if scenario.change_patients else replay.fork_state(cohort)
            )
            delays[scenario.name] = count_months_to_detection(
                branch.assess_months(faulty_cohort, later_months, scenario.stages),
                scenario.is_target_finding,
                scenario.includes_watches,
            )
        findings += replay_without_fault(later_months)
        return DrillResult(count_alarms(findings) - count_alarms(reference_findings), delays)

    def _build_scenarios(self, rng: np.random.Generator) -> list[Scenario]:
        annual_volume = np.bincount(self._pool.hospital_index) * 12 / self._pool_months
        active_hospitals = np.flatnonzero(annual_volume)[
            np.argsort(annual_volume[annual_volume > 0])
        ]
        rank_by_label = {
            "a small": len(active_hospitals) // 10,
            "the largest": -1,
            "the median": len(active_hospitals) // 2,
        }
        label_by_hospital = {
            int(active_hospitals[rank]): label
            for label, rank in rank_by_label.items()
            if len(active_hospitals) > 1
        }
        scenarios = [
            self._build_hospital_scenario(index, label_by_hospital[index], annual_volume[index])
            for index in sorted(label_by_hospital, key=annual_volume.item)
        ]
        scenarios += [self._build_national_scenario(0.75), self._build_national_scenario(1.3)]
        median_hospital = int(active_hospitals[len(active_hospitals) // 2])
        untidy = UntidyHospitalScenarios(self._pool, self.outcome, median_hospital, rng)
        scenarios += untidy.build_reporting_scenarios()
        scenarios.append(untidy.build_selection_scenario())
        scenarios += build_untidy_national_scenarios(self.outcome, self._is_model_finding, rng)
        if subgroup := self._find_target_subgroup():
            scenarios.append(self._build_subgroup_scenario(subgroup))
            scenarios.append(untidy.build_specialist_scenario(subgroup))
        return scenarios

    def _inject_fault(
        self, simulation: MonitoringSimulation, scenario: Scenario, outcome_seed: int
    ) -> Cohort:
        """Return the reported cases. Before the fault, `outcome_seed` fixes the outcomes."""
        if scenario.change_patients:
            simulation = scenario.change_patients(simulation)
        population = simulation.population
        is_after_onset = population.month >= simulation.monitored_months[FAULT_FREE_MONTHS]
        odds_ratios = np.where(is_after_onset, scenario.get_odds_ratios(population), 1.0)
        cohort = disable_non_benchmark_models(
            simulation.draw_outcomes(
                np.random.default_rng(outcome_seed), {self.outcome: odds_ratios}
            ),
            self.outcome,
        )
        return scenario.misreport(cohort, is_after_onset) if scenario.misreport else cohort

    def _build_hospital_scenario(
        self, hospital_index: int, size_label: str, annual_volume: float
    ) -> Scenario:
        scope = Scope.for_hospital(self._pool.hospitals[hospital_index])
        incident_key = IncidentKey(Cause.HOSPITAL, scope, self.outcome)
        return Scenario(
            f"Odds × 2 at {size_label} hospital ({annual_volume:,.0f} cases a year)",
            HOSPITAL_STAGES,
            lambda finding: finding.incident_key == incident_key,
            lambda population: np.where(population.hospital_index == hospital_index, 2.0, 1.0),
        )

    def _build_national_scenario(self, odds_ratio: float) -> Scenario:
        return Scenario(
            f"National odds × {odds_ratio:g}",
            MODEL_STAGES,
            self._is_model_finding,
            lambda _: odds_ratio,
        )

    def _find_target_subgroup(self) -> Subgroup | None:
        """Return the subgroup nearest TARGET_SUBGROUP_SHARE, if any is suitable."""
        subgroups = Subgroups(self._pool)
        shares = subgroups.get_membership(np.arange(len(self._pool.cases))).mean(axis=1)
        candidate_indices = np.flatnonzero((shares > 0.01) & (shares < 0.25))
        if not len(candidate_indices):
            return None
        distances = np.abs(shares[candidate_indices] - TARGET_SUBGROUP_SHARE)
        return subgroups.definitions[candidate_indices[distances.argmin()]]

    def _build_subgroup_scenario(self, subgroup: Subgroup) -> Scenario:
        is_member = get_subgroup_mask(self._pool, subgroup)
        risk = self._pool.get_values(TRUE_MEAN_PREFIX + self.outcome)
        other_odds_ratio = compute_offsetting_odds_ratio(risk, is_member, 1.8)
        return Scenario(
            f"Odds × 1.8 in {is_member.mean():.0%} of cases ({subgroup.label}), "
            "cancelled by the rest",
            MODEL_STAGES,
            lambda finding: (
                self._is_model_finding(finding)
                and finding.get_evidence(ModelEvidence).subgroup_variable == subgroup.variable
            ),
            lambda cohort: np.where(get_subgroup_mask(cohort, subgroup), 1.8, other_odds_ratio),
        )

    def _is_model_finding(self, finding: Finding) -> bool:
        return (
            finding.cause == Cause.MODEL
            and finding.scope.is_national
            and finding.outcome == self.outcome
        )

    def _build_simulation(self, rng: np.random.Generator) -> MonitoringSimulation:
        first_month: Month = get_month(self._pool.as_of) + 1
        month_count = REFERENCE_MONTHS + FAULT_FREE_MONTHS + HORIZON_MONTHS
        start_date = get_first_day(first_month)
        end_date = get_last_day(first_month + month_count - 1)
        pool_size = len(self._pool.cases)
        case_count = round(pool_size * month_count / self._pool_months)
        sample = self._pool.select_rows(rng.choice(pool_size, case_count))
        day_offsets = np.sort(rng.integers((end_date - start_date).days + 1, size=case_count))
        days = np.datetime64(start_date) + day_offsets.astype("timedelta64[D]")
        columns = {REVISION: np.arange(case_count), DATE: days.astype("datetime64[s]")}
        population = replace(
            sample,
            as_of=end_date,
            monitor_from=get_first_day(first_month + REFERENCE_MONTHS),
            cases=sample.cases.assign(**columns),
        )
        true_means = {model.outcome: model.risk for model in population.models.values()}
        return MonitoringSimulation(population, true_means, self.settings)


def _replace_predictions(cohort: Cohort, true_means: dict[str, FloatArray]) -> Cohort:
    """Return `cohort` with models that predict `true_means`, each within its budget."""
    models = {
        name: replace(
            model,
            predictor=_TrueMeanPredictor(
                list(model.predictor.variables), TRUE_MEAN_PREFIX + model.outcome
            ),
            risk=true_means[model.outcome],
            scored_by=np.full(len(cohort.cases), model.version),
        )
        for name, model in cohort.models.items()
        if model.outcome in true_means
    }
    columns = {TRUE_MEAN_PREFIX + outcome: means for outcome, means in true_means.items()}
    return replace(cohort, cases=cohort.cases.assign(**columns), models=models)


def compute_offsetting_odds_ratio(
    risk: FloatArray, subgroup_mask: BoolArray, subgroup_odds_ratio: float
) -> float:
    """Return the odds ratio outside `subgroup_mask` that best preserves the total risk."""
    target_events = np.maximum(
        risk.sum() - apply_odds_ratio(risk[subgroup_mask], subgroup_odds_ratio).sum(), 0
    )
    other_risk = risk[~subgroup_mask]
    return float(
        estimate_odds_ratio(target_events, other_risk.sum(), other_risk @ (1 - other_risk))
    )


def _estimate_true_means(cohort: Cohort, year_rows: slice) -> dict[str, FloatArray]:
    """Return per-case means for each outcome, from its benchmark or else another model.

    Binary risks are recalibrated to the events observed in `year_rows`.
    """
    means = {}
    for model in sorted(cohort.models.values(), key=lambda model: model.benchmark):
        outcome_values = cohort.get_observed_outcome(model.outcome).value[year_rows]
        is_usable = ~np.isnan(outcome_values + model.risk[year_rows])
        if not is_usable.any():
            continue
        observed, mean = outcome_values[is_usable].sum(), model.risk
        if cohort.dictionary.outcomes[model.outcome].family.is_event:
            mean = mean.clip(MIN_RISK, 1 - MIN_RISK)
            for _ in range(4):
                risk = mean[year_rows][is_usable]
                mean = apply_odds_ratio(
                    mean, estimate_odds_ratio(observed, risk.sum(), risk @ (1 - risk))
                )
        means[model.outcome] = mean
    return means
