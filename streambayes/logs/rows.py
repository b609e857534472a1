"""Splitting CSV into rows that know their line numbers."""

import csv
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from streambayes.logs.problems import bad_line
from streambayes.logs.source import MAX_LINE_BYTES, Chunks, Source, not_text
from streambayes.message import Message

if TYPE_CHECKING:
    from _csv import Reader

# The limit is global to the process, and by default below the size of a payload.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))

_UNDECODED = re.compile(r"[\udc80-\udcff]")


class Rows(NamedTuple):
    """The cells are in one flat list: a list for each row keeps the garbage collector busy."""

    cells: list[str]
    ends: list[int]
    """Where each row's cells end."""
    lines: Sequence[int]
    bad_lines: list[Message]

    def start_of(self, index: int) -> int:
        return self.ends[index - 1] if index else 0

    def row(self, index: int) -> list[str]:
        return self.cells[self.start_of(index) : self.ends[index]]

    def rows_with(self, cell: str) -> Iterator[int]:
        position = 0
        with suppress(ValueError):
            while True:
                index = bisect_right(self.ends, self.cells.index(cell, position))
                yield index
                position = self.ends[index]


def split_rows(source: Source, chunks: Chunks, delimiter: str, first_line: int) -> Iterator[Rows]:
    """The rows from `first_line` on."""
    splitter = _Splitter(source, delimiter)
    for chunk in chunks:
        if isinstance(chunk, Message):
            rows = splitter.finish()
            rows.bad_lines.append(chunk)
            yield rows
        elif chunk.lines.stop > first_line:
            yield splitter.split(chunk.data, chunk.lines, max(0, first_line - chunk.lines.start))
    yield splitter.finish()


class _Splitter:
    def __init__(self, source: Source, delimiter: str) -> None:
        self._source = source
        self._delimiter = delimiter
        self._open_row: list[str] = []
        """The lines of a row whose quote is not closed yet."""
        self._next_line = 1

    def split(self, data: bytes, lines: range, skip: int) -> Rows:
        self._next_line = lines.stop
        if not self._open_row:
            with suppress(csv.Error, UnicodeDecodeError):
                texts = data.decode().split("\n")[skip:-1]
                cells: list[str] = []
                ends = list(map(len, map(cells.__iadd__, self._reader(texts))))
                if len(ends) == len(texts):
                    return Rows(cells, ends, lines[skip:], [])
        texts = data.decode(errors="surrogateescape").split("\n")[skip:-1]
        return self._split_each([text + "\n" for text in texts], more=True)

    def finish(self) -> Rows:
        return self._split_each([], more=False)

    def _split_each(self, texts: list[str], *, more: bool) -> Rows:
        is_still_open = bool(self._open_row) and not any('"' in text for text in texts)
        texts, self._open_row = self._open_row + texts, []
        if is_still_open and more and sum(map(len, texts)) < MAX_LINE_BYTES:
            self._open_row = texts
            return Rows([], [], [], [])
        first_line = self._next_line - len(texts)
        cells, ends, lines, bad_lines, done = [], [], [], [], 0
        while done < len(texts):
            start = done
            reader = self._reader(map(texts.__getitem__, range(start, len(texts))))
            try:
                for row in reader:
                    if _UNDECODED.search("".join(row)):
                        reason = not_text(self._source.options)
                        bad_lines.append(bad_line(self._source.name, first_line + done, reason))
                    else:
                        cells += row
                        ends.append(len(cells))
                        lines.append(first_line + done)
                    done = start + reader.line_num
            except csv.Error as error:
                is_open = "end of data" in str(error)
                if is_open and more and sum(map(len, texts[done:])) < MAX_LINE_BYTES:
                    self._open_row = texts[done:]
                    break
                # Resume on the next line, so that a stray quote costs one row only.
                reason = "a quote is never closed" if is_open else f"not a CSV row: {error}"
                bad_lines.append(bad_line(self._source.name, first_line + done, reason))
                done += 1
        return Rows(cells, ends, lines, bad_lines)

    def _reader(self, texts: Iterator[str] | list[str]) -> "Reader":
        return csv.reader(texts, delimiter=self._delimiter, skipinitialspace=True, strict=True)
