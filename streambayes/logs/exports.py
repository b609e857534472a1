"""Tables in time order. Unlike a capture, an export may be grouped by series or newest first."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from streambayes.logs.order import sort_log
from streambayes.logs.problems import Batches, bad_line
from streambayes.logs.source import Source
from streambayes.logs.stamps import Times
from streambayes.logs.table import Block, Table

ReadBlocks = Callable[[bool], Iterator[Block]]
"""Reads the table from its start, as a rehearsal or in earnest."""


def read_export(source: Source, read_blocks: ReadBlocks, delimiter: str | None) -> Batches:
    if source.is_pipe:
        return _read_piped(source, read_blocks(False), delimiter)
    # A look at the times alone spares an ordered table the sort, and its temporary file.
    is_ordered = _is_ordered(source, read_blocks(True), delimiter)
    batches = read_as_written(source, read_blocks(False), delimiter)
    return batches if is_ordered else sort_log(batches)


def read_as_written(source: Source, blocks: Iterator[Block], delimiter: str | None) -> Batches:
    for table, block in _with_tables(source, blocks, delimiter):
        yield table.messages(block) if table else block.bad_lines


def _with_tables(
    source: Source, blocks: Iterator[Block], delimiter: str | None
) -> Iterator[tuple[Table | None, Block]]:
    table, names = None, None
    for block in blocks:
        if block.lines and list(block.columns) != names:
            table, names = Table(source, block, delimiter), list(block.columns)
        yield table if block.lines else None, block


def _is_ordered(source: Source, blocks: Iterator[Block], delimiter: str | None) -> bool:
    order = _OrderCheck()
    for table, block in _with_tables(source, blocks, delimiter):
        if table and not table.roles.time:
            break
        if table and order.first_late(table.times(block)[0]) is not None:
            return False
    return True


def _read_piped(source: Source, blocks: Iterator[Block], delimiter: str | None) -> Batches:
    """A pipe may never end, so it waits for a sort only if its start shows the need."""
    for first in blocks:
        if first.lines:
            break
        yield first.bad_lines
    else:
        return
    roles = Table(source, first, delimiter).roles
    batches = read_as_written(source, chain([first], blocks), delimiter)
    if roles.is_history or roles.is_influx or not _is_ordered(source, iter([first]), delimiter):
        yield from sort_log(batches)
        return
    order = _OrderCheck()
    for batch in batches:
        late = order.first_late(np.array([message.arrival for message in batch]))
        if late is None:
            yield batch
            continue
        reason = "the rows are out of time order from here, and stay so: to sort, give a file"
        yield [*batch[:late], bad_line(source.name, batch[late].line, reason), *batch[late:]]
        yield from batches


class _OrderCheck:
    def __init__(self) -> None:
        self._latest = -np.inf

    def first_late(self, times: Times) -> int | None:
        latest = np.fmax.accumulate(np.append(self._latest, times))
        self._latest = latest[-1]
        late = np.flatnonzero(times < latest[1:])
        return int(late[0]) if len(late) else None
