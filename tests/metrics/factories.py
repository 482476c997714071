import numpy as np

from monitoring.metrics import expit


def make_calibrated_sample(n, seed=0, mean_log_odds=-2.5):
    """Return (outcomes, risks), with outcomes sampled from the risks: perfect calibration."""
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(mean_log_odds, 1.35, n))
    return (rng.random(n) < risk).astype(int), risk
