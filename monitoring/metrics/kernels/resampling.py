"""Bootstrap resamples, held as the number of times that each case was drawn."""

from collections.abc import Iterator

import numpy as np

from monitoring.metrics.kernels import compile_kernel

BLOCK_BYTES = 2**21  # small enough to stay in the processor's cache


def generate_resample_counts(order: np.ndarray, bootstrap: int, seed: int) -> Iterator[np.ndarray]:
    """Yield blocks of counts with shape [resample, case], with cases arranged by `order`.

    The sampled cases do not depend on `order`, so models that rank them differently stay paired.
    """
    order = order.astype(np.uint32)
    states = np.random.SeedSequence(seed).generate_state(bootstrap, np.uint64)
    block_size = max(4, BLOCK_BYTES // len(order))
    for block_start in range(0, bootstrap, block_size):
        block_states = states[block_start : block_start + block_size]
        counts = np.empty((len(block_states), len(order)), np.uint8)
        _fill_counts(block_states, order, counts)
        yield counts


@compile_kernel
def _fill_counts(states: np.ndarray, order: np.ndarray, counts: np.ndarray) -> None:
    """Fill `counts` using SplitMix64, with two draws per step.

    NumPy's generators would cost more than computing all the metrics.
    """
    n, half_bits = np.uint64(len(order)), np.uint64(32)
    sampled_indices = np.empty(len(order) + 1, np.uint32)
    case_counts = np.empty(len(order), np.uint8)
    for row in range(len(states)):
        state = states[row]
        for step in range(len(sampled_indices) // 2):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            sampled_indices[2 * step] = ((bits >> half_bits) * n) >> half_bits
            sampled_indices[2 * step + 1] = ((bits & np.uint64(0xFFFFFFFF)) * n) >> half_bits
        # Counting before reordering keeps the random writes within a small array.
        case_counts[:] = 0
        for i in range(len(order)):
            case_counts[sampled_indices[i]] += 1
        row_counts = counts[row]
        for i in range(len(order)):
            row_counts[i] = case_counts[order[i]]
