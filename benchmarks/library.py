"""Array updates against a River loop that does the same work: score each value, then learn it.

python -m benchmarks.library
"""

import math
import time
from collections import defaultdict

import numpy as np
from river import proba

from streambayes import Belief

EVENTS, KEYS = 1_000_000, 1000


def river_bernoulli(values, keys):
    beliefs, evidence = defaultdict(lambda: proba.Beta(1, 1)), defaultdict(float)
    for value, key in zip(values, keys, strict=True):
        belief = beliefs[key]
        chance = (belief.alpha if value else belief.beta) / (belief.alpha + belief.beta)
        evidence[key] += math.log(chance)
        belief.update(value)


def river_normal(values, keys):
    beliefs, evidence = defaultdict(proba.Gaussian), defaultdict(float)
    for value, key in zip(values, keys, strict=True):
        belief = beliefs[key]
        if density := belief(value):
            evidence[key] += math.log(density)
        belief.update(value)


def nanoseconds(run, *arguments, events=EVENTS):
    def once():
        began = time.perf_counter()
        run(*arguments)
        return time.perf_counter() - began

    return min(once() for _ in range(3)) / events * 1e9


def update_many(model, values, keys):
    Belief(model).update_many(values, keys)


def update_each(model, values):
    update = Belief(model).update
    for value in values:
        update(value)


def main():
    rng = np.random.default_rng(0)
    numbers = rng.integers(KEYS, size=EVENTS)
    names = [f"sensor{number}" for number in range(KEYS)]
    keyings = {
        "one key": "",
        "integer keys": numbers,
        "text keys": np.array(names)[numbers],
        "keys in a list": [names[n] for n in numbers],
    }
    cases = {
        "bernoulli": (river_bernoulli, rng.random(EVENTS) < 0.3),
        "normal": (river_normal, rng.normal(20, 2, EVENTS)),
    }
    for model, (river, values) in cases.items():
        for keying, keys in keyings.items():
            listed = [keys] * EVENTS if isinstance(keys, str) else np.asarray(keys, object).tolist()
            theirs = nanoseconds(river, values.tolist(), listed)
            ours = nanoseconds(update_many, model, values, keys)
            print(
                f"{model:10}{keying:16}{theirs:4.0f} ns against {ours:3.0f}: {theirs / ours:.1f}x"
            )
        single = nanoseconds(update_each, model, values[:100_000].tolist(), events=100_000)
        print(f"{model:10}{'one value':16}{single / 1000:.1f} µs a call")


if __name__ == "__main__":
    main()
