"""What each input option and log format costs, as a ratio of CPU time to the plain path.

    python -m benchmarks.inputs [--events N] [--only NAME...] [--profile]

Every case replays the same readings into the same keys, one reading to a message.
"""

import argparse
import cProfile
import json
import os
import pstats
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.input_cases import FORMATS, OPTIONS, PLAIN, Case, readings
from streambayes.config import Config
from streambayes.logs import stop_at
from streambayes.replay.run import Replay

TARGET = 2.0
SCALED = ("plain", "csv", "home assistant")


def prepare(case: Case, events: int, log: Path) -> Config:
    case.write(log, readings(events))
    source = {"topic": "s/{sensor}", "value": "v"} | case.source
    belief = {"input": {k: v for k, v in source.items() if v is not None}, "model": case.model}
    return Config.model_validate({"timezone": "UTC", "beliefs": {"b": belief}})


def cpu_seconds(case: Case, config: Config, log: Path, events: int, final: bool) -> float:
    engine = config.engine()
    engine.feeds["b"].fleet.warm_up()
    start = time.process_time()
    for lines in Replay(config, engine, case.options, stop_at).records([log], final):
        b"\n".join(lines)
    seconds = time.process_time() - start
    assert engine.tally()["applied"] >= events - len(engine.feeds["b"].fleet.rows), engine.tally()
    return seconds


def compare(cases: Sequence[Case], events: int, rounds: int, folder: Path) -> None:
    """Each case is timed beside the plain path, so that a busy machine slows both alike."""
    print(f"{'':22}{'--final':>9}{'records':>9}")
    plain = PLAIN, prepare(PLAIN, events, folder / "plain"), folder / "plain"
    rates = [0.0, 0.0]
    for case in cases:
        other = case, prepare(case, events, folder / "other"), folder / "other"
        ratios = []
        for column, final in enumerate((True, False)):
            pairs = [
                [cpu_seconds(*c, events, final) for c in (plain, other)] for _ in range(rounds)
            ]
            base, cost = map(min, zip(*pairs, strict=True))
            rates[column] = max(rates[column], events / base)
            ratios.append(cost / base)
        verdict = "  over the target" * (max(ratios) > TARGET)
        print(f"{case.name:22}{ratios[0]:9.2f}{ratios[1]:9.2f}{verdict}", flush=True)
    print(f"{'plain, events a second':22}{rates[0]:9,.0f}{rates[1]:9,.0f}")


def scale(events: int, folder: Path) -> None:
    print(f"\n{f'{10 * events:,} against {events:,}':28}{'time':>7}   peak MB")
    for name in SCALED:
        runs = []
        for count in (events, 10 * events):
            case_named(name).write(folder / "scaled", readings(count))
            arguments = ["--only", name, "--events", str(count), "--measure", folder / "scaled"]
            command = [sys.executable, "-m", "benchmarks.inputs", *arguments]
            runs.append(json.loads(subprocess.check_output(command)))
        (short, low), (long, high) = runs
        print(f"{name:28}{long / short:6.1f}x   {low:.0f} to {high:.0f}", flush=True)


def measure(case: Case, events: int, log: Path) -> None:
    """Time and peak memory of one replay, which needs a process of its own."""
    config = prepare(case, 1, Path(os.devnull))
    seconds = cpu_seconds(case, config, log, events, final=True)
    # getrusage would include the peak of the parent process.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps([seconds, int(peak) / 1024]))


def profile(case: Case, events: int, folder: Path) -> None:
    arguments = case, prepare(case, events, folder / "log"), folder / "log", events, True
    cpu_seconds(*arguments)
    with cProfile.Profile(time.process_time) as profiler:
        cpu_seconds(*arguments)
    pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(15)


def case_named(name: str) -> Case:
    return next(case for case in (PLAIN, *OPTIONS, *FORMATS) if case.name == name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [case.name for case in (PLAIN, *OPTIONS, *FORMATS)]
    parser.add_argument("--events", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    cases = [case_named(name) for name in given.only or names[1:]]
    with tempfile.TemporaryDirectory() as folder:
        if given.measure:
            measure(cases[0], given.events, given.measure)
        elif given.profile:
            profile(cases[0], given.events, Path(folder))
        else:
            compare(cases, given.events, given.rounds, Path(folder))
            if not given.only:
                scale(given.events, Path(folder))


if __name__ == "__main__":
    main()
