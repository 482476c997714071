"""Tree traversal in numba. It checks no index, and is imported lazily: numba loads slowly."""

import numpy as np

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.metrics.kernels import compile_kernel


@compile_kernel
def sum_leaf_values(nodes: np.ndarray, roots: IntArray, matrix: FloatArray) -> FloatArray:
    """Return, for each row of `matrix`, the sum of its leaf values in the trees at `roots`."""
    totals = np.zeros(len(matrix))
    for root in roots:
        for row in range(len(matrix)):
            node = nodes[root]
            while node["left"] >= 0:
                value = matrix[row, node["feature"]]
                is_left = node["missing_left"] if np.isnan(value) else value <= node["threshold"]
                node = nodes[root + (node["left"] if is_left else node["right"])]
            totals[row] += node["value"]
    return totals
