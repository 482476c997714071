"""A registry's patients and risks, before outcomes are sampled or faults injected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from monitoring.simulator.patients import HospitalOffsetSampler, Patients
from monitoring.simulator.risk import OutcomeDistribution
from monitoring.simulator.sampling import VariableSampler
from monitoring.simulator.schedule import Schedule
from monitoring.simulator.text_columns import TextColumn, overwrite_rows

ExportColumns = dict[str, TextColumn | pd.Series]
OutcomeArrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class RegistryProfile:
    """A registry format: its procedure mix, outcomes and export column builders."""

    name: str
    id_column: str  # uniquely identifies a row
    procedure_shares: tuple[float, ...]  # the share of each `Procedure`
    rates: Mapping[str, float]  # each outcome's event rate or mean duration
    # The last argument, `theatre_signal`, scales the intraoperative contribution to the risks.
    build_outcomes: Callable[[Patients, VariableSampler, float], dict[str, OutcomeDistribution]]
    # Builds the columns that are independent of the operation's hospital and date.
    build_patient_columns: Callable[
        [Patients, Mapping[str, OutcomeDistribution], VariableSampler, HospitalOffsetSampler],
        dict[str, TextColumn],
    ]
    # Build the columns before and after the patient columns. The latter use the reported outcomes.
    build_identifier_columns: Callable[[Schedule, Patients, int], ExportColumns]
    build_outcome_columns: Callable[[Schedule, Patients, OutcomeArrays], ExportColumns]
    # Named as in the profile's dictionary.
    build_subgroups: Callable[[Patients], dict[str, TextColumn]]
    shared_quantile_probability: float  # that a patient's outcomes share one uniform draw
    complications: tuple[str, ...]  # the outcomes that the dictionary declares beside death
    composite_outcomes: tuple[str, ...] = ()  # the components of the composite outcome


@dataclass(frozen=True)
class Population:
    profile: RegistryProfile
    schedule: Schedule
    patients: Patients
    patient_columns: dict[str, TextColumn]
    outcomes: dict[str, OutcomeDistribution]
    hospital_effects: np.ndarray  # each hospital's steady effect on the log-odds of death
    complication_effects: np.ndarray  # the same for every complication
    identifier_columns: ExportColumns
    seed: int

    def take_patients(self, rows: np.ndarray) -> Self:
        """Return a population with the same schedule and the patients at indices `rows`."""
        patients = {name: values.take(rows) for name, values in self.patients.items()}
        return replace(
            self,
            patients=patients,
            patient_columns={
                name: column.take(rows) for name, column in self.patient_columns.items()
            },
            outcomes={
                name: replace(outcome, linear_predictor=outcome.linear_predictor[rows])
                for name, outcome in self.outcomes.items()
            },
            identifier_columns=self.profile.build_identifier_columns(
                self.schedule, patients, self.seed
            ),
        )

    def shuffle_patients(self, rng: np.random.Generator) -> Self:
        """Return a population with the patients permuted within each hospital."""
        permutation = rng.permutation(len(self.schedule.day))
        rows = np.empty_like(permutation)
        rows[self.schedule.rows_by_hospital] = permutation[
            self.schedule.hospital[permutation].argsort(kind="stable")
        ]
        return self.take_patients(rows)


def add_missing_markers(
    columns: dict[str, TextColumn],
    missing_value_specs: Mapping[str, tuple[float, str]],
    sampler: VariableSampler,
    hospital_offset: HospitalOffsetSampler,
) -> dict[str, TextColumn]:
    """Return `columns` with random cells replaced by a missing-value marker.

    `missing_value_specs` maps a column name to (missing share at a typical hospital, marker).
    """
    return columns | {
        column: overwrite_rows(
            columns[column], sampler.sample_bernoulli(share * np.exp(hospital_offset(0.3))), marker
        )
        for column, (share, marker) in missing_value_specs.items()
    }
