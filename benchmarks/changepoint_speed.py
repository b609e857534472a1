"""CPU time against the `changepoint` package: `python -m benchmarks.changepoint_speed`.

Both run the same Normal-Gamma model over the same 2,000 points. The package keeps every run length.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import changepoint
import numpy as np

from streambayes import Belief

POINTS, REGIMES, RUN_LENGTH, REPEATS = 2000, 8, 250, 5
PRIOR = {"mean": 0, "kappa": 1, "alpha": 0.5, "beta": 0.5}  # the package's default
SAME_MODEL = {
    "type": "changepoint",
    "model": {"type": "normal", "prior": PRIOR},
    "run_length": RUN_LENGTH,
}


def microseconds(prepare: Callable[[], Callable[[], object]]) -> float:
    """The least CPU time for a point, over several runs."""
    best = np.inf
    for _ in range(REPEATS):
        work = prepare()
        start = time.process_time()
        work()
        best = min(best, time.process_time() - start)
    return best / POINTS * 1e6


def main() -> None:
    rng = np.random.default_rng(0)
    values = rng.normal(np.repeat(rng.normal(0, 3, REGIMES), POINTS // REGIMES))

    def feed(step: Callable[[float], object]) -> None:
        for value in values.tolist():
            step(value)

    def peer() -> Callable[[], object]:
        return partial(feed, changepoint.Bocpd(changepoint.NormalGamma(), RUN_LENGTH).step)

    def ours(model: dict[str, Any], method: str) -> Callable[[], object]:
        belief = Belief(model)
        belief.update(0.0, key="warm-up")
        call = getattr(belief, method)
        return partial(feed, call) if method == "update" else partial(call, values)

    theirs = microseconds(peer)
    print(f"{'changepoint package, step':36}{theirs:7.2f} µs")
    for name, model in (("same model", SAME_MODEL), ("no model", {"type": "changepoint"})):
        for method in ("update_many", "update", "trace"):
            own = microseconds(partial(ours, model, method))
            print(f"{f'{name}, {method}':36}{own:7.2f} µs {theirs / own:6.1f}x")


if __name__ == "__main__":
    main()
