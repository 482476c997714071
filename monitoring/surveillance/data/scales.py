"""A common interface for the two kinds of series: shares and means."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, xlogy


class SampleTotals(NamedTuple):
    """A total over n cases, in arrays of any shape."""

    total: np.ndarray
    n: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.n, 1)

    def select_index(self, *index: object) -> SampleTotals:
        return SampleTotals(self.total[index], self.n[index])  # type: ignore[index]

    def add_totals(self, other: SampleTotals) -> SampleTotals:
        return SampleTotals(self.total + other.total, self.n + other.n)

    def subtract_totals(self, other: SampleTotals) -> SampleTotals:
        return SampleTotals(self.total - other.total, self.n - other.n)

    def sum_axis(self, axis: int) -> SampleTotals:
        return SampleTotals(*(array.sum(axis).astype(np.float64) for array in self))

    def split_at_each_month(self) -> tuple[SampleTotals, SampleTotals]:
        """Return totals before each month, and from each month onwards. Axis 0 is the month."""
        before = SampleTotals(
            *(np.cumsum(array, axis=0, dtype=np.float64) - array for array in self)
        )
        return before, self.sum_axis(0).subtract_totals(before)


class SeriesScale(Protocol):
    def apply_link(self, sample: SampleTotals) -> np.ndarray:
        """Return the mean on the link scale, where changes are comparable between hospitals."""

    def estimate_shift(self, before: SampleTotals, after: SampleTotals) -> np.ndarray:
        """Return the difference on the link scale, shrunk towards zero."""

    def invert_link(self, link_value: np.ndarray) -> np.ndarray:
        """Return the mean for `link_value`. This is the inverse of `apply_link`."""

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance of one case."""

    def compute_z(self, before: SampleTotals, after: SampleTotals) -> np.ndarray:
        """Return the square root of the likelihood-ratio statistic for a difference."""

    def compute_log_likelihood(self, sample: SampleTotals, link_value: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of `link_value`, up to a constant."""


class BinomialScale:
    """Binomial counts, compared as log-odds."""

    def apply_link(self, sample: SampleTotals) -> np.ndarray:
        return np.log((sample.total + 0.5) / (sample.n - sample.total + 0.5))

    def estimate_shift(self, before: SampleTotals, after: SampleTotals) -> np.ndarray:
        # Add the same share to both, or two zero counts would differ only because of their `n`.
        prior = 0.5 / np.maximum(np.minimum(before.n, after.n), 1)
        log_odds_before, log_odds_after = (
            np.log((sample.mean + prior) / (1 - sample.mean + prior)) for sample in (before, after)
        )
        return log_odds_after - log_odds_before

    def invert_link(self, link_value: np.ndarray) -> np.ndarray:
        return expit(link_value)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def compute_z(self, before: SampleTotals, after: SampleTotals) -> np.ndarray:
        def compute_max_log_likelihood(sample: SampleTotals) -> np.ndarray:
            return xlogy(sample.total, sample.mean) + xlogy(
                sample.n - sample.total, 1 - sample.mean
            )

        return np.sqrt(
            2
            * np.maximum(
                compute_max_log_likelihood(before)
                + compute_max_log_likelihood(after)
                - compute_max_log_likelihood(before.add_totals(after)),
                0,
            )
        )

    def compute_log_likelihood(self, sample: SampleTotals, link_value: np.ndarray) -> np.ndarray:
        return sample.total * link_value - sample.n * np.logaddexp(0, link_value)


class GaussianScale:
    """Sums of values in units of their standard deviation."""

    def apply_link(self, sample: SampleTotals) -> np.ndarray:
        return sample.mean

    def estimate_shift(self, before: SampleTotals, after: SampleTotals) -> np.ndarray:
        return after.mean - before.mean

    def invert_link(self, link_value: np.ndarray) -> np.ndarray:
        return link_value

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def compute_z(self, before: SampleTotals, after: SampleTotals) -> np.ndarray:
        weight = before.n * after.n / np.maximum(before.n + after.n, 1)
        return np.abs(after.mean - before.mean) * np.sqrt(weight)

    def compute_log_likelihood(self, sample: SampleTotals, link_value: np.ndarray) -> np.ndarray:
        return sample.total * link_value - sample.n * link_value**2 / 2


BINOMIAL_SCALE, GAUSSIAN_SCALE = BinomialScale(), GaussianScale()
