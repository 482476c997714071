"""Single-pass aggregation of sorted cases into CEM components, by group or resample."""

import numpy as np

from monitoring.metrics.kernels import compile_kernel

THRESHOLDS = np.arange(1, 100) / 100
BAND_COUNT = len(THRESHOLDS) + 1  # a case in band k reaches the first k thresholds
BIN_COUNT = 10
BANDS_PER_BIN = BAND_COUNT // BIN_COUNT

AGGREGATE_DTYPE = np.dtype(
    [
        *((name, float) for name in ("auc", "auprc", "net_benefit", "z_sum", "z_variance")),
        *((name, float) for name in ("threshold", "flagged", "caught")),
        *((name, float, BIN_COUNT) for name in ("cases", "events", "expected", "squared_error")),
    ]
)


def _build_benefit_table() -> np.ndarray:
    """Return one case's contribution to the mean overall net benefit, by [outcome, band]."""
    is_treated = np.arange(BAND_COUNT)[:, None] > np.arange(len(THRESHOLDS))
    odds = THRESHOLDS / (1 - THRESHOLDS)
    return np.array([np.where(is_treated, -odds, 1), np.where(is_treated, 1, -1 / odds)]).mean(
        axis=2
    )


BENEFIT_TABLE = _build_benefit_table()


def compute_aggregates(
    y: np.ndarray, p: np.ndarray, starts: np.ndarray, counts: np.ndarray, threshold: float
) -> np.ndarray:
    """Return one AGGREGATE_DTYPE record for each group and each row of `counts`.

    A NaN `threshold` selects the threshold that maximises F1.
    """
    results = np.zeros((len(starts) - 1, len(counts)), AGGREGATE_DTYPE)
    _fill_aggregates(y, p, starts, counts, threshold, results)
    return results.ravel()


@compile_kernel
def _fill_aggregates(
    outcome: np.ndarray,
    risk: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    threshold: float,
    results: np.ndarray,
) -> None:
    edges = np.zeros(BAND_COUNT + 1, np.int64)
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        y, p = outcome[start:end], risk[start:end]
        ties = _find_event_ties(y, p)
        for band in range(1, BAND_COUNT):
            edges[band] = _count_below(p, THRESHOLDS[band - 1])
        edges[BAND_COUNT] = len(p)
        # Cumulative counts of the sampled cases and events before each index.
        cases, events = np.zeros(len(p) + 1, np.int32), np.zeros(len(p) + 1, np.int32)
        for row in range(len(counts)):
            w, aggregate = counts[row][start:end], results[group, row]
            case_count = event_count = 0
            for i in range(len(w)):
                case_count += w[i]
                event_count += w[i] * y[i]
                cases[i + 1], events[i + 1] = case_count, event_count
            best_index = _compute_rank_metrics(ties, cases, events, aggregate)
            threshold_index = best_index if np.isnan(threshold) else _count_below(p, threshold)
            aggregate["threshold"] = (
                p[threshold_index]
                if threshold_index < len(p) and np.isnan(threshold)
                else threshold
            )
            aggregate["flagged"], aggregate["caught"] = (
                case_count - cases[threshold_index],
                event_count - events[threshold_index],
            )
            _count_bands(edges, cases, events, aggregate)
            for bin_index in range(BIN_COUNT):
                low, high = edges[bin_index * BANDS_PER_BIN], edges[(bin_index + 1) * BANDS_PER_BIN]
                _sum_errors(y[low:high], p[low:high], w[low:high], bin_index, aggregate)


@compile_kernel
def _count_below(p: np.ndarray, value: float) -> int:
    """Return the number of risks below `value`. np.searchsorted compiles seconds slower."""
    low, high = 0, len(p)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if p[middle] < value else (low, middle)
    return low


@compile_kernel
def _find_event_ties(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return the (start, end) of each run of equal risks that contains an event."""
    ties = np.empty((len(p), 2), np.int64)
    tie_count = end = 0
    for i in range(len(p)):
        if y[i] and i >= end:
            start = end = i
            while start > 0 and p[start - 1] == p[i]:
                start -= 1
            while end < len(p) and p[end] == p[i]:
                end += 1
            ties[tie_count, 0], ties[tie_count, 1] = start, end
            tie_count += 1
    return ties[:tie_count]


@compile_kernel
def _compute_rank_metrics(
    ties: np.ndarray, cases: np.ndarray, events: np.ndarray, aggregate: np.void
) -> int:
    """Store the AUC and AUPRC in `aggregate`; return the index of the best-F1 threshold."""
    n, m = float(cases[-1]), float(events[-1])
    concordant = precision = best_f1 = 0.0
    best_index = len(cases) - 1
    for tie_index in range(len(ties)):
        start, end = ties[tie_index, 0], ties[tie_index, 1]
        tied_event_count = events[end] - events[start]
        true_positives, predicted_positives = m - events[start], n - cases[start]
        concordant += (
            tied_event_count * (cases[start] - events[start] + cases[end] - events[end]) / 2
        )
        precision += tied_event_count * true_positives / max(predicted_positives, 1.0)
        f1 = 2 * true_positives / (m + predicted_positives)
        if f1 > best_f1:
            best_f1, best_index = f1, start
    aggregate["auc"], aggregate["auprc"] = concordant / (m * (n - m)), precision / m
    return best_index


@compile_kernel
def _count_bands(
    edges: np.ndarray, cases: np.ndarray, events: np.ndarray, aggregate: np.void
) -> None:
    benefit = 0.0
    for band in range(BAND_COUNT):
        n = cases[edges[band + 1]] - cases[edges[band]]
        m = events[edges[band + 1]] - events[edges[band]]
        benefit += (n - m) * BENEFIT_TABLE[0, band] + m * BENEFIT_TABLE[1, band]
        aggregate["cases"][band // BANDS_PER_BIN] += n
        aggregate["events"][band // BANDS_PER_BIN] += m
    aggregate["net_benefit"] = benefit / cases[-1]


@compile_kernel
def _sum_errors(
    y: np.ndarray, p: np.ndarray, w: np.ndarray, bin_index: int, aggregate: np.void
) -> None:
    expected = squared_error = z_sum = z_variance = 0.0
    for i in range(len(p)):
        error, z_weight = y[i] - p[i], 1 - 2 * p[i]
        expected += w[i] * p[i]
        squared_error += w[i] * error * error
        z_sum += w[i] * error * z_weight
        z_variance += w[i] * z_weight * z_weight * p[i] * (1 - p[i])
    aggregate["expected"][bin_index], aggregate["squared_error"][bin_index] = (
        expected,
        squared_error,
    )
    aggregate["z_sum"] += z_sum
    aggregate["z_variance"] += z_variance


@compile_kernel
def compute_standard_errors(
    outcome: np.ndarray,
    risk: np.ndarray,
    starts: np.ndarray,
    aggregates: np.ndarray,
    cem_components: np.ndarray,
) -> np.ndarray:
    """Return [group, (auc, brier, net benefit, log cem)] SEs, from influence functions.

    `cem_components` is [group, (auc, f1, ece, brier, net benefit)]. The AUC's standard error is
    DeLong's.
    """
    results = np.zeros((len(aggregates), 4))
    for group in range(len(aggregates)):
        y, p = outcome[starts[group] : starts[group + 1]], risk[starts[group] : starts[group + 1]]
        aggregate, (auc, f1, ece, brier, benefit) = aggregates[group], cem_components[group]
        n, m = float(len(p)), 0.0
        for bin_index in range(BIN_COUNT):
            m += aggregate["events"][bin_index]
        event_scale, non_event_scale = n / np.sqrt(m * (m - 1)), n / np.sqrt((n - m) * (n - m - 1))
        f1_weight = n / (m + aggregate["flagged"]) / f1
        weights = (1 / auc, f1_weight, -1 / (1 - ece), -1 / (1 - brier), 1 / benefit)
        end = band = events = tied_events = 0
        share_below = share_above = 0.0
        for i in range(len(p)):
            if i == end:
                events, tied_events = events + tied_events, 0
                while end < len(p) and p[end] == p[i]:
                    tied_events += y[end]
                    end += 1
                share_below = (i - events + (end - i - tied_events) / 2) / (n - m)
                share_above = 1 - (events + tied_events / 2) / m
                while band < BAND_COUNT - 1 and p[i] >= THRESHOLDS[band]:
                    band += 1
            bin_index = band // BANDS_PER_BIN
            error = y[i] - p[i]
            is_flagged = int(p[i] >= aggregate["threshold"])
            auc_influence = (
                (share_below - auc) * event_scale if y[i] else (share_above - auc) * non_event_scale
            )
            f1_influence = 2 * y[i] * is_flagged - f1 * (y[i] + is_flagged)
            ece_influence = (
                error
                if aggregate["events"][bin_index] > aggregate["expected"][bin_index]
                else -error
            ) - ece
            brier_influence = error * error - brier
            benefit_influence = BENEFIT_TABLE[y[i], band] - benefit
            cem_influence = (
                weights[0] * auc_influence + weights[1] * f1_influence + weights[2] * ece_influence
            )
            cem_influence = 0.2 * (
                cem_influence + weights[3] * brier_influence + weights[4] * benefit_influence
            )
            results[group, 0] += auc_influence * auc_influence
            results[group, 1] += brier_influence * brier_influence
            results[group, 2] += benefit_influence * benefit_influence
            results[group, 3] += cem_influence * cem_influence
        for column in range(4):
            results[group, column] = np.sqrt(results[group, column]) / n
    return results
