"""The integrated calibration index (ICI): mean |risk - lowess of the outcomes|.

Uses Cleveland's smoother with R's constants and no robustness steps, so that results equal rms's
Eavg.

Between its cut-offs the tricube weight is a polynomial in the risk, and so is every term of a local
fit. A block of cases can therefore be replaced, exactly, by a few weighted Chebyshev nodes.
"""

import numpy as np

from monitoring.metrics.kernels import compile_kernel

SPAN = 2 / 3
KNOT_SPACING = 0.01  # of the risks' range; the curve is a straight line between knots
FULL_WEIGHT_DISTANCE, MAX_DISTANCE = 0.001, 0.999  # the cut-offs, as shares of a window's radius

BLOCK_SIZE = 512
# The highest powers of the risk: weight (9) times squared distance, and the same with the weight
# squared.
FIT_DEGREE, VARIANCE_DEGREE = 11, 20

# The rows of a point table, whose columns are cases or nodes.
RISK, CASES, EVENTS, SQUARED_ERRORS = range(4)


def compute_ici(
    outcome: np.ndarray,
    risk: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    with_standard_errors: bool,
) -> np.ndarray:
    """Return [sample, (ICI, mean standard error of the smoothed curve or NaN)].

    There is one sample for each group and each row of `counts`.
    """
    node_count = 1 + (VARIANCE_DEGREE if with_standard_errors else FIT_DEGREE)
    degrees = np.arange(node_count)
    basis = np.cos(np.outer(degrees, np.pi * (degrees + 0.5) / node_count))
    results = _compute_samples(outcome, risk, starts, counts, basis)
    if not with_standard_errors:
        results[:, 1] = np.nan
    return results


@compile_kernel
def _compute_samples(
    outcome: np.ndarray, risk: np.ndarray, starts: np.ndarray, counts: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    results = np.empty(((len(starts) - 1) * len(counts), 2))
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        cases = np.empty((4, end - start))
        for row in range(len(counts)):
            _fill_cases(outcome[start:end], risk[start:end], counts[row][start:end], cases)
            sample = group * len(counts) + row
            results[sample, 0], results[sample, 1] = _compute_sample_ici(cases, basis)
    return results


@compile_kernel
def _fill_cases(y: np.ndarray, p: np.ndarray, counts: np.ndarray, cases: np.ndarray) -> None:
    """Fill the point table `cases`, repeating each case `counts` times. They sum to `len(p)`."""
    risks, case_counts = cases[RISK], cases[CASES]
    events, squared_errors = cases[EVENTS], cases[SQUARED_ERRORS]
    case_indices, offset = np.zeros(len(p) + 1, np.uint32), np.uint64(0)
    for i in range(len(p)):  # a loop over each count would be slowed by branch mispredictions
        case_indices[offset] = i
        offset += counts[i]
    index = np.uint32(0)
    for i in range(len(p)):
        index = max(index, case_indices[i])
        risks[i], events[i] = p[index], y[index]
    for i in range(len(p)):
        case_counts[i], squared_errors[i] = 1, (events[i] - risks[i]) ** 2


@compile_kernel
def _compute_nodes(cases: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return a point table with nodes that have the same moments as each whole block of `cases`.

    `basis` is [degree, node], the value of each Chebyshev polynomial at each node.
    """
    node_count = len(basis)
    block_count = cases.shape[1] // BLOCK_SIZE
    nodes = np.zeros((4, block_count * node_count))
    x, polynomial, previous = np.empty(BLOCK_SIZE), np.empty(BLOCK_SIZE), np.empty(BLOCK_SIZE)
    for block in range(block_count):
        start, end = block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE
        p, events = cases[RISK][start:end], cases[EVENTS][start:end]
        squared_errors = cases[SQUARED_ERRORS][start:end]
        half_width = (p[-1] - p[0]) / 2
        scale = 1 / half_width if half_width > 1e-300 else 0.0
        for i in range(len(p)):
            previous[i] = x[i] = (p[i] - p[0]) * scale - 1
            polynomial[i] = 1
        for degree in range(node_count):
            case_moment = event_moment = error_moment = 0.0
            for i in range(len(p)):
                case_moment += polynomial[i]
                event_moment += polynomial[i] * events[i]
                error_moment += polynomial[i] * squared_errors[i]
                previous[i] = 2 * x[i] * polynomial[i] - previous[i]
            polynomial, previous = previous, polynomial
            for node in range(node_count):
                column = block * node_count + node
                weight = basis[degree, node] * (2 if degree else 1) / node_count
                nodes[RISK, column] = p[0] + half_width * (1 + basis[1, node])
                nodes[CASES, column] += weight * case_moment
                nodes[EVENTS, column] += weight * event_moment
                nodes[SQUARED_ERRORS, column] += weight * error_moment
    return nodes


@compile_kernel
def _compute_sample_ici(cases: np.ndarray, basis: np.ndarray) -> tuple[float, float]:
    p = cases[RISK]
    n = len(p)
    if n < 2:
        return np.nan, np.nan
    nodes, sums = _compute_nodes(cases, basis), np.empty(8)
    window_size, risk_range = max(2, int(SPAN * n + 1e-7)), p[-1] - p[0]
    left = knot = processed_count = 0
    absolute_error_sum = standard_error_sum = previous_fitted = 0.0
    while processed_count < n:
        knot_risk = p[knot]
        while left + window_size < n and knot_risk - p[left] > p[left + window_size] - knot_risk:
            left += 1
        while knot + 1 < n and p[knot + 1] == knot_risk:
            knot += 1
        right = max(left + window_size, knot + 1)
        _fill_window_sums(cases, nodes, left, right, knot_risk, sums)
        fitted, standard_error = _fit_local_line(sums, risk_range)
        gradient = (
            (fitted - previous_fitted) / (knot_risk - p[processed_count - 1])
            if processed_count
            else 0.0
        )
        segment_risks = p[processed_count : knot + 1]
        for i in range(len(segment_risks)):
            absolute_error_sum += abs(
                fitted + gradient * (segment_risks[i] - knot_risk) - segment_risks[i]
            )
        standard_error_sum += standard_error * len(segment_risks)
        previous_fitted, processed_count = fitted, knot + 1
        knot += 1
        while knot + 1 < n and p[knot + 1] <= knot_risk + KNOT_SPACING * risk_range:
            knot += 1
    return absolute_error_sum / n, standard_error_sum / n


@compile_kernel
def _fill_window_sums(
    cases: np.ndarray, nodes: np.ndarray, left: int, right: int, knot_risk: float, sums: np.ndarray
) -> None:
    """Fill `sums` for the cases from `left` to `right`, using `nodes` for whole blocks."""
    p = cases[RISK]
    radius = max(knot_risk - p[left], p[right - 1] - knot_risk)
    scale = 1 / radius if radius > 1e-300 else 0.0
    node_count = nodes.shape[1] // max(len(p) // BLOCK_SIZE, 1)
    sums[:] = 0
    next_case, block = left, -(-left // BLOCK_SIZE)
    while block < right // BLOCK_SIZE:
        first_block, piece = block, _get_piece((p[block * BLOCK_SIZE] - knot_risk) * scale)
        while (
            block < right // BLOCK_SIZE
            and _get_piece((p[(block + 1) * BLOCK_SIZE - 1] - knot_risk) * scale) == piece
        ):
            block += 1
        if block == first_block:  # it contains a cut-off
            block += 1
            continue
        _add_sums(cases, next_case, first_block * BLOCK_SIZE, knot_risk, scale, sums)
        _add_sums(nodes, first_block * node_count, block * node_count, knot_risk, scale, sums)
        next_case = block * BLOCK_SIZE
    _add_sums(cases, next_case, right, knot_risk, scale, sums)


@compile_kernel
def _get_piece(signed_distance: float) -> int:
    """Return which polynomial piece of the weight function applies, from -2 to 2."""
    distance = abs(signed_distance)
    piece = int(distance > FULL_WEIGHT_DISTANCE) + int(distance > MAX_DISTANCE)
    return piece if signed_distance > 0 else -piece


@compile_kernel
def _add_sums(
    points: np.ndarray, start: int, end: int, knot_risk: float, scale: float, sums: np.ndarray
) -> None:
    """Add the tricube-weighted sums of the columns of `points` from `start` to `end`."""
    p, case_counts = points[RISK][start:end], points[CASES][start:end]
    events, squared_errors = points[EVENTS][start:end], points[SQUARED_ERRORS][start:end]
    sw = swd = swdd = swy = swdy = sv = svd = svdd = 0.0
    for i in range(len(p)):
        d = p[i] - knot_risk
        distance = abs(d) * scale
        cube = 1 - distance * distance * distance
        tricube = 1.0 if distance <= FULL_WEIGHT_DISTANCE else cube * cube * cube
        tricube = tricube if distance <= MAX_DISTANCE else 0.0
        w, wy = tricube * case_counts[i], tricube * events[i]
        v = tricube * tricube * squared_errors[i]
        sw, swd, swdd = sw + w, swd + w * d, swdd + w * d * d
        swy, swdy = swy + wy, swdy + wy * d
        sv, svd, svdd = sv + v, svd + v * d, svdd + v * d * d
    for index, value in enumerate((sw, swd, swdd, swy, swdy, sv, svd, svdd)):
        sums[index] += value


@compile_kernel
def _fit_local_line(sums: np.ndarray, risk_range: float) -> tuple[float, float]:
    """Return the weighted linear fit at the knot, and its standard error."""
    sw, swd, swdd, swy, swdy, sv, svd, svdd = sums
    mean = swd / sw
    variance = swdd / sw - mean * mean
    # Each outcome has weight w * (weight_intercept + weight_slope * d) / sw. The slope is 0 if the
    # risks are nearly equal.
    weight_slope = -mean / variance if variance > (0.001 * risk_range) ** 2 else 0.0
    weight_intercept = 1 - weight_slope * mean
    fitted_variance = (
        weight_intercept * weight_intercept * sv
        + 2 * weight_intercept * weight_slope * svd
        + weight_slope * weight_slope * svdd
    )
    return (weight_intercept * swy + weight_slope * swdy) / sw, np.sqrt(
        max(fitted_variance, 0.0)
    ) / sw
