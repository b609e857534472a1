"""Logs as tests: assertions about records."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from streambayes.config import Config, load_config
from streambayes.engine.records import Record
from streambayes.logs import LogOptions, stop_at
from streambayes.replay.compare import Comparison
from streambayes.replay.run import Replay
from streambayes.replay.saved import read_records

Logs = str | Path | Sequence[str | Path]


def replay(
    config: str | Path | Config,
    logs: Logs,
    *,
    final: bool = False,
    strict: bool = False,
    options: LogOptions | None = None,
) -> list[Record]:
    """The records that `streambayes replay` writes."""
    return list(_records(config, logs, final, strict, options))


def assert_replay(
    config: str | Path | Config,
    logs: Logs,
    expected: str | Path | Iterable[Record],
    *,
    final: bool = False,
    strict: bool = False,
    options: LogOptions | None = None,
    tolerance: float = 1e-9,
    abs_tolerance: float = 0.0,
) -> None:
    """`streambayes replay --expect` as an assertion. `expected` is a file, or the records."""
    __tracebackhide__ = True
    saved = read_records(Path(expected)) if isinstance(expected, str | Path) else expected
    comparison = Comparison(saved, tolerance, abs_tolerance, partial=True)
    _assert_agree(comparison, _records(config, logs, final, strict, options))


def assert_same_records(
    actual: Iterable[Record], expected: Iterable[Record], tolerance: float = 1e-9
) -> None:
    """Raise AssertionError if any field differs by more than a relative tolerance."""
    __tracebackhide__ = True
    _assert_agree(Comparison(expected, tolerance), actual)


def _assert_agree(comparison: Comparison, records: Iterable[Record]) -> None:
    __tracebackhide__ = True
    comparison.add(records)
    if report := comparison.finish():
        raise AssertionError(report)


def _records(
    config: str | Path | Config, logs: Logs, final: bool, strict: bool, options: LogOptions | None
) -> Iterator[Record]:
    settings = config if isinstance(config, Config) else load_config(config)
    on_problem = stop_at if strict else print  # pytest shows what a failing test printed
    run = Replay(settings, settings.engine(), options or LogOptions(), on_problem)
    for lines in run.records([logs] if isinstance(logs, str | Path) else logs, final):
        yield from map(msgspec.json.decode, lines)
