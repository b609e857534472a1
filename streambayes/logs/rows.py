"""Splitting CSV into rows that know their line numbers."""

import csv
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


class Rows(NamedTuple):
    cells: list[list[str]]
    lines: Sequence[int]
    bad_lines: list[Message]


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
        bad_lines = []
        try:
            texts = data.decode().split("\n")[skip:-1]
        except UnicodeDecodeError:
            texts = []
            for line, raw in zip(lines[skip:], data.split(b"\n")[skip:], strict=False):
                try:
                    texts.append(raw.decode())
                except UnicodeDecodeError:
                    texts.append("")
                    reason = not_text(self._source.options)
                    bad_lines.append(bad_line(self._source.name, line, reason))
        self._next_line = lines.stop
        if not self._open_row:
            with suppress(csv.Error):
                cells = list(self._reader(texts))
                if len(cells) == len(texts):
                    return Rows(cells, lines[skip:], bad_lines)
        return self._split_each([text + "\n" for text in texts], bad_lines, more=True)

    def finish(self) -> Rows:
        return self._split_each([], [], more=False)

    def _split_each(self, texts: list[str], bad_lines: list[Message], *, more: bool) -> Rows:
        texts, self._open_row = self._open_row + texts, []
        first_line = self._next_line - len(texts)
        cells, lines, done = [], [], 0
        while done < len(texts):
            start = done
            reader = self._reader(map(texts.__getitem__, range(start, len(texts))))
            try:
                for row in reader:
                    cells.append(row)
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
        return Rows(cells, lines, bad_lines)

    def _reader(self, texts: Iterator[str] | list[str]) -> "Reader":
        return csv.reader(texts, delimiter=self._delimiter, skipinitialspace=True, strict=True)
