"""Generates a complete registry from a seed."""

from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np

from monitoring.domain.errors import InputError
from monitoring.simulator import nacsa, sts
from monitoring.simulator.faults import Fault, validate_choice
from monitoring.simulator.patients import Patients, sample_patients
from monitoring.simulator.population import Population
from monitoring.simulator.registry import Registry, generate_registry
from monitoring.simulator.risk import OutcomeDistribution
from monitoring.simulator.sampling import VariableSampler, create_rng
from monitoring.simulator.schedule import Schedule, sample_schedule

PROFILES = {profile.name: profile for profile in (nacsa.PROFILE, sts.PROFILE)}
NATIONAL_OPERATIONS, NATIONAL_HOSPITALS = 227_087, 42
MAX_HOSPITALS = 2_000
FIRST_DAY, LAST_DAY = date(2012, 1, 1), date(2019, 3, 31)


def compute_default_operation_count(hospitals: int, start: date, end: date) -> int:
    """Return the operation count of `hospitals` from `start` to `end` at the national rate."""
    period_fraction = ((end - start).days + 1) / ((LAST_DAY - FIRST_DAY).days + 1)
    return round(NATIONAL_OPERATIONS * period_fraction * hospitals / NATIONAL_HOSPITALS)


def simulate(
    profile: str = "nacsa",
    *,
    seed: int = 0,
    operations: int = NATIONAL_OPERATIONS,
    hospitals: int = NATIONAL_HOSPITALS,
    start: date = FIRST_DAY,
    end: date = LAST_DAY,
    faults: Iterable[Fault] = (),
    event_rate: float | None = None,
    hospital_sd: float = 0.0,
    complication_sd: float = 0.0,
    variation: float = 1.0,
    excluded: int = 0,
    theatre_signal: float = 1.0,
    mix: Sequence[float] | None = None,
) -> Registry:
    """Return a registry of `operations` cases, plus `excluded` that its profile removes.

    `event_rate` is the mean true risk of death. `hospital_sd` is the standard deviation of the
    hospitals' constant effects on the log-odds of death, and `complication_sd` that for
    complications. `variation` scales their constant differences in case mix and coding; 0 removes
    them. `theatre_signal` scales the intraoperative contribution to the risks, in the STS profile.
    `mix` holds the shares of CABG, CABG with valve, valve, other and aortic operations.
    """
    if end < start:
        raise InputError(f"the end, {end}, is before the start, {start}: give a later end")
    validate_choice(profile, PROFILES, "profile")
    registry_profile = PROFILES[profile]
    target_rates = dict(registry_profile.rates)
    if event_rate is not None:
        target_rates["death"] = event_rate
    _validate_range("the number of hospitals", hospitals, 1, MAX_HOSPITALS)
    _validate_range("the number of days from start to end", (end - start).days, 0, 15_000)
    _validate_range("the number of operations", operations, 1, 3_000_000)
    _validate_range("the number of excluded rows", excluded, 0, operations // 2)
    _validate_range("the year of the start", start.year, 1950, 2100)
    _validate_range("the event rate", target_rates["death"], 0.0001, 0.9)
    _validate_range("the spread of hospital effects", hospital_sd, 0, 2)
    _validate_range("the spread of complication rates", complication_sd, 0, 2)
    _validate_range("the variation between hospitals", variation, 0, 5)
    _validate_range("the seed", seed, 0, 2**63)

    rng = create_rng(seed, 0)
    schedule = sample_schedule(rng, operations + excluded, hospitals, start, end)
    sampler = VariableSampler(rng, operations + excluded)

    def sample_hospital_offset(sd: float) -> np.ndarray:
        z_scores = rng.standard_normal(hospitals, np.float32).clip(-2.5, 2.5)
        return (variation * sd * z_scores).take(schedule.hospital)

    patients = sample_patients(
        sampler, sample_hospital_offset, mix or registry_profile.procedure_shares
    )
    _mark_exclusions(patients, excluded, rng)
    outcomes = registry_profile.build_outcomes(patients, sampler, theatre_signal)
    for name, target in target_rates.items():
        outcomes[name] = outcomes[name].calibrate_to_rate(target, patients["included"])
    population = Population(
        registry_profile,
        schedule,
        patients,
        registry_profile.build_patient_columns(patients, outcomes, sampler, sample_hospital_offset),
        outcomes,
        _sample_hospital_effects(schedule, outcomes["death"], hospital_sd, rng),
        rng.normal(0, complication_sd, hospitals),
        registry_profile.build_identifier_columns(schedule, patients, seed),
        seed,
    )
    return generate_registry(population, seed, faults)


def _validate_range(label: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{label} must be from {minimum} to {maximum}, not {value}")


def _mark_exclusions(patients: Patients, excluded_count: int, rng: np.random.Generator) -> None:
    patients["number"] = np.arange(len(patients["age"]))
    # 1: under 18, 2: congenital, 3: transplant, 4: support device.
    patients["exclusion"] = np.zeros(len(patients["age"]), np.int8)
    rows = rng.choice(len(patients["age"]), excluded_count, replace=False)
    patients["exclusion"][rows] = rng.choice(
        [1, 2, 3, 4], excluded_count, p=[0.05, 0.68, 0.17, 0.1]
    )
    patients["included"] = patients["exclusion"] == 0
    patients["age"][patients["exclusion"] == 1] = 17


def _sample_hospital_effects(
    schedule: Schedule, death: OutcomeDistribution, sd: float, rng: np.random.Generator
) -> np.ndarray:
    """Return log-odds effects whose SD is exactly `sd` and that keep the national rate."""
    if not sd or len(schedule.codes) == 1:
        return np.zeros(len(schedule.codes))
    effects = rng.standard_normal(len(schedule.codes))
    effects *= sd / effects.std(ddof=1)
    national_rate = death.compute_mean(death.linear_predictor).mean()
    return effects + death.solve_offset(
        death.linear_predictor + effects[schedule.hospital], national_rate
    )
