"""Measures drift for every hospital and variable, reading each month's cases only once."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from monitoring.domain.cohort import (
    DATE,
    HOSPITAL,
    REVISION,
    Cohort,
    DeployedModel,
    FloatArray,
    IntArray,
)
from monitoring.domain.drift import (
    Distances,
    DriftNote,
    DriftResult,
    get_comparable_fields,
    get_prediction_variable,
)
from monitoring.domain.months import Month
from monitoring.surveillance.attribution import get_model_input_fields
from monitoring.surveillance.case_mix.shift import get_primary_model
from monitoring.surveillance.data.aggregates import MAX_CATEGORY_LEVELS
from monitoring.surveillance.drift import distances
from monitoring.surveillance.drift.distances import Distributions
from monitoring.surveillance.drift.histograms import (
    BinLayout,
    Column,
    Histograms,
    LevelBins,
    NumericBins,
)
from monitoring.surveillance.drift.multivariate import Moments, Whitener, compute_overall_distances
from monitoring.surveillance.drift.periods import MIN_HOSPITAL_REFERENCE_CASES, get_window_months

MIN_VALUES = 30  # in each period, for a distance
CHUNK_SIZE = 5000  # cases aggregated at once, which bounds memory and suits the CPU cache


def _predict_with_live_version(cohort: Cohort, model: DeployedModel, rows: slice) -> FloatArray:
    """Return the live version's predictions, so that a promotion is not mistaken for drift."""
    risk = model.risk[rows].copy()
    if (is_other_version := model.scored_by[rows] != model.version).any():
        risk[is_other_version] = model.predictor.predict(cohort.cases.iloc[rows][is_other_version])
    return risk


@dataclass(frozen=True)
class _Aggregate:
    """Sums by hospital. The last row is the country."""

    histograms: Histograms
    moments: Moments

    def __add__(self, other: _Aggregate) -> _Aggregate:
        return _Aggregate(
            Histograms(*map(np.add, self.histograms, other.histograms, strict=True)),
            Moments(*map(np.add, self.moments, other.moments, strict=True)),
        )

    def select_rows(self, rows: IntArray) -> _Aggregate:
        return _Aggregate(
            Histograms(*(sums[rows] for sums in self.histograms)),
            Moments(*(sums[rows] for sums in self.moments)),
        )


class DriftTracker:
    """Reusing an instance for successive cohorts is faster, with equal results."""

    def __init__(self) -> None:
        self._baseline_key: Hashable = None
        self._baseline: _Baseline
        self._monthly_aggregates: dict[tuple[Month, Hashable], _Aggregate] = {}

    def measure_drift(self, cohort: Cohort, reference: pd.DataFrame) -> DriftResult | None:
        """Compare the window with the `reference` cases. Return None if either is empty."""
        months = get_window_months(cohort)
        if reference.empty or not months:
            return None
        baseline_key = (
            len(reference),
            int(reference[REVISION].to_numpy().sum()),
            tuple(cohort.hospitals),
            tuple((name, model.version, model.benchmark) for name, model in cohort.models.items()),
        )
        if baseline_key != self._baseline_key:
            layout, columns = _build_layout(cohort, reference)
            if not layout.names:
                return None
            self._baseline = _Baseline(cohort, reference, layout, columns)
            self._baseline_key, self._monthly_aggregates = baseline_key, {}
        keys = [(month, cohort.get_month_fingerprint(month)) for month in months]
        self._monthly_aggregates = {
            key: self._monthly_aggregates.get(key) or self._baseline.aggregate_month(cohort, key[0])
            for key in keys
            if key[1][0]
        }
        window = reduce(_Aggregate.__add__, self._monthly_aggregates.values())
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._baseline.compare_window(window, months)


def _get_columns(cases: pd.DataFrame, names: Iterable[str]) -> dict[str, Column]:
    return {name: cases[name].values for name in names}


def _build_layout(cohort: Cohort, reference: pd.DataFrame) -> tuple[BinLayout, dict[str, Column]]:
    """Return the bins, and the `reference` columns with each model's predictions."""
    fields = {
        name: field
        for name, field in get_comparable_fields(cohort.dictionary).items()
        if name in reference
    }
    columns = _get_columns(reference, fields) | {
        get_prediction_variable(name): np.asarray(model.predictor.predict(reference), float)
        for name, model in cohort.models.items()
    }
    numeric, categorical = {}, {}
    for name, column in columns.items():
        field = fields.get(name)
        if field is None or field.type not in ("boolean", "category"):
            numeric[name] = NumericBins.from_reference(column)
        # A category with many levels may identify people.
        elif field.multiple or reference[name].nunique() <= MAX_CATEGORY_LEVELS:
            categorical[name] = LevelBins.from_reference(column)
    return BinLayout(numeric, categorical), columns


class _Baseline:
    """The reference period's aggregate, with the bins and the transform that it fixes."""

    def __init__(
        self,
        cohort: Cohort,
        reference: pd.DataFrame,
        layout: BinLayout,
        columns: Mapping[str, Column],
    ) -> None:
        self.layout, self.hospitals = layout, cohort.hospitals
        self.last_date = reference[DATE].to_numpy()[-1]
        primary_model = get_primary_model(cohort)
        self.risk_variable = get_prediction_variable(primary_model.name) if primary_model else None
        self.is_prediction = np.isin(layout.names, [*map(get_prediction_variable, cohort.models)])
        inputs = get_model_input_fields(cohort.dictionary, primary_model) if primary_model else ()
        self.has_effect = self.is_prediction | np.isin(layout.names, list(inputs))

        # A hospital that has left the cohort gets index -1, and counts only for the country.
        hospital_index = pd.Categorical(reference[HOSPITAL]).set_categories(self.hospitals).codes
        bins, offsets = layout.assign_bins(columns, len(reference))
        self.whitener = Whitener(layout, bins, ~self.is_prediction)
        aggregate = self._aggregate_cases(
            bins,
            offsets,
            self._get_risk(columns, len(reference)),
            hospital_index.astype(np.int64) % (len(self.hospitals) + 1),
            np.ones(len(reference), bool),
        )
        case_counts = Distributions(layout, aggregate.histograms).case_counts[:, 0]
        self.is_national = case_counts < MIN_HOSPITAL_REFERENCE_CASES
        self.is_national[-1] = True
        aggregate = aggregate.select_rows(
            np.where(self.is_national, -1, np.arange(len(case_counts)))
        )
        self.distributions = Distributions(layout, aggregate.histograms)
        self.moments = aggregate.moments

    def aggregate_month(self, cohort: Cohort, month: Month) -> _Aggregate:
        rows = cohort.get_row_slice(month, month)
        predictions = {
            get_prediction_variable(name): _predict_with_live_version(cohort, model, rows)
            for name, model in cohort.models.items()
        }
        fields = [name for name in self.layout.names if name not in predictions]
        columns = {
            name: column[rows] for name, column in _get_columns(cohort.cases, fields).items()
        }
        columns |= predictions
        case_count = rows.stop - rows.start
        return self._aggregate_cases(
            *self.layout.assign_bins(columns, case_count),
            self._get_risk(columns, case_count),
            cohort.hospital_index[rows],
            cohort.day[rows] <= self.last_date,
        )

    def compare_window(self, window: _Aggregate, months: range) -> DriftResult:
        reference, current = self.distributions, Distributions(self.layout, window.histograms)
        notes = _get_notes(reference, current)
        is_measured = notes == DriftNote.NONE
        effects = distances.estimate_risk_effects(reference, current)
        indices = np.flatnonzero(self.is_prediction)
        first_edges = [self.layout.numeric[self.layout.names[index]].edges[0] for index in indices]
        effects[:, indices] = (current.means[:, indices] + first_edges) / (
            reference.means[:, indices] + first_edges
        ) - 1
        overall = compute_overall_distances(
            self.moments, reference.case_counts, window.moments, current.case_counts
        )
        has_overall = np.minimum(reference.case_counts, current.case_counts)[:, 0] >= MIN_VALUES
        has_overall &= window.moments.sums.shape[1] > 1
        rows = np.flatnonzero(current.case_counts)

        def mask_rows(arrays: Sequence[FloatArray], mask: np.ndarray) -> list[FloatArray]:
            return [np.where(mask & np.isfinite(array), array, np.nan)[rows] for array in arrays]

        return DriftResult(
            months=months,
            hospitals=np.array([*self.hospitals, ""], object)[rows].tolist(),
            variables=self.layout.names,
            methods=distances.get_method_labels(self.layout),
            case_counts=current.case_counts[rows, 0].astype(np.int64),
            has_national_reference=self.is_national[rows],
            overall=Distances(*mask_rows(overall, has_overall)),
            value_counts=current.value_counts[rows].astype(np.int64),
            distances=Distances(
                *mask_rows(distances.compute_distances(reference, current), is_measured)
            ),
            effects=mask_rows([effects], is_measured & self.has_effect)[0],
            notes=notes[rows],
        )

    def _get_risk(self, columns: Mapping[str, Column], case_count: int) -> FloatArray:
        """Return the primary model's predictions, with their mean for a case that has none."""
        risk = columns[self.risk_variable] if self.risk_variable else np.zeros(case_count)
        is_scored = np.isfinite(risk)
        return np.where(is_scored, risk, risk[is_scored].mean() if is_scored.any() else 0)

    def _aggregate_cases(
        self,
        bins: IntArray,
        offsets: FloatArray,
        risk: FloatArray,
        hospital_index: IntArray,
        is_reference: np.ndarray,
    ) -> _Aggregate:
        row_count = len(self.hospitals) + 1

        def aggregate_chunk(rows: IntArray) -> _Aggregate:
            chunk_bins, hospitals = bins.take(rows, axis=1), hospital_index[rows]
            return _Aggregate(
                self.layout.build_histograms(
                    chunk_bins, offsets.take(rows, axis=1), risk[rows], hospitals, row_count
                ),
                self.whitener.compute_moments(chunk_bins, is_reference[rows], hospitals, row_count),
            )

        order = np.argsort(hospital_index.astype(np.int32), kind="stable")
        chunks = np.split(order, range(CHUNK_SIZE, len(order), CHUNK_SIZE))
        aggregate = reduce(_Aggregate.__add__, map(aggregate_chunk, chunks))
        for sums in (*aggregate.histograms, *aggregate.moments):
            sums[-1] = sums.sum(axis=0)
        return aggregate


def _get_notes(reference: Distributions, current: Distributions) -> IntArray:
    """Return the `DriftNote` of each hospital and variable."""
    has_reference, has_current = (
        period.value_counts >= MIN_VALUES for period in (reference, current)
    )
    # An empty column is notable only if the other period's share would have given enough values.
    reference_shares = reference.value_counts / reference.case_counts
    current_shares = current.value_counts / current.case_counts
    return np.select(
        [
            has_reference & has_current,
            (reference_shares == 0) & (current_shares * reference.case_counts >= MIN_VALUES),
            (current_shares == 0) & (reference_shares * current.case_counts >= MIN_VALUES),
        ],
        [DriftNote.NONE, DriftNote.NEW, DriftNote.NO_LONGER_COLLECTED],
        DriftNote.TOO_FEW_VALUES,
    )
