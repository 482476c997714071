"""Faults to inject into a simulated registry, each with its expected finding cause."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from typing import ClassVar

import numpy as np

from monitoring.domain.errors import InputError
from monitoring.domain.findings import Cause
from monitoring.domain.months import format_month, get_last_day, get_month
from monitoring.simulator.population import Population
from monitoring.simulator.schedule import Schedule
from monitoring.simulator.text_columns import (
    TextColumn,
    format_numbers,
    overwrite_rows,
    parse_numbers,
)

Rng = np.random.Generator


def validate_choice(name: str, choices: Iterable[str], label: str) -> None:
    """Raise an input error if `name` is not in `choices`. `label` names the kind of value."""
    names = list(choices)
    if name not in names:
        close_matches = get_close_matches(name, names, 5, cutoff=0)
        choices_text = (
            ", ".join(names) if len(names) <= 12 else f"{', '.join(close_matches)} and others"
        )
        raise InputError(f"there is no {label} {name!r}: choose from {choices_text}")


@dataclass(frozen=True, kw_only=True)
class Fault:
    """A fault in operations from `start` to `end`, at `hospital` or, by default, all."""

    cause: ClassVar[Cause]
    start: date
    end: date | None = None
    hospital: str = ""
    subject: str = ""  # the variable or subgroup that an alert should name

    def __post_init__(self) -> None:
        if not 0 <= getattr(self, "share", 0) <= 1:
            raise InputError("a fault's share must be from 0 to 1: write 0.3 for 30%")
        if not 1e-3 <= getattr(self, "ratio", 1) <= 1e3:
            raise InputError("a fault's ratio must be from 0.001 to 1000: write 2 to double")

    def describe_effect(self) -> str:
        raise NotImplementedError

    def describe_period(self) -> str:
        end_text = f" to {format_month(get_month(self.end))}" if self.end else ""
        return f"from {format_month(get_month(self.start))}{end_text}"

    def format_description(self) -> str:
        scope_text = f"at {self.hospital}" if self.hospital else "nationally"
        return f"{self.describe_effect()} {scope_text} {self.describe_period()}"

    def select_rows(self, schedule: Schedule) -> np.ndarray:
        rows = schedule.day >= np.datetime64(self.start)
        if self.end:
            rows &= schedule.day <= np.datetime64(self.end)
        if self.hospital:
            validate_choice(self.hospital, schedule.codes, "hospital")
            rows &= schedule.hospital == schedule.codes.index(self.hospital)
        return rows


@dataclass(frozen=True, kw_only=True)
class OddsFault(Fault):
    """A fault in the true outcome odds. For a duration, `ratio` multiplies the mean."""

    ratio: float
    outcome: str = "death"

    def compute_shift(self, population: Population, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the amount added to each patient's linear predictor."""
        return np.log(self.ratio) * self.select_rows(population.schedule)

    def describe_effect(self) -> str:
        measure = "Mean" if self.outcome.endswith("stay") else "Odds of"
        return f"{measure} {self.outcome.replace('_', ' ')} × {self.ratio:g}"


@dataclass(frozen=True, kw_only=True)
class HospitalOdds(OddsFault):
    cause = Cause.HOSPITAL
    ratio: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hospital:
            raise InputError("a change in one hospital's odds needs a hospital, such as H07")


@dataclass(frozen=True, kw_only=True)
class SurgeonOdds(OddsFault):
    cause = Cause.HOSPITAL
    surgeon: str
    ratio: float = 3.0

    def select_rows(self, schedule: Schedule) -> np.ndarray:
        validate_choice(self.surgeon, schedule.surgeon_codes, "surgeon")
        is_surgeon = schedule.surgeon == schedule.surgeon_codes.index(self.surgeon)
        return super().select_rows(schedule) & is_surgeon

    def describe_effect(self) -> str:
        return f"{super().describe_effect()} for surgeon {self.surgeon}"


@dataclass(frozen=True, kw_only=True)
class NationalOdds(OddsFault):
    cause = Cause.MODEL
    ratio: float = 0.75


@dataclass(frozen=True, kw_only=True)
class GradualDrift(OddsFault):
    """Multiplies the odds by `ratio` per year, compounded daily."""

    cause = Cause.MODEL
    ratio: float = 0.95

    def compute_shift(self, population: Population, linear_predictor: np.ndarray) -> np.ndarray:
        days_since_start = (population.schedule.day - np.datetime64(self.start)).astype(float)
        return super().compute_shift(population, linear_predictor) * days_since_start / 365.25

    def describe_effect(self) -> str:
        return f"{super().describe_effect()} each year"


@dataclass(frozen=True, kw_only=True)
class SubgroupOdds(OddsFault):
    """Multiplies the odds of one `level` of `subject` by `ratio`.

    If `cancelled`, the other levels' odds change so that the expected total is constant.
    """

    cause = Cause.MODEL
    ratio: float = 1.8
    subject: str = "ETHNICITY"
    level: str = "Asian"  # 8% of operations
    cancelled: bool = True

    def compute_shift(self, population: Population, linear_predictor: np.ndarray) -> np.ndarray:
        subgroups = population.profile.build_subgroups(population.patients)
        validate_choice(self.subject, subgroups, "subgroup")
        validate_choice(self.level, subgroups[self.subject].categories, f"level of {self.subject}")
        rows = self.select_rows(population.schedule)
        in_subgroup = subgroups[self.subject] == self.level
        shift = np.log(self.ratio) * (rows & in_subgroup)
        other_rows = rows & ~in_subgroup
        if self.cancelled and other_rows.any():
            outcome = population.outcomes[self.outcome]
            remaining_expected = outcome.compute_mean(linear_predictor[rows]).sum()
            remaining_expected -= outcome.compute_mean(
                (linear_predictor + shift)[rows & in_subgroup]
            ).sum()
            if remaining_expected <= 0 or (
                outcome.is_event and remaining_expected >= other_rows.sum()
            ):
                raise InputError(
                    f"the rest cannot cancel a ratio of {self.ratio:g}: use a milder one"
                )
            shift[other_rows] = outcome.solve_offset(
                linear_predictor[other_rows], remaining_expected / other_rows.sum()
            )
        return shift

    def describe_effect(self) -> str:
        cancellation_text = ", cancelled by the rest," if self.cancelled else ""
        return (
            f"{super().describe_effect()} where {self.subject} is {self.level}{cancellation_text}"
        )


@dataclass(frozen=True, kw_only=True)
class CaseMixFault(Fault):
    """A change in which patients are operated on. Each keeps their true risk."""

    cause = Cause.CASE_MIX

    def resample_patients(self, population: Population, rng: Rng) -> Population:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SickerPatients(CaseMixFault):
    """Shifts the case mix towards older, more urgent and more diabetic patients.

    The mean risk of death rises to `ratio` times its baseline, linearly over `months`.
    """

    ratio: float = 1.25
    months: int = 0

    def resample_patients(self, population: Population, rng: Rng) -> Population:
        patients, schedule = population.patients, population.schedule
        severity_score = (
            0.05 * (patients["age"] - 66)
            + 0.7 * (patients["urgency"] > 0)
            + 0.5 * (patients["diabetes"] > 0)
        )
        severity_score = (
            severity_score + 0.5 * (patients["lv_grade"] > 0) + 0.4 * patients["arteriopathy"]
        ).astype(float)
        death = population.outcomes["death"]
        risk = death.compute_mean(death.linear_predictor)
        # Estimate on a subsample the exponential tilt that multiplies the mean risk by `ratio`.
        tilts, sample = np.linspace(-2, 2, 21), slice(None, None, 1 + len(risk) // 50_000)
        weighted_mean_risks = [
            np.average(risk[sample], weights=np.exp(tilt * severity_score[sample]))
            for tilt in tilts
        ]
        ratios = np.array(weighted_mean_risks) / risk[sample].mean()
        if not ratios[0] <= self.ratio <= ratios[-1]:
            raise InputError(
                f"case mix can change risk by {ratios[0]:.2f} to {ratios[-1]:.2f} times"
            )
        weight = (
            np.exp(np.interp(self.ratio, ratios, tilts) * severity_score) * patients["included"]
        )

        days_since_start = (schedule.day - np.datetime64(self.start)).astype(float)
        is_phased_in = rng.random(len(days_since_start)) * self.months * 30.44 <= days_since_start
        replaced_rows = np.flatnonzero(
            self.select_rows(schedule) & is_phased_in & patients["included"]
        )
        # Sample replacements within each hospital, so that its offsets do not change.
        hospital_weight_totals = np.bincount(schedule.hospital, weight)
        hospital = schedule.hospital[replaced_rows]
        cumulative_targets = hospital_weight_totals.cumsum()[hospital] - hospital_weight_totals[
            hospital
        ] * rng.random(len(replaced_rows))
        sampled_indices = (
            weight[schedule.rows_by_hospital].cumsum().searchsorted(cumulative_targets)
        )
        rows = np.arange(len(days_since_start))
        rows[replaced_rows] = schedule.rows_by_hospital.take(sampled_indices, mode="clip")
        return population.take_patients(rows)

    def describe_effect(self) -> str:
        return f"Case mix changes (mean risk × {self.ratio:g}, the model still right)"


@dataclass(frozen=True, kw_only=True)
class CellFault(Fault):
    """A fault in the exported column `subject`. The true patient data do not change."""

    cause = Cause.DATA

    def rewrite_column(self, column: TextColumn, rows: np.ndarray, rng: Rng) -> TextColumn:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class UnitChange(CellFault):
    subject: str = "ACTUAL_CREATININE_AT_SURGERY"
    ratio: float = 1 / 88.4
    unit: str = "mg/dL"

    def rewrite_column(self, column: TextColumn, rows: np.ndarray, rng: Rng) -> TextColumn:
        values = parse_numbers(column)
        if np.isnan(values).all():
            raise InputError(f"{self.subject} holds no numbers, so its unit cannot change")
        return overwrite_rows(
            column, rows & ~np.isnan(values), format_numbers(values * self.ratio, 2)
        )

    def describe_effect(self) -> str:
        return f"{self.subject} sent in {self.unit}"


@dataclass(frozen=True, kw_only=True)
class OverCoding(CellFault):
    """Sets `subject` to `label` for a `share` of all patients, whatever the true value."""

    subject: str = "EXTRACARDIAC_ARTERIOPATHY"
    label: str = "1. Yes"
    share: float = 0.2

    def rewrite_column(self, column: TextColumn, rows: np.ndarray, rng: Rng) -> TextColumn:
        validate_choice(self.label, filter(None, column.categories), f"label of {self.subject}")
        return overwrite_rows(column, rows & (rng.random(len(rows)) < self.share), self.label)

    def describe_effect(self) -> str:
        return f"{self.subject} over-coded for {self.share:.0%} of patients"


@dataclass(frozen=True, kw_only=True)
class MissingValues(CellFault):
    subject: str = "ACTUAL_CREATININE_AT_SURGERY"
    share: float = 0.5

    def rewrite_column(self, column: TextColumn, rows: np.ndarray, rng: Rng) -> TextColumn:
        return overwrite_rows(column, rows & (rng.random(len(rows)) < self.share), "")

    def describe_effect(self) -> str:
        return f"{self.subject} left blank for {self.share:.0%} of patients"


@dataclass(frozen=True, kw_only=True)
class UnreportedDeaths(Fault):
    """A `share` of deaths is left blank, or recorded as survival."""

    cause = Cause.DATA
    subject: str = "death"  # or another binary outcome
    share: float = 1.0
    as_alive: bool = False

    def select_misreported_rows(self, schedule: Schedule, rng: Rng) -> np.ndarray:
        return self.select_rows(schedule)

    def mask_events(self, events: np.ndarray, rows: np.ndarray, rng: Rng) -> np.ndarray:
        is_unreported = rows & (events == 1) & (rng.random(len(rows)) < self.share)
        return np.where(is_unreported, 0 if self.as_alive else np.nan, events)

    def describe_effect(self) -> str:
        event_label = "deaths" if self.subject == "death" else f"{self.subject} events"
        action_text = "recorded as not having happened" if self.as_alive else "left blank"
        return f"{self.share:.0%} of {event_label} {action_text}"


@dataclass(frozen=True, kw_only=True)
class DroppedRowsFault(Fault):
    """A fault that removes operations from the export."""

    def select_dropped_rows(self, population: Population, rng: Rng) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ThinMonth(DroppedRowsFault):
    """Submits only a `share` of operations, from `start` to `end` or else the month end."""

    cause = Cause.DATA
    subject: str = "submission"
    share: float = 0.3

    def select_dropped_rows(self, population: Population, rng: Rng) -> np.ndarray:
        schedule = population.schedule
        rows = self.select_rows(schedule)
        rows &= schedule.day <= np.datetime64(self.end or get_last_day(get_month(self.start)))
        return rows & (rng.random(len(rows)) >= self.share)

    def describe_effect(self) -> str:
        return f"Only {self.share:.0%} of operations sent" if self.share else "No operations sent"

    def describe_period(self) -> str:
        return (
            super().describe_period() if self.end else f"for {format_month(get_month(self.start))}"
        )


@dataclass(frozen=True, kw_only=True)
class AbsentMonth(ThinMonth):
    share: float = 0.0
