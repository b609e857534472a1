"""Ten million events near 1e9, with a stuck sensor and a year's gap, through each dynamic model.

Run as `python -m benchmarks.dynamic_endurance`. The last record must be finite, and must equal
that of a fresh belief which saw only the recent past, since each of these models forgets.
"""

import sys
from typing import Any

import numpy as np

from streambayes import Belief

BATCHES, BATCH, OFFSET, YEAR = 20, 500_000, 1e9, 365 * 86_400.0
STUCK, AFTER_GAP = (5, 6), 12

_LOW, _HIGH = ({"normal": {"mean": OFFSET + mean, "sd": 1}} for mean in (-1, 1))
_SEASON = {"period": "1d", "harmonics": 2, "var": 1e-4}
_MATRICES = {
    "transition": [[1, 1], [0, 1]],
    "process_cov": [[0.1, 0], [0, 0.01]],
    "observation": [[1, 0]],
    "noise_cov": [[1]],
}
_FEATURES = {"type": "regression", "features": ["a", "b"]}
MODELS: dict[str, dict[str, Any]] = {
    "hmm in time": {"type": "hmm", "dwell": "10m", "states": {"low": _LOW, "high": _HIGH}},
    "kalman level": {"type": "kalman", "noise_var": 1, "level_var": 0.01},
    "kalman with every part": {
        "type": "kalman",
        "step": "1m",
        "noise_var": 1,
        "learn_noise": True,
        "level_var": 0.01,
        "trend": {"var": 1e-6},
        "seasons": [_SEASON],
        "matern": {"sd": 1, "length": "1h", "nu": 2.5},
    },
    "kalman matrices": {"type": "kalman", "step": "1m", "matrices": _MATRICES},
    "regression": _FEATURES,
    "regression with a prior": _FEATURES | {"prior": {"kappa": 0.01, "alpha": 2, "beta": 2}},
}


def worst_difference(model: dict[str, Any]) -> float:
    """Between the two last records, relative to each field's size."""
    rng, now = np.random.default_rng(0), 1.7e9
    seasoned, fresh = (Belief(model, half_life="1000 events") for _ in range(2))
    for batch in range(BATCHES):
        times = now + YEAR * (batch == AFTER_GAP) + 60.0 * rng.integers(3, size=BATCH).cumsum()
        now = times[-1]
        noise = rng.normal(size=(BATCH, 3)) * (batch not in STUCK)
        values = OFFSET + noise @ [[1, 0, 0], [2, 1, 0], [-1, 0, 1]]
        values = values if model["type"] == "regression" else values[:, 0]
        seasoned.update_many(values, times=times)
    fresh.update_many(values, times=times)
    ours, expected = seasoned.record(), fresh.record()
    if None in ours.values() or ours["n"] != BATCHES * BATCH:
        return np.inf
    fields = [f for f in ours if isinstance(ours[f], float) and f != "log_evidence"]
    return max(abs(ours[f] - expected[f]) / (abs(expected[f]) or 1) for f in fields)


def main() -> None:
    differences = []
    for name, model in MODELS.items():
        differences.append(worst_difference(model))
        print(f"{name:26}{differences[-1]:10.1e}", flush=True)
    sys.exit(max(differences) > 1e-9)


if __name__ == "__main__":
    main()
