"""Records as tables for people."""

import sys

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streambayes.engine.comparison import Compare
from streambayes.engine.fleet import Fleet
from streambayes.engine.records import Record

_MAX_ROWS, _MAX_COLUMNS = 200, 9
_CHUNK = 10_000
_LEADING = ("key", "n", "map", "mean", "lo", "hi")


def _cell(value: object) -> Text:
    # As Text, so that a key such as [bold] is not read as markup.
    text = "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return Text(text if text.isprintable() else repr(text))


def print_belief(fleet: Fleet, compare: Compare | None, now: float, as_json: bool) -> None:
    keys = list(fleet.rows)
    comparison = fleet.comparison(compare, now) if compare and keys else None
    if as_json:
        for start in range(0, len(keys), _CHUNK):
            lines = fleet.records(keys[start : start + _CHUNK], now=now).encode()
            sys.stdout.buffer.write(b"\n".join(lines) + b"\n")
        sys.stdout.buffer.write(msgspec.json.encode(comparison) + b"\n" if comparison else b"")
        return
    console = Console()
    console.print(Text(f"{fleet.name} ({fleet.model.type}): {len(keys)} keys", style="bold"))
    if keys:
        console.print(_table(fleet.records(keys[:_MAX_ROWS], now=now).dicts()))
    if len(keys) > _MAX_ROWS:
        console.print(f"and {len(keys) - _MAX_ROWS} more; --json gives them all")
    if comparison:
        console.print(_table([comparison]))


def _table(records: list[Record]) -> Table:
    """Every field of a lone record, or the main fields of many."""
    if len(records) == 1:
        table = Table(box=None, show_header=False)
        for field, value in list(records[0].items())[1:]:
            table.add_row(_cell(field), _cell(value))
    else:
        fields = [field for field in _LEADING if field in records[0]]
        if "mean" in fields and "map" in fields:
            fields.remove("map")
        for prefix in ("q_", "p_", "mean_", "pred_mean", "tail_p"):
            fields += [field for field in records[0] if field.startswith(prefix)]
        table = Table(box=None)
        for field in fields[:_MAX_COLUMNS]:
            table.add_column(
                Text(field), justify="left" if field == "key" else "right", overflow="fold"
            )
        for record in records:
            table.add_row(*(_cell(record.get(field)) for field in fields[:_MAX_COLUMNS]))
    return table
