"""Conditions of real registries under which a sound hospital must not be accused."""

from dataclasses import dataclass

import numpy as np

from monitoring.domain.errors import InputError
from monitoring.simulator.faults import CaseMixFault, Rng, UnreportedDeaths, validate_choice
from monitoring.simulator.population import Population


@dataclass(frozen=True, kw_only=True)
class Specialist(CaseMixFault):
    """Replaces patients until a `share` of them have one `level` of `subject`."""

    subject: str = "procedure_group"
    level: str = "Aortic"
    share: float = 0.5

    def resample_patients(self, population: Population, rng: Rng) -> Population:
        subgroups = population.profile.build_subgroups(population.patients)
        validate_choice(self.subject, subgroups, "subgroup")
        validate_choice(self.level, subgroups[self.subject].categories, f"level of {self.subject}")
        is_included = population.patients["included"]
        is_member = (subgroups[self.subject] == self.level) & is_included
        is_selected = self.select_rows(population.schedule) & is_included
        if not is_member.any():
            raise InputError(
                f"no patient has {self.subject} {self.level}: simulate more operations"
            )
        shortfall = round(self.share * is_selected.sum()) - (is_selected & is_member).sum()
        replaced_rows = rng.choice(
            np.flatnonzero(is_selected & ~is_member), max(shortfall, 0), replace=False
        )
        rows = np.arange(len(is_member))
        rows[replaced_rows] = rng.choice(np.flatnonzero(is_member), len(replaced_rows))
        return population.take_patients(rows)

    def describe_effect(self) -> str:
        return f"{self.subject} is {self.level} for {self.share:.0%} of patients"


@dataclass(frozen=True, kw_only=True)
class MissingOutcomes(UnreportedDeaths):
    """A `share` of outcomes is left blank at random, whether or not they are events."""

    share: float = 0.25

    def mask_events(self, events: np.ndarray, rows: np.ndarray, rng: Rng) -> np.ndarray:
        is_missing = rows & (rng.random(len(rows)) < self.share)
        return np.where(is_missing, 0 if self.as_alive else np.nan, events)

    def describe_effect(self) -> str:
        action_text = "recorded as no event" if self.as_alive else "left blank"
        return f"{self.share:.0%} of {self.subject} outcomes {action_text} at random"
