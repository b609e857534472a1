"""Merging and sorting by time, in bounded memory."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import IO

import msgspec
import numpy as np

from streambayes.errors import LogError
from streambayes.logs.problems import Batches
from streambayes.logs.stamps import Times
from streambayes.message import Message

FAN_IN = 32
"""The most logs, or sorted runs, that are open at once."""
RUN_BYTES = 1 << 25
"""About how much memory a sort fills before it moves a run to disk."""
_SPILL_BYTES = 1 << 19
_OBJECT_BYTES = 64

_arrival_of = attrgetter("arrival")
_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(list[Message])


def merge_logs(logs: Sequence[Batches]) -> Batches:
    """Interleave logs by time. Each keeps its own order, and in a tie the earlier log leads."""
    if len(logs) <= FAN_IN:
        yield from _merge(logs)
        return
    with _open_spill() as spill:
        groups = (logs[start : start + FAN_IN] for start in range(0, len(logs), FAN_IN))
        yield from merge_logs([spill.keep(_merge(group)) for group in groups])


def sort_log(batches: Batches) -> Batches:
    """A stable sort by time. A bad line comes after all the lines above it."""
    with _open_spill() as spill:
        runs: list[Batches] = []
        run: list[Message] = []
        size, latest = 0, -np.inf
        for batch in filter(None, batches):
            times = _arrivals(batch)
            reached = _running_latest(times, latest)
            latest = reached[-1]
            for index in np.flatnonzero(np.isnan(times)).tolist():
                if not batch[index].topic:
                    batch[index].arrival = float(reached[index])
            run += batch
            size += _memory_of(batch)
            if size > RUN_BYTES:
                runs.append(spill.keep([_sorted(run, _arrivals(run))]))
                run, size = [], 0
        yield from merge_logs([*runs, iter([_sorted(run, _arrivals(run))])])


class _Cursor:
    """The part of a log's current batch that is not merged yet."""

    def __init__(self, batches: Batches) -> None:
        self.batches = filter(None, batches)
        self.messages: list[Message] = []
        self.keys: Times = np.empty(0)
        self.latest = -np.inf
        self._taken = 0

    def fill(self) -> bool:
        if not len(self.keys):
            self.messages, self._taken = next(self.batches, []), 0
            if not self.messages:
                return False
            self.keys = _running_latest(_arrivals(self.messages), self.latest)
            self.latest = self.keys[-1]
        return True

    def take(self, count: int) -> tuple[list[Message], Times]:
        start, self._taken = self._taken, self._taken + count
        keys, self.keys = self.keys[:count], self.keys[count:]
        return self.messages[start : self._taken], keys


def _merge(logs: Iterable[Batches]) -> Batches:
    cursors = [_Cursor(log) for log in logs]
    while len(cursors := [cursor for cursor in cursors if cursor.fill()]) > 1:
        # All is known up to the end of the batch that ends first.
        horizon, limiter = min((cursor.latest, index) for index, cursor in enumerate(cursors))
        messages, keys = [], []
        for index, cursor in enumerate(cursors):
            count = cursor.keys.searchsorted(horizon, "right" if index <= limiter else "left")
            taken, taken_keys = cursor.take(int(count))
            messages += taken
            keys.append(taken_keys)
        yield _sorted(messages, np.concatenate(keys))
    for cursor in cursors:
        yield cursor.take(len(cursor.keys))[0]
        yield from cursor.batches


def _arrivals(messages: list[Message]) -> Times:
    return np.fromiter(map(_arrival_of, messages), np.float64, len(messages))


def _running_latest(times: Times, latest: float) -> Times:
    """Keys that never fall, so that an untimed or late message stays behind the one before it."""
    return np.fmax(np.fmax.accumulate(times), latest)


def _sorted(messages: list[Message], keys: Times) -> list[Message]:
    return list(map(messages.__getitem__, keys.argsort(kind="stable").tolist()))


def _memory_of(messages: list[Message]) -> int:
    """An estimate in bytes, from a sample."""
    sample = messages[:: len(messages) // 32 + 1]
    cells = sum(len(message.payload) for message in sample if isinstance(message.payload, dict))
    size = len(_encoder.encode(sample)) + _OBJECT_BYTES * (cells + 2 * len(sample))
    return size * len(messages) // len(sample)


class _Spill:
    """Runs of messages in one temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def keep(self, batches: Iterable[list[Message]]) -> Batches:
        """Write a run now, and return its reader."""
        start, sizes = self._file.tell(), []
        for batch in filter(None, batches):
            step = max(1, _SPILL_BYTES * len(batch) // _memory_of(batch))
            for index in range(0, len(batch), step):
                sizes.append(self._file.write(_encoder.encode(batch[index : index + step])))
        self._file.flush()
        return self._read(start, sizes)

    def _read(self, offset: int, sizes: list[int]) -> Batches:
        for size in sizes:
            yield _decoder.decode(os.pread(self._file.fileno(), size, offset))
            offset += size


@contextmanager
def _open_spill() -> Iterator[_Spill]:
    try:
        with tempfile.TemporaryFile(prefix="streambayes-") as file:
            yield _Spill(file)
    except OSError as error:
        raise LogError(f"sorting needs a temporary file (TMPDIR says where): {error}") from None
