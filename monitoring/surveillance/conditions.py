"""The conditions of real registries, applied in memory for drills and benchmarks."""

from dataclasses import replace

import numpy as np

from monitoring.domain.cohort import DATE, HOSPITAL, REVISION, BoolArray, Cohort, FloatArray
from monitoring.surveillance.event_counts import apply_odds_ratio, estimate_odds_ratio
from monitoring.surveillance.simulation import MonitoringSimulation

DECLINED_SHARE = 0.15


def make_specialists(
    simulation: MonitoringSimulation,
    hospital_mask: BoolArray,
    subgroup_mask: BoolArray,
    share: float,
    rng: np.random.Generator,
) -> MonitoringSimulation:
    """Replace patients in `hospital_mask` until `share` of them are in `subgroup_mask`."""
    population, current_share = simulation.population, subgroup_mask[hospital_mask].mean()
    rows = np.arange(len(population.cases))
    is_replaced = hospital_mask & ~subgroup_mask
    is_replaced &= rng.random(len(rows)) * (1 - current_share) < share - current_share
    rows[is_replaced] = rng.choice(rows[subgroup_mask], is_replaced.sum())
    fixed_columns = {name: population.cases[name].array for name in (REVISION, HOSPITAL, DATE)}
    cases = population.cases.iloc[rows].reset_index(drop=True).assign(**fixed_columns)
    models = {
        name: replace(model, risk=model.risk[rows]) for name, model in population.models.items()
    }
    return replace(
        simulation,
        population=replace(population, cases=cases, models=models),
        true_means={name: means[rows] for name, means in simulation.true_means.items()},
    )


def misreport_outcomes(
    cohort: Cohort,
    outcome: str,
    case_mask: BoolArray,
    reported_value: float = np.nan,
    true_value: float | None = None,
) -> Cohort:
    """Return `cohort` with `reported_value` as the outcome of the cases in `case_mask`.

    If `true_value` is given, only the cases with that outcome are changed.
    """
    field = cohort.dictionary.outcomes[outcome].field
    values = cohort.cases[field].to_numpy()
    if true_value is not None:
        case_mask = case_mask & (values == true_value)
    reported_values = np.where(case_mask, reported_value, values)
    return replace(cohort, cases=cohort.cases.assign(**{field: reported_values}))


def sample_steady_odds_ratios(
    simulation: MonitoringSimulation, outcome: str, sd: float, rng: np.random.Generator
) -> FloatArray:
    """Return each case's hospital effect, with log-odds SD `sd` and the national total kept."""
    population, risk = simulation.population, simulation.true_means[outcome]
    odds_ratios = rng.lognormal(0, sd, len(population.hospitals))[population.hospital_index]
    for _ in range(3):
        shifted_risk = apply_odds_ratio(risk, odds_ratios)
        variance = shifted_risk @ (1 - shifted_risk)
        odds_ratios = odds_ratios * estimate_odds_ratio(risk.sum(), shifted_risk.sum(), variance)
    return odds_ratios


def decline_riskiest_cases(population: Cohort, outcome: str, case_mask: BoolArray) -> Cohort:
    """Return `population` without the riskiest DECLINED_SHARE of the cases in `case_mask`."""
    benchmark = population.get_benchmark(outcome)
    if benchmark is None or not case_mask.any():
        return population
    cutoff = np.nanquantile(benchmark.risk[case_mask], 1 - DECLINED_SHARE)
    return population.select_rows(~(case_mask & (benchmark.risk > cutoff)))
