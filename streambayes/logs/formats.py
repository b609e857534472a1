"""Telling a log's format from its first lines, and reading it in that format."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from streambayes.errors import LogError
from streambayes.logs.delimited import RECORDER_LAYOUT, read_blocks, read_layout
from streambayes.logs.exports import read_as_written, read_export
from streambayes.logs.native import read_native
from streambayes.logs.parquet import read_parquet_blocks
from streambayes.logs.problems import Batches
from streambayes.logs.source import Chunks, Source
from streambayes.logs.table import Block
from streambayes.logs.text import STAMP, read_text
from streambayes.message import Message

_TIMED_LINE = re.compile(STAMP + rb" (?![AP]M\b|UTC\b|[+-]\d)[^\s,;|][^\s,]*(?: |\r?$)")
_VERBOSE_LINE = re.compile(
    rb'(?=[^ ]*[A-Za-z])(?:[^\s,;"]*/[^\s,"]* |[^\s,;"|]+ (?:[{\[]|[^\s,;|]+\s*$))'
)
_RECORDER_TAIL = re.compile(r"[012],(?:True|False),\d{9,}[.\d]*,[-+.\de]+", re.IGNORECASE)
_TABLE_NAME = re.compile(r"\.[ct]sv(?:\.gz)?$", re.IGNORECASE)


def read_source(source: Source) -> Batches:
    kind = source.options.format
    if source.is_parquet:
        yield from read_export(source, lambda r: read_parquet_blocks(source, rehearsal=r), None)
        return
    chunks: Chunks = source.chunks()
    bad_lines = []
    for first in chunks:
        if isinstance(first, Message):
            bad_lines.append(first)
        elif first.data.strip():
            break
    else:
        yield bad_lines
        return
    chunks = chain(bad_lines, [first], chunks)
    kind = kind or _detect(source.name, first.data)
    if kind == "native":
        yield from read_native(source, chunks)
    elif kind == "recorder":
        yield from read_as_written(source, read_blocks(source, chunks, RECORDER_LAYOUT), ",")
    elif kind == "table":
        yield from _read_table(source, chunks)
    else:
        yield from read_text(source, chunks, timed=kind == "timed")


def _read_table(source: Source, chunks: Chunks) -> Batches:
    layout, chunks = read_layout(source, chunks)

    def blocks(rehearsal: bool) -> Iterator[Block]:
        again = chunks if source.is_pipe else source.chunks(rehearsal=rehearsal)
        return read_blocks(source, again, layout)

    return read_export(source, blocks, layout.delimiter)


def _detect(name: str, sample: bytes) -> str:
    lines = [line for line in sample.split(b"\n", 100)[:-1] if line.strip()] or [sample.strip()]
    objects = [line for line in lines if re.match(rb'\s*\{\s*"', line)]
    if any(b'"topic"' in line for line in objects) and 3 * len(objects) >= len(lines):
        return "native"
    if _is_recorder(sample):
        return "recorder"
    # The later lines of a JSON payload say nothing about the format.
    starts = [line for line in lines if line[:1] not in b' \t"{}[]#']
    timed = sum(bool(_TIMED_LINE.match(line)) for line in starts)
    if _TIMED_LINE.match(lines[0]) or (
        2 * timed >= len(starts) > 0 and not _TABLE_NAME.search(name)
    ):
        return "timed"
    verbose = sum(bool(_VERBOSE_LINE.match(line)) for line in starts)
    if 2 * verbose > len(starts) and not _TABLE_NAME.search(name):
        return "verbose"
    if objects[:1] == lines[:1] or lines[0].strip() in (b"{", b"[") or lines[0].startswith(b"[{"):
        raise LogError(
            "JSON, but not a log: each line needs to be one object with `topic` and `payload`"
        )
    return "table"


def _is_recorder(sample: bytes) -> bool:
    rows = csv.reader(sample.decode(errors="replace").lstrip().split("\n", 1000)[:-1])
    fits: list[bool] = []
    with suppress(csv.Error):
        fits.extend(bool(_RECORDER_TAIL.fullmatch(",".join(row[2:]))) for row in rows if row)
    return 2 * sum(fits) > len(fits)
