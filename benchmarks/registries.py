"""Registries in which the true risks are known, ready to replay through the monitors."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.domain.cohort import DATE, HOSPITAL, QUARANTINED, REVISION, Cohort, DeployedModel
from monitoring.domain.dictionary import Dictionary, Field, Outcome
from monitoring.domain.months import get_last_day
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.intake.validation.cleaning import clean_table
from monitoring.metrics.evaluation import best_threshold
from monitoring.models.published import RiskColumn
from monitoring.registry import initial_training
from monitoring.simulator import simulate
from monitoring.simulator.faults import Fault
from monitoring.surveillance.simulation import MonitoringSimulation

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
NACSA = Dictionary.from_file(PROFILES_DIRECTORY / "nacsa" / "dictionary.toml")
ANNUAL_OPERATIONS = 31_322  # operations in the UK
MONITOR_FROM, END = date(2017, 1, 1), date(2021, 12, 31)


def build_trained_trial(seed: int, faults: Sequence[Fault] = ()) -> MonitoringSimulation:
    """Return a five-year trial with the profile's three models, trained as in a workspace."""
    cases, truth = _simulate_cases(seed, date(2012, 1, 1), ANNUAL_OPERATIONS, faults=faults)
    settings = Settings.from_file(PROFILES_DIRECTORY / "nacsa" / "riskwatch.toml")
    reference_cases = cases[cases[DATE] < pd.Timestamp(MONITOR_FROM)]
    reference, models = Cohort(MONITOR_FROM, MONITOR_FROM, NACSA, reference_cases), {}
    for name, model_config in settings.models.items():
        initial_version = initial_training.build_initial_draft(model_config, reference, seed)
        is_after_training = (
            cases[DATE].dt.normalize() > pd.Timestamp(initial_version.trained_to)
        ).to_numpy()
        risk = np.full(len(cases), np.nan)
        risk[is_after_training] = initial_version.model.predict(cases[is_after_training])
        models[name] = DeployedModel(
            name,
            model_config.outcome,
            1,
            initial_version.model,
            risk,
            is_after_training * 1,
            model_config.benchmark,
            initial_version.held_out_metrics.threshold,
        )
    return MonitoringSimulation(Cohort(END, MONITOR_FROM, NACSA, cases, models), truth, settings)


def build_true_risk_trial(
    seed: int,
    hospitals: int = 42,
    annual_operations: int = ANNUAL_OPERATIONS,
    rate: float | None = None,
) -> MonitoringSimulation:
    """Return a trial whose one model predicts the true risks.

    It has one reference year and five monitored years.
    """
    cases, truth = _simulate_cases(
        seed, date(2016, 1, 1), annual_operations, hospitals=hospitals, event_rate=rate
    )
    return _build_trial_from_risks(cases, truth["death"], NACSA, MONITOR_FROM, END)


def load_stroke_trial() -> MonitoringSimulation:
    """Load the stroke trial's real patients, hospitals and dates.

    Its own 14-day predicted risks are used as the true risks.
    """
    trial_data = pd.read_csv(
        SHARED_DATA_DIRECTORY / "IST.csv.gz", encoding="latin-1", low_memory=False
    )
    month = pd.read_csv(SHARED_DATA_DIRECTORY / "reference" / "ist_predictions.csv")["month"]
    numeric_columns = ["AGE", "RSBP", "RDELAY"]
    categorical_columns = ["SEX", "RCONSC", "STYPE", "RATRIAL"]
    fields = {name: Field(type="number") for name in numeric_columns}
    fields |= {name: Field(type="category", new_levels=True) for name in categorical_columns}
    dictionary = Dictionary(
        name="IST",
        hospital="HOSPNUM",
        date="month",
        operation_id="row",
        fields=fields | {"died": Field(type="boolean", phase="post")},
        outcomes={"death": Outcome(field="died", events="deaths")},
    )
    cases = trial_data[[*numeric_columns, *categorical_columns, "EXPD14"]].assign(
        **{
            REVISION: trial_data.index,
            DATE: pd.to_datetime(month),
            QUARANTINED: False,
            "died": 0.0,
        },
        **{HOSPITAL: trial_data["HOSPNUM"].astype(str)},
    )
    dtypes = dict.fromkeys(numeric_columns, float) | dict.fromkeys(
        [*categorical_columns, HOSPITAL], "category"
    )
    cases = cases.astype(dtypes).sort_values(DATE, kind="stable", ignore_index=True)
    end = get_last_day(cases[DATE].to_numpy().astype("datetime64[M]").astype(int)[-1])
    return _build_trial_from_risks(
        cases, cases["EXPD14"].to_numpy(), dictionary, date(1993, 1, 1), end
    )


def shuffle_trial(
    trial: MonitoringSimulation, rng: np.random.Generator, breaks: Sequence[date] = ()
) -> MonitoringSimulation:
    """Permute the patients within each hospital, to give the data monitors a new history.

    No patient moves across a date in `breaks`, or into or out of the monitored or training periods.
    """
    population = trial.population
    edges = np.array(sorted([*breaks, population.monitor_from]), "datetime64[D]")
    training_model_count = sum(model.scored_by == 0 for model in population.models.values())
    strata = (
        population.hospital_index,
        edges.searchsorted(population.day, "right"),
        training_model_count,
    )
    rows = np.empty(len(population.cases), np.int64)
    rows[np.lexsort(strata)] = np.lexsort((rng.random(len(rows)), *strata))
    cases = population.cases.iloc[rows].reset_index(drop=True)
    models = {
        name: replace(model, risk=model.risk[rows]) for name, model in population.models.items()
    }
    population = replace(population, cases=cases.assign(**population.cases[[DATE]]), models=models)
    return replace(
        trial,
        population=population,
        true_means={
            outcome: true_values[rows] for outcome, true_values in trial.true_means.items()
        },
    )


def compute_annual_volumes(trial: MonitoringSimulation) -> np.ndarray:
    population = trial.population
    monitored = population.get_row_slice(trial.monitored_months.start, trial.monitored_months.stop)
    return np.bincount(population.hospital_index[monitored]) * 12 / len(trial.monitored_months)


def find_nearest_hospitals(trial: MonitoringSimulation, volume: float) -> np.ndarray:
    """Return the indices of the three hospitals with annual volume nearest `volume`."""
    return np.abs(compute_annual_volumes(trial) - volume).argsort()[:3]


def _simulate_cases(
    seed: int, start: date, annual_operations: int, **options: object
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    operations = annual_operations * (END.year - start.year + 1)
    registry = simulate(seed=seed, operations=operations, start=start, end=END, **options)
    cleaning_result = clean_table(registry.export, NACSA)
    truth = registry.truth.iloc[cleaning_result.source_rows]
    return cleaning_result.cases, {
        name: truth[f"{name}_expected"].to_numpy(float) for name in NACSA.outcomes
    }


def _build_trial_from_risks(
    cases: pd.DataFrame, risk: np.ndarray, dictionary: Dictionary, start: date, end: date
) -> MonitoringSimulation:
    sample = risk[:: len(risk) // 50_000 + 1]
    threshold = best_threshold(np.random.default_rng(0).random(len(sample)) < sample, sample)
    version = np.ones(len(risk), np.int64)
    model = DeployedModel(
        "risk", "death", 1, RiskColumn(column="risk"), risk, version, True, threshold
    )
    cohort = Cohort(end, start, dictionary, cases.assign(risk=risk), {"risk": model})
    return MonitoringSimulation(cohort, {"death": risk}, Settings())
