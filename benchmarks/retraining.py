"""Simulates automatic retraining with the real monitors, model updater and registry.

python -m benchmarks.retraining [drift] [quiet] [--runs N] [--seed N]
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.registries import ANNUAL_OPERATIONS, END, MONITOR_FROM, NACSA, build_true_risk_trial
from monitoring.domain.cohort import Cohort, DeployedModel, FloatArray
from monitoring.domain.dictionary import Field
from monitoring.domain.months import Month, get_month
from monitoring.domain.outcome_families import BINARY
from monitoring.domain.settings import Settings
from monitoring.domain.settings.models import DeclaredModel, RetrainingSettings
from monitoring.domain.workspace import PROFILES_DIRECTORY, Workspace
from monitoring.intake.validation.cleaning import clean_table
from monitoring.models.regression import fit_intercept_shift, fit_regression
from monitoring.registry import deployment, model_versions, scoring
from monitoring.registry.model_cards import ModelCard
from monitoring.retraining import executor, scheduling
from monitoring.simulator import (
    Fault,
    HospitalOdds,
    MissingValues,
    OverCoding,
    UnitChange,
    simulate,
)
from monitoring.store import models
from monitoring.store.database import Store
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.incident_tracker import IncidentTracker
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    describe_delays,
    get_cohort_at_month_end,
)

SEED = 20270105  # reserved for measurement: tune on a different seed
AUTOMATIC_RETRAINING = RetrainingSettings(automatic_promotion=True)
FIRST_MONTH = get_month(MONITOR_FROM)
DEATH = NACSA.outcomes["death"].model_copy(update={"complications": ()})  # see PREDICTORS
STEEP_DRIFT_LABEL = "Steeper gradual: odds × 0.85 a year"
# Few, so that a run takes seconds. Ethnicity is not a predictor in the shipped profile.
PREDICTORS = (
    *("AGE_AT_OP", "SEX", "ETHNICITY", "redo", "OPERATIVE_URGENCY", "procedure_group"),
    *("ACTUAL_CREATININE_AT_SURGERY", "EJECTION_FRACTION_CATEGORY"),
)


@dataclass
class RetrainingReplay:
    """One replay. `population.models` holds the predictions of each day's live version."""

    store: Store
    population: Cohort
    promotion_count: int = 0

    def replay_months(self, *, include_data_monitors: bool) -> None:
        surveillance = Surveillance(self.store.workspace.settings)
        assess = (
            surveillance.assess_cohort if include_data_monitors else surveillance.assess_outcomes
        )
        tracker = IncidentTracker()
        for month in range(FIRST_MONTH, get_month(self.population.as_of)):
            cohort = get_cohort_at_month_end(self.population, month)
            assessment = assess(cohort, open_findings=tracker.open_findings)
            tracker.record_findings(month, assessment.findings, assessment.incident_notes)
            findings = list(filter(scheduling.is_relevant_to_retraining, tracker.open_findings))
            with self.store.begin_read() as db:
                due_models = scheduling.list_due_models(db, cohort.as_of, findings)
            for name in due_models:
                if executor.retrain_model(self.store, cohort, name, findings).promoted:
                    self.promotion_count += 1
                    self.deploy_live_version(name, month + 1)

    def deploy_live_version(self, name: str, start: Month) -> None:
        population = self.population
        with self.store.begin_read() as db:
            version = model_versions.ModelLineage.from_database(db, name).live_version
            model = model_versions.load_model(db, version, population.dictionary)
        previous_model = population.models.get(name)
        rows = slice(population.get_row_slice(start, start).start, None)
        risk = (
            previous_model.risk.copy() if previous_model else np.full(len(population.cases), np.nan)
        )
        scored_by = (
            previous_model.scored_by.copy() if previous_model else np.zeros(len(risk), np.int64)
        )
        risk[rows] = scoring.predict_cases(
            model, population.cases.iloc[rows], population.dictionary
        )
        scored_by[rows] = version.version
        held_out = ModelCard.model_validate(version.card).held_out
        benchmark = self.store.workspace.settings.models[name].benchmark
        deployed_model = DeployedModel(
            *(name, version.outcome, version.version, model, risk, scored_by, benchmark),
            *(held_out.threshold, held_out.figures),
        )
        self.population = replace(population, models={**population.models, name: deployed_model})


@contextmanager
def create_workspace_factory(
    settings: Settings, reference: Cohort
) -> Iterator[Callable[[], Store]]:
    """Train the initial versions once; yield a function that copies their workspace."""
    with tempfile.TemporaryDirectory() as directory:
        template = Store(Workspace.create(Path(directory, "first"), settings, reference.dictionary))
        deployment.deploy_declared_models(template, reference)
        template.engine.dispose()

        def copy_workspace() -> Store:
            root = Path(tempfile.mkdtemp(dir=directory))
            shutil.copytree(template.workspace.root, root, dirs_exist_ok=True)
            return Store(Workspace.open(root))

        yield copy_workspace


def start_replay(store: Store, population: Cohort) -> RetrainingReplay:
    replay = RetrainingReplay(store, replace(population, models={}))
    for name in store.workspace.settings.models:
        replay.deploy_live_version(name, FIRST_MONTH)
    return replay


def build_drift_scenarios(population: Cohort, start: Month) -> dict[str, FloatArray]:
    """Return each drift's log-odds shift.

    All but the last use the simulator's default size.
    """
    is_after_start = population.month >= start
    years = (population.day - population.day[is_after_start][0]).astype(float) / 365.25
    risk, is_asian = population.cases["risk"].to_numpy(), population.cases["ETHNICITY"] == "Asian"
    log_odds, is_asian = BINARY.apply_link(risk), is_asian.to_numpy()
    excess = (BINARY.apply_inverse_link(log_odds + np.log(1.8)) - risk)[is_asian].sum()
    other_groups_shift = fit_intercept_shift(
        risk[~is_asian] * (1 - excess / risk[~is_asian].sum()), log_odds[~is_asian], "binary"
    )
    return {
        "Step: odds × 0.75": is_after_start * np.log(0.75),
        "Gradual: odds × 0.95 a year": is_after_start * years * np.log(0.95),
        "Subgroup: odds × 1.8 in 8% of cases": is_after_start
        * np.where(is_asian, np.log(1.8), other_groups_shift),
        STEEP_DRIFT_LABEL: is_after_start * years * np.log(0.85),
    }


def recalibrate_yearly(cohort: Cohort) -> FloatArray:
    """Return risks recalibrated each January on the last 12 months with full follow-up."""
    log_odds = BINARY.apply_link(cohort.cases["risk"].to_numpy())
    died, risk = cohort.cases[DEATH.field].to_numpy(), cohort.cases["risk"].to_numpy().copy()
    for january in range(FIRST_MONTH + 12, get_month(END), 12):
        training_rows = np.arange(len(risk))[cohort.get_row_slice(january - 13, january - 2)]
        training_rows = training_rows[~np.isnan(died[training_rows])]
        year_rows = cohort.get_row_slice(january, january + 11)
        intercept, (slope,) = fit_regression(
            log_odds[training_rows, None], died[training_rows], "binary"
        )
        risk[year_rows] = BINARY.apply_inverse_link(intercept + slope * log_odds[year_rows])
    return risk


def measure_recovery_months(
    population: Cohort, risk: FloatArray, truth: FloatArray, start: Month
) -> float:
    """Return the months from `start` until expected deaths are within 10% of `truth`."""
    for month in range(start, get_month(END) + 1):
        rows = population.get_row_slice(month, month)
        if abs(risk[rows].sum() / truth[rows].sum() - 1) <= 0.1:
            return month - start
    return np.inf


def reduce_predictors(trial: MonitoringSimulation) -> MonitoringSimulation:
    fields = {
        name: field.model_copy(update={"predictor": name in PREDICTORS})
        for name, field in NACSA.fields.items()
    }
    dictionary = NACSA.model_copy(
        update={"fields": fields | {"risk": Field(type="risk")}, "outcomes": {"death": DEATH}}
    )
    cases = trial.population.cases
    selected_columns = [*cases.filter(regex="^_"), *PREDICTORS, "age_band", "risk", DEATH.field]
    population = replace(trial.population, dictionary=dictionary, cases=cases[selected_columns])
    return replace(trial, population=population)


def measure_with_drift(run_count: int, seed: int) -> None:
    trial = reduce_predictors(build_true_risk_trial(seed))
    population, baseline = trial.population, trial.true_means["death"]
    model_config = DeclaredModel(outcome="death", kind="column", column="risk", benchmark=True)
    settings = Settings(models={"risk": model_config}, retraining=AUTOMATIC_RETRAINING)
    is_monitored, rows, delays = population.month >= FIRST_MONTH, [], []
    with create_workspace_factory(
        settings, get_cohort_at_month_end(population, FIRST_MONTH - 1)
    ) as create_store:
        for run_index in range(run_count):
            start = FIRST_MONTH + run_index % 12  # so that January favours neither policy
            for index, (name, log_odds_shift) in enumerate(
                build_drift_scenarios(population, start).items()
            ):
                rng = np.random.default_rng([seed, run_index, index])
                cohort = trial.draw_outcomes(rng, {"death": np.exp(log_odds_shift)})
                replay = start_replay(create_store(), cohort)
                replay.replay_months(include_data_monitors=False)
                truth = BINARY.apply_inverse_link(BINARY.apply_link(baseline) + log_odds_shift)
                risk = replay.population.models["risk"].risk
                errors = [
                    100
                    * np.abs(predicted_risk - truth)[is_monitored].sum()
                    / truth[is_monitored].sum()
                    for predicted_risk in (baseline, recalibrate_yearly(cohort), risk)
                ]
                rows.append((name, *errors, replay.promotion_count))
                if not index:
                    delays.append(measure_recovery_months(population, risk, truth, start))
    table = pd.DataFrame(rows, columns=["drift", "never", "yearly", "ours", "promotions"])
    default_drifts = table[table["drift"] != STEEP_DRIFT_LABEL]
    print(
        "| Simulated drift | Never | Yearly | Riskwatch | Less yearly | Over yearly | Promotions |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, drift_rows in [
        *table.groupby("drift", sort=False),
        ("The first three", default_drifts),
    ]:
        columns = (
            drift_rows["never"],
            drift_rows["yearly"],
            drift_rows["ours"],
            drift_rows["ours"] - drift_rows["yearly"],
        )
        cells = " | ".join(f"{column.mean():.2f} ± {column.sem():.2f}" for column in columns)
        ratio = drift_rows["ours"].mean() / drift_rows["yearly"].mean()
        print(f"| {name} | {cells} | {ratio:.2f} | {drift_rows['promotions'].mean():.1f} |")
    print(
        f"\nMonths to within 10% after the step: {describe_delays(delays, 48)}, "
        f"in {run_count} runs.\n"
    )


def measure_without_drift(run_count: int, seed: int) -> None:
    """Print promotions for the profile's three models.

    They are trained on five years and monitored for three.
    """
    end, start = date(2019, 12, 31), date(2017, 7, 1)
    simulated_registry = simulate(seed=seed, operations=8 * ANNUAL_OPERATIONS, end=end)
    hospital = simulated_registry.hospital_with(1500)
    faults: dict[str, list[Fault]] = {
        "Nothing": [],
        "A large hospital's odds × 2.5": [HospitalOdds(hospital=hospital, start=start, ratio=2.5)],
        "Its creatinine in mg/dL": [UnitChange(hospital=hospital, start=start)],
        "Its arteriopathy over-coded": [OverCoding(hospital=hospital, start=start, share=0.3)],
        "Half of all creatinine missing": [MissingValues(start=start)],
    }
    settings = Settings.from_file(PROFILES_DIRECTORY / "nacsa" / "riskwatch.toml")
    settings = settings.model_copy(update={"retraining": AUTOMATIC_RETRAINING})
    is_reference = (simulated_registry.truth["date"] < pd.Timestamp(MONITOR_FROM)).to_numpy()
    reference = clean_table(simulated_registry.export[is_reference], NACSA).cases
    print("| Simulated fault | Runs | Promoting nothing | Looks |\n|---|---|---|---|")
    with create_workspace_factory(
        settings, Cohort(date(2016, 12, 31), MONITOR_FROM, NACSA, reference)
    ) as create_store:
        for index, (name, injected_faults) in enumerate(faults.items()):
            faulty_registry = simulated_registry.redraw(seed, injected_faults)
            is_recent = (faulty_registry.truth["date"] >= pd.Timestamp("2016-01-01")).to_numpy()
            cleaning_result = clean_table(faulty_registry.export[is_recent], NACSA)
            truth = faulty_registry.truth[is_recent].iloc[cleaning_result.source_rows]
            true_means = {
                outcome: truth[f"{outcome}_expected"].to_numpy(float) for outcome in NACSA.outcomes
            }
            population = Cohort(end, MONITOR_FROM, NACSA, cleaning_result.cases)
            trial = MonitoringSimulation(
                start_replay(create_store(), population).population, true_means, settings
            )
            runs_without_promotion = decision_count = 0
            for run_index in range(run_count):
                replay = RetrainingReplay(
                    create_store(),
                    trial.draw_outcomes(np.random.default_rng([seed, run_index, index])),
                )
                replay.replay_months(include_data_monitors=True)
                runs_without_promotion += not replay.promotion_count
                with replay.store.begin_read() as db:
                    decision_count += len(models.list_decisions(db))
            print(
                f"| {name} | {run_count} | {runs_without_promotion} | {decision_count} |",
                flush=True,
            )


def main() -> None:
    parts = {"drift": measure_with_drift, "quiet": measure_without_drift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="drift, quiet or, by default, both")
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown_parts)}")
    for part in options.parts or parts:
        parts[part](options.runs, options.seed)


if __name__ == "__main__":
    main()
