"""CSV and TSV files, InfluxDB's and the Python mqtt-recorder's included, as blocks of columns."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from streambayes.errors import LogError
from streambayes.logs.columns import is_influx_header, unique_names
from streambayes.logs.layout import Layout, find_layout, is_comment
from streambayes.logs.problems import bad_line
from streambayes.logs.rows import Rows, split_rows
from streambayes.logs.source import Chunk, Chunks, Source, not_text
from streambayes.logs.table import Block, Columns

RECORDER_LAYOUT = Layout(",", ["topic", "payload", "qos", "retain", "time", "delta"], 1)


def read_layout(source: Source, chunks: Chunks) -> tuple[Layout, Chunks]:
    """The layout, and the chunks from the start again."""
    seen, sample, layout = [], b"", None
    for chunk in chunks:
        seen.append(chunk)
        if isinstance(chunk, Chunk):
            sample += chunk.data
            layout = find_layout(sample.decode(errors="replace"), source.options.time_column)
            if (layout and layout.has_rows) or chunk.lines.stop > 50:
                break
    if b"\0" in sample[:200] or (layout and "\ufffd" in "".join(layout.header)):
        raise LogError(f"not a log in any known format, or {not_text(source.options)}")
    if layout is None:
        raise LogError(
            "not a log in any known format (--format names one). If it is a table, it needs a "
            "header row that names its columns"
        )
    return layout, chain(seen, chunks)


def read_blocks(source: Source, chunks: Chunks, layout: Layout) -> Iterator[Block]:
    header = layout.header
    is_influx = is_influx_header(header)
    for rows in split_rows(source, chunks, layout.delimiter, layout.first_line):
        # Each table of an InfluxDB export may bring a header with other columns.
        starts = []
        if is_influx:
            starts = [i for i, c in enumerate(rows.cells) if "_time" in c and is_influx_header(c)]
        bad_lines = rows.bad_lines
        for start, stop in pairwise([-1, *starts, len(rows.cells)]):
            header = header if start < 0 else rows.cells[start]
            end = rows.lines[stop] if stop < len(rows.cells) else float("inf")
            here = [bad for bad in bad_lines if bad.line < end]
            bad_lines = bad_lines[len(here) :]
            section = Rows(rows.cells[start + 1 : stop], rows.lines[start + 1 : stop], here)
            yield _block(source.name, header, section)


def _block(name: str, header: list[str], rows: Rows) -> Block:
    columns = _transpose(header, rows.cells)
    if columns is None or _has_odd_rows(header, columns, rows.cells):
        rows = _regular_rows(name, header, rows)
        columns = _transpose(header, rows.cells) or []
    named: Columns = dict(zip(unique_names(header), columns, strict=False))
    named.pop("", None)
    return Block(named, rows.lines, rows.bad_lines)


def _transpose(header: list[str], cells: list[list[str]]) -> list[list[str]] | None:
    width = len(header)
    if set(map(len, cells)) != {width}:
        return None
    flat = list(chain.from_iterable(cells))
    return [flat[index::width] for index in range(width)]


def _has_odd_rows(
    header: list[str], columns: Sequence[Sequence[str]], cells: list[list[str]]
) -> bool:
    """Whether a row of the right width may be blank, a comment or the header again."""
    return "#" in "".join(columns[0]) or header in cells or [""] * len(header) in cells


def _regular_rows(name: str, header: list[str], rows: Rows) -> Rows:
    width = len(header)
    named_width = max(index + 1 for index, cell in enumerate(header) if cell.strip())
    is_influx = is_influx_header(header)
    cells, lines, bad_lines = [], [], list(rows.bad_lines)
    for row, line in zip(rows.cells, rows.lines, strict=True):
        if not any(row) or row == header or (not header[0] and row == header[1:]):
            continue
        # In a full row, "#1" is a cell like any other.
        if row[0][:1] == "#" and is_comment(row) and (is_influx or not any(row[1:])):
            continue
        if len(row) != width:
            if not "".join(row).strip():
                continue
            if len(row) < named_width or "".join(row[width:]).strip():
                reason = f"the row has {len(row)} cells and the header has {named_width}"
                bad_lines.append(bad_line(name, line, reason))
                continue
            row = (row + [""] * width)[:width]
        cells.append(row)
        lines.append(line)
    return Rows(cells, lines, sorted(bad_lines, key=lambda bad: bad.line))
