"""Records in files: JSON Lines, or CSV with a column for each field of any belief."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import msgspec

from streambayes.engine.feed import Feed
from streambayes.engine.records import Record
from streambayes.errors import UsageError

_GUARD = "'"
# A spreadsheet runs a cell that starts so. The guard is among them so that it can be taken off.
_GUARDED_STARTS = ("=", "+", "-", "@", _GUARD)
_decode_record = msgspec.json.Decoder(dict[str, Any]).decode


def record_writer(
    file: BinaryIO, path: Path | None, feeds: Iterable[Feed]
) -> Callable[[list[bytes]], None]:
    """A function that writes encoded records, in the format that the path's name asks for."""
    if path is not None and path.suffix.lower() == ".csv":
        return _CsvWriter(file, feeds).write

    def write(lines: list[bytes]) -> None:
        if lines:
            file.write(b"\n".join(lines) + b"\n")
            file.flush()

    return write


class _CsvWriter:
    def __init__(self, file: BinaryIO, feeds: Iterable[Feed]) -> None:
        priors = (feed.fleet.records([""], feed.fleet.empty_row[None]).dicts()[0] for feed in feeds)
        self._file = file
        self._fields = list(dict.fromkeys(chain.from_iterable(priors)))
        self._write_rows([self._fields])

    def write(self, lines: list[bytes]) -> None:
        self._write_rows(map(record.get, self._fields) for record in map(_decode_record, lines))

    def _write_rows(self, rows: Iterable[Iterable[Any]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows([_guarded(c) if type(c) is str else c for c in r] for r in rows)
        self._file.write(text.getvalue().encode())


def _guarded(text: str) -> str:
    is_risky = text.startswith(_GUARDED_STARTS) or text[:1].isspace()
    return _GUARD + text if is_risky else text


class CsvRecord(dict[str, Any]):
    """A row of text. Only the record that it is compared with can tell the key 7 from a number."""

    def typed_like(self, model: Record) -> Record:
        return {
            field: _typed(cell, model.get(field))
            for field, cell in self.items()
            if cell or field in model  # other beliefs' columns are empty
        }


def _typed(cell: str, like: Any) -> Any:
    if isinstance(like, str):
        return cell.removeprefix(_GUARD)
    try:
        return msgspec.json.decode(cell) if cell else None
    except msgspec.DecodeError:
        return cell


def read_records(path: Path) -> Iterator[Record]:
    """The records that `replay` saved. A file that cannot be opened fails at once."""
    try:
        return _records_in(path.open(encoding="utf-8-sig", newline=""), path)
    except OSError as error:
        hint = "; `replay -o` saves records" if isinstance(error, FileNotFoundError) else ""
        raise UsageError(f"{path}: {error.strerror}{hint}") from None


def _records_in(file: TextIO, path: Path) -> Iterator[Record]:
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        for line in file:
            number += 1
            yield line

    with file:
        try:
            first = next(filter(str.strip, lines()), "{}")
            texts = chain([first], lines()) if number else ()
            if first.lstrip().startswith("{"):
                yield from map(_json_record, filter(str.strip, texts))
            else:
                yield from _csv_records(texts)
        except (ValueError, csv.Error, msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{path}:{max(number, 1)}: not a saved record: {error}") from None


def _json_record(text: str) -> Record:
    if record := _decode_record(text):
        return record
    raise ValueError("it has no fields")


def _csv_records(texts: Iterable[str]) -> Iterator[Record]:
    rows = filter(any, csv.reader(texts))
    header = next(rows, [])
    for row in rows:
        if len(row) != len(header):
            raise ValueError(f"the row has {len(row)} cells and the header has {len(header)}")
        yield CsvRecord(zip(header, row, strict=True))
