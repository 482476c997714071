"""A simulated registry: the submitted export and the ground truth."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from monitoring.domain.errors import InputError
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.simulator.faults import (
    CaseMixFault,
    CellFault,
    DroppedRowsFault,
    Fault,
    OddsFault,
    UnreportedDeaths,
    validate_choice,
)
from monitoring.simulator.population import Population
from monitoring.simulator.risk import compute_composite_risk
from monitoring.simulator.sampling import create_rng
from monitoring.simulator.schedule import compute_hospital_shares

_OUTCOME_STREAM, _SHUFFLE_STREAM, _FAULT_STREAM = 10, 11, 12
ALL_COMPLICATIONS = "complications"  # as the outcome of a fault


@dataclass(frozen=True)
class Registry:
    """A simulated export and its ground truth, aligned row for row.

    `export` is all text, with "" for an empty cell.

    `truth` holds `hospital`, `date`, `included`, `patient` (the patient's row index in the original
    population) and, for each outcome NAME, the true outcome (NAME), its true risk or mean
    (NAME_expected), and that value without hospital effects or faults (NAME_baseline). `risk` and
    `baseline_risk` are copies of the last two for death.
    """

    export: pd.DataFrame = field(repr=False)
    truth: pd.DataFrame = field(repr=False)
    faults: tuple[Fault, ...]
    population: Population = field(repr=False)

    @property
    def hospitals(self) -> list[str]:
        return self.population.schedule.codes

    @property
    def hospital_effects(self) -> pd.Series:
        """Each hospital's steady effect on the log-odds of death."""
        return pd.Series(self.population.hospital_effects, self.hospitals)

    def hospital_with(self, operations_a_year: float) -> str:
        """Return the code of the hospital with expected volume nearest `operations_a_year`."""
        schedule = self.population.schedule
        annual_operations = len(schedule.day) / ((schedule.end - schedule.start).days + 1) * 365.25
        volumes = annual_operations * compute_hospital_shares(len(self.hospitals))
        return self.hospitals[np.abs(volumes - operations_a_year).argmin()]

    def redraw(self, seed: int, faults: Iterable[Fault] = (), shuffle: bool = False) -> Registry:
        """Return a registry with the same patients, resampled outcomes and only `faults`.

        With `shuffle`, patients are also permuted within each hospital, so that the data monitors
        receive a new history too.
        """
        return generate_registry(self.population, seed, faults, shuffle)

    def write_export(self, path: Path | str) -> None:
        write_csv(self.export, Path(path))

    def iter_submissions(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield (file name, rows) for each month and hospital."""
        return ((name, self.export.take(rows)) for name, rows in self._group_submission_rows())

    def write_submissions(
        self, output_directory: Path, progress: ProgressCallback = ignore_progress
    ) -> list[Path]:
        table = pa.Table.from_pandas(self.export, preserve_index=False)
        submissions = self._group_submission_rows()
        for name, rows in progress(submissions, "Writing files"):
            write_csv(table.take(rows), output_directory / name)
        return [output_directory / name for name, _ in submissions]

    def write_truth(self, path: Path) -> None:
        """Write `truth` to `path`, with the export's identifier column as the join key."""
        truth = self.truth.drop(columns="patient").assign(date=self.truth["date"].dt.date)
        write_csv(self.export[[self.population.profile.id_column]].join(truth), path)

    def _group_submission_rows(self) -> list[tuple[str, np.ndarray]]:
        groups = self.truth.groupby([self.truth["date"].dt.to_period("M"), "hospital"]).indices
        return [(f"{month}_{code}.csv", rows) for (month, code), rows in sorted(groups.items())]


def write_csv(table: pd.DataFrame | pa.Table, path: Path) -> None:
    """Write `table` with quoted text and CRLF line ends, as NACSA requires.

    The file is compressed if `path` ends in .gz.
    """
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Stream, because the file may be gigabytes; rename, so that an inbox never reads a partial
    # file.
    temporary_path = path.with_name(f".draft-{path.name}")
    try:
        with pa.output_stream(temporary_path) as file:
            csv.write_csv(table, file, csv.WriteOptions(eol="\r\n"))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def generate_registry(
    base_population: Population, seed: int, faults: Iterable[Fault], shuffle: bool = False
) -> Registry:
    """Sample the outcomes, inject `faults`, and build the export and truth tables."""
    injected_faults = tuple(faults)
    schedule = base_population.schedule
    for fault in injected_faults:
        if not fault.select_rows(schedule).any():
            raise InputError(
                f"no operation falls under the fault '{fault.format_description()}': "
                f"give it dates from {schedule.start} to {schedule.end}"
            )

    def select_faults[FaultT: Fault](
        fault_type: type[FaultT],
    ) -> list[tuple[FaultT, np.random.Generator]]:
        return [
            (candidate, create_rng(seed, _FAULT_STREAM, index))
            for index, candidate in enumerate(injected_faults)
            if isinstance(candidate, fault_type)
        ]

    population = (
        base_population.shuffle_patients(create_rng(seed, _SHUFFLE_STREAM))
        if shuffle
        else base_population
    )
    for case_mix_fault, rng in select_faults(CaseMixFault):
        population = case_mix_fault.resample_patients(population, rng)
    truth = _sample_truth(
        population,
        [odds_fault for odds_fault, _ in select_faults(OddsFault)],
        create_rng(seed, _OUTCOME_STREAM),
    )

    reported_outcomes = {name: truth[name] for name in population.outcomes}
    for reporting_fault, rng in select_faults(UnreportedDeaths):
        binary_outcomes = (
            name for name, outcome in population.outcomes.items() if outcome.is_event
        )
        validate_choice(reporting_fault.subject, binary_outcomes, "binary outcome")
        reported_outcomes[reporting_fault.subject] = reporting_fault.mask_events(
            reported_outcomes[reporting_fault.subject],
            reporting_fault.select_misreported_rows(schedule, rng),
            rng,
        )
    patient_columns = dict(population.patient_columns)
    for cell_fault, rng in select_faults(CellFault):
        validate_choice(cell_fault.subject, patient_columns, "variable")
        patient_columns[cell_fault.subject] = cell_fault.rewrite_column(
            patient_columns[cell_fault.subject], cell_fault.select_rows(schedule), rng
        )
    outcome_columns = population.profile.build_outcome_columns(
        schedule, population.patients, reported_outcomes
    )

    frames = [
        pd.DataFrame(columns, copy=False)
        for columns in (population.identifier_columns | patient_columns | outcome_columns, truth)
    ]
    if dropped_masks := [
        dropping_fault.select_dropped_rows(population, rng)
        for dropping_fault, rng in select_faults(DroppedRowsFault)
    ]:
        frames = [frame[~np.any(dropped_masks, axis=0)].reset_index(drop=True) for frame in frames]
    return Registry(frames[0], frames[1], injected_faults, base_population)


def _sample_truth(
    population: Population, faults: list[OddsFault], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    schedule, row_count = population.schedule, len(population.schedule.day)
    linear_predictors = {
        name: outcome.linear_predictor for name, outcome in population.outcomes.items()
    }
    linear_predictors["death"] = (
        linear_predictors["death"] + population.hospital_effects[schedule.hospital]
    )
    complications = population.profile.complications
    for name in complications:
        linear_predictors[name] = (
            linear_predictors[name] + population.complication_effects[schedule.hospital]
        )
    for fault in faults:
        validate_choice(fault.outcome, [*linear_predictors, ALL_COMPLICATIONS], "outcome")
        for name in complications if fault.outcome == ALL_COMPLICATIONS else [fault.outcome]:
            shift = replace(fault, outcome=name).compute_shift(population, linear_predictors[name])
            linear_predictors[name] = linear_predictors[name] + shift

    truth = {
        "hospital": pd.Categorical.from_codes(schedule.hospital, schedule.codes),
        "date": schedule.day.astype("datetime64[s]"),
        "included": population.patients["included"].copy(),
        "patient": population.patients["number"].copy(),
    }
    # A shared quantile correlates the outcomes without changing their marginal risks.
    uses_shared_quantile = rng.random(row_count) < population.profile.shared_quantile_probability
    shared_quantile = rng.random(row_count)
    stay_quantile = None
    for name, outcome in population.outcomes.items():
        expected = outcome.compute_mean(linear_predictors[name])
        quantile = np.where(uses_shared_quantile, shared_quantile, rng.random(row_count))
        if not outcome.is_event:  # correlate ICU stay with hospital stay
            quantile = stay_quantile = quantile if stay_quantile is None else stay_quantile
        truth[name] = outcome.sample_at_quantiles(expected, quantile, rng)
        truth[f"{name}_expected"] = expected
        truth[f"{name}_baseline"] = outcome.compute_mean(outcome.linear_predictor)
    if component_names := population.profile.composite_outcomes:
        truth["composite"] = np.max([truth[name] for name in component_names], axis=0)
        for suffix in ("expected", "baseline"):
            risks = [truth[f"{name}_{suffix}"] for name in component_names]
            truth[f"composite_{suffix}"] = compute_composite_risk(
                risks, population.profile.shared_quantile_probability
            )
    return truth | {
        "risk": truth["death_expected"].copy(),
        "baseline_risk": truth["death_baseline"].copy(),
    }
