"""CPU time for each event: `hmm`, `kalman` and `regression` against the usual Python libraries.

Run as `python -m benchmarks.dynamic_speed`. Each pair gets the same data and the same model, and
must agree on the answer. Ours is `Belief.update_many` on arrays, checks and evidence included.
A peer's model is built, and its data put in the form it wants, outside the timed part.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from filterpy.kalman import KalmanFilter
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from river.linear_model import BayesianLinearRegression
from statsmodels.tsa.statespace.mlemodel import MLEModel
from threadpoolctl import threadpool_limits

from streambayes import Belief

EVENTS, LOOPED_EVENTS, ROUNDS = 100_000, 3_000, 7
RNG = np.random.default_rng(0)


@dataclass
class Race:
    name: str
    target: int
    model: dict[str, Any]
    values: Any
    field: str
    peer: Callable[[], float]
    """Runs over the first `peer_events` values, and returns what `field` should then be."""
    peer_events: int = EVENTS
    times: Any = None


def hmm_races() -> Iterator[Race]:
    for count, labelled in ((2, True), (3, False), (8, False)):
        moves = 0.9 * np.eye(count) + 0.1 / count
        names = [f"s{i}" for i in range(count)]
        path = np.repeat(RNG.integers(count, size=EVENTS // 10), 10)
        if labelled:
            values = 1 * (RNG.random(EVENTS) < np.array([0.2, 0.9])[path])
            sources = [{"bernoulli": {"p": p}} for p in (0.2, 0.9)]
        else:
            values = RNG.normal(2.0 * path, 1)
            sources = [{"normal": {"mean": 2.0 * i, "sd": 1}} for i in range(count)]
        states = {
            name: source | {"next": dict(zip(names, row.tolist(), strict=True))}
            for name, source, row in zip(names, sources, moves, strict=True)
        }
        for method in ("log", "scaling"):  # the first is hmmlearn's default
            peer = (CategoricalHMM if labelled else GaussianHMM)(count, implementation=method)
            peer.startprob_, peer.transmat_ = np.full(count, 1 / count), moves
            if labelled:
                peer.emissionprob_ = np.array([[0.8, 0.2], [0.1, 0.9]])
            else:
                peer.means_, peer.covars_ = 2.0 * np.arange(count)[:, None], np.ones((count, 1))
            kind = "Bernoulli" if labelled else "Normal"
            yield Race(
                f"hmm, {count} {kind} states / hmmlearn {method}",
                2,
                {"type": "hmm", "states": states},
                values,
                "log_evidence",
                lambda peer=peer, values=values: peer.score(values[:, None]),
            )


def _filters(name: str, model: dict[str, Any], system: list[Any], times: Any) -> Iterator[Race]:
    transition, process, seeing, noise, start = (np.array(part, float) for part in system)
    size, seen = len(transition), len(seeing)
    values = RNG.normal(size=(EVENTS, seen)).cumsum(axis=0) + RNG.normal(size=(EVENTS, seen))
    ours = {"type": "kalman", **model}, values[:, 0] if seen == 1 else values

    batch = MLEModel(values, k_states=size)
    batch["transition"], batch["state_cov"], batch["selection"] = transition, process, np.eye(size)
    batch["design"], batch["obs_cov"] = seeing, noise
    batch.ssm.initialize_known(np.zeros(size), start)
    label = f"kalman, {name} / statsmodels"
    yield Race(label, 10, *ours, "log_evidence", lambda: batch.ssm.filter().llf, times=times)

    def looped() -> float:
        peer = KalmanFilter(size, seen)
        peer.F, peer.Q, peer.H, peer.R, peer.P = transition, process, seeing, noise, start.copy()
        for value in values[:LOOPED_EVENTS]:
            peer.update(value)
            peer.predict()
        return float((seeing @ peer.x)[0, 0])

    field = "pred_mean" if seen == 1 else "pred_mean_0"
    yield Race(f"kalman, {name} / filterpy", 50, *ours, field, looped, LOOPED_EVENTS, times)


def kalman_races() -> Iterator[Race]:
    wide = {"mean": 0, "var": 100}
    level = {"noise_var": 1, "level_var": 1, "prior": wide}
    yield from _filters("level", level, [[[1]], [[1]], [[1]], [[1]], [[100]]], None)

    system = [[[1, 1], [0, 1]], np.diag([1, 0.01]), [[1, 0]], [[1]], 100 * np.eye(2)]
    yield from _filters("trend", level | {"trend": {"var": 0.01, "prior": wide}}, system, None)

    transition = np.eye(7)
    for k in (1, 2, 3):
        cos, sin = math.cos(2 * math.pi * k / 24), math.sin(2 * math.pi * k / 24)
        transition[2 * k - 1 : 2 * k + 1, 2 * k - 1 : 2 * k + 1] = [[cos, sin], [-sin, cos]]
    system = [transition, np.diag([1] + [0] * 6), [[1, 1, 0, 1, 0, 1, 0]], [[1]]]
    daily = level | {"step": "1h", "seasons": [{"period": "1d", "sd": 3}]}
    times = 1.7e9 + 3600.0 * np.arange(EVENTS)
    yield from _filters("daily season", daily, [*system, np.diag([100] + [3] * 6)], times)

    system = [np.eye(4) + np.eye(4, k=2), 0.1 * np.eye(4), np.eye(2, 4), np.eye(2), 100 * np.eye(4)]
    names = ("transition", "process_cov", "observation", "noise_cov")
    matrices = {name: part.tolist() for name, part in zip(names, system, strict=False)}
    matrices["prior"] = {"mean": [0] * 4, "cov": system[-1].tolist()}
    yield from _filters("4 by 2 matrices", {"matrices": matrices}, system, None)


def regression_races() -> Iterator[Race]:
    for count in (3, 10):
        paths = [f"x{i}" for i in range(count)]
        features = RNG.normal(size=(EVENTS, count))
        values = features.sum(axis=1) + RNG.normal(size=EVENTS)
        head = zip(features[:LOOPED_EVENTS].tolist(), values.tolist(), strict=False)
        rows = [(dict(zip(paths, row, strict=True)), value) for row, value in head]

        def looped(rows: list[Any] = rows) -> float:
            peer = BayesianLinearRegression(alpha=1, beta=1)
            for row, value in rows:
                peer.predict_one(row)  # ours, too, predicts each value before it learns from it
                peer.learn_one(row, value)
            return float(peer.predict_one(dict.fromkeys(rows[0][0], 0.0) | {"x0": 1.0}))

        prior = {"kappa": 1, "alpha": 1, "beta": 1}
        model = {"type": "regression", "features": paths, "intercept": False, "prior": prior}
        table = np.column_stack([values, features])
        name = f"regression, {count} features / River"
        yield Race(name, 20, model, table, "mean_0", looped, LOOPED_EVENTS)


def _cpu_seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def run(race: Race) -> tuple[float, float]:
    """The best nanoseconds for an event, ours and the peer's, over rounds that alternate."""
    check, head = Belief(race.model), slice(race.peer_events)
    check.update_many(race.values[head], times=None if race.times is None else race.times[head])
    answers = check.record()[race.field], race.peer()
    if not math.isclose(*answers, rel_tol=1e-6):
        sys.exit(f"{race.name}: the answers differ: {answers}")
    ours = theirs = math.inf
    for key in range(ROUNDS):
        ours = min(ours, _cpu_seconds(lambda k=key: check.update_many(race.values, k, race.times)))
        theirs = min(theirs, _cpu_seconds(race.peer))
    return ours / EVENTS * 1e9, theirs / race.peer_events * 1e9


def main() -> None:
    print(f"{'':46}{'ours, ns':>10}{'peer, ns':>10}{'ratio':>8}{'target':>8}")
    with threadpool_limits(1):  # idle BLAS threads would count against the peers
        for races in (hmm_races, kalman_races, regression_races):
            for race in races():
                if all(word in race.name for word in sys.argv[1:]):
                    ours, theirs = run(race)
                    verdict = "" if theirs / ours >= race.target else "  missed"
                    figures = f"{ours:10.0f}{theirs:10.0f}{theirs / ours:8.1f}{race.target:8}"
                    print(f"{race.name:46}{figures}{verdict}", flush=True)


if __name__ == "__main__":
    main()
