"""A small Bayesian network whose edges are known."""

import numpy as np
import pandas as pd

from monitoring.simulator.risk import OutcomeDistribution
from monitoring.simulator.sampling import create_rng

# Each variable's frequency, and the log odds ratio of each of its parents.
# For renal failure and death, `elderly` is a confounder and `long_stay` a collider.
# `shock` mediates between `emergency` and death. `left_handed` depends on nothing.
_NODES: dict[str, tuple[float, dict[str, float]]] = {
    "elderly": (0.35, {}),
    "obese": (0.3, {}),
    "smoker": (0.25, {}),
    "emergency": (0.15, {}),
    "left_handed": (0.1, {}),
    "diabetes": (0.25, {"obese": 1.5}),
    "lung_disease": (0.15, {"smoker": 1.8}),
    "renal_failure": (0.15, {"elderly": 1.3, "diabetes": 1.5}),
    "shock": (0.1, {"emergency": 2.4}),
    "death": (0.12, {"elderly": 1.2, "renal_failure": 1.5, "shock": 2.0, "lung_disease": 1.3}),
    "long_stay": (0.25, {"renal_failure": 1.6, "death": 1.4}),
}


def network(
    seed: int = 0, rows: int | None = None, strength: float = 1.0
) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Return binary columns and the (parent, child) edges. `strength=0` gives no edges."""
    rng, zeros = create_rng(seed, 21), np.zeros(rows or 20_000)
    columns: dict[str, np.ndarray] = {}
    for name, (rate, parents) in _NODES.items():
        log_odds = sum((weight * columns[parent] for parent, weight in parents.items()), zeros)
        columns[name] = (
            OutcomeDistribution(strength * log_odds).calibrate_to_rate(rate).sample_outcomes(rng)
        )
    edges = [(parent, name) for name, (_, parents) in _NODES.items() for parent in parents]
    return pd.DataFrame(columns), edges if strength else []
