"""Sampling of correlated clinical variables with specified marginal frequencies."""

from collections.abc import Sequence

import numpy as np

ScalarOrArray = np.ndarray | float

# Cut points are estimated from at most about this many rows.
_MAX_QUANTILE_SAMPLE_SIZE = 40_000


class VariableSampler:
    """Samples one value for each of `row_count` patients.

    `latent_shift` moves a patient's latent normal score towards True, or a higher grade, in
    standard deviations.
    """

    def __init__(self, rng: np.random.Generator, row_count: int) -> None:
        self.rng = rng
        self.row_count = row_count

    def sample_normal(self, mean: ScalarOrArray = 0.0, sd: ScalarOrArray = 1.0) -> np.ndarray:
        return mean + sd * self.rng.standard_normal(self.row_count, np.float32)

    def sample_bernoulli(self, probability: ScalarOrArray) -> np.ndarray:
        return self.rng.random(self.row_count, np.float32) < probability

    def sample_ordinal(
        self,
        shares: Sequence[float],
        latent_shift: ScalarOrArray = 0.0,
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return grades 1, 2... for `shares` of the rows in `mask`, and 0 for all others."""
        latent_scores = self.sample_normal(latent_shift)
        if mask is not None:
            latent_scores = latent_scores[mask]
        masked_grades = np.zeros(len(latent_scores), np.int8)
        if len(latent_scores):
            tail_shares = np.cumsum(shares[::-1]).clip(max=1)
            sample = latent_scores[:: 1 + len(latent_scores) // _MAX_QUANTILE_SAMPLE_SIZE]
            for cut_point in np.quantile(sample, 1 - tail_shares[tail_shares > 0]):
                masked_grades += latent_scores >= cut_point
        if mask is None:
            return masked_grades
        grades = np.zeros(self.row_count, np.int8)
        grades[mask] = masked_grades
        return grades

    def sample_binary(
        self, share: float, latent_shift: ScalarOrArray = 0.0, mask: np.ndarray | None = None
    ) -> np.ndarray:
        return self.sample_ordinal([share], latent_shift, mask).astype(bool)

    def add_missing_values(self, values: np.ndarray, share: float) -> np.ndarray:
        """Return `values` as floats, with a random `share` of them set to NaN."""
        return np.where(self.sample_bernoulli(share), np.nan, values.astype(float))


def get_zero_offset(sd: float) -> np.ndarray:
    """Return a zero hospital offset, for one hospital or for identical hospitals."""
    return np.zeros(1, np.float32)


def create_rng(seed: int, *stream_ids: int) -> np.random.Generator:
    """Return an independent generator for `seed` and `stream_ids`.

    Separate streams ensure that injecting a fault changes no other random draw.
    """
    return np.random.default_rng([seed, *stream_ids])
