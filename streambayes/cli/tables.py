"""Records as tables for people."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from streambayes.engine.fleet import Fleet
from streambayes.models.kernel import Floats

_MAX_ROWS, _MAX_COLUMNS = 200, 9
_LEADING = ("key", "n", "map", "mean", "lo", "hi")


def _cell(value: object) -> Text:
    # As Text, so that a key such as [bold] is not read as markup.
    text = "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return Text(text if text.isprintable() else repr(text))


def print_records(fleet: Fleet, keys: Sequence[str], rows: Floats) -> None:
    """Every field of a lone key, or the main fields of many."""
    console = Console()
    console.print(Text(f"{fleet.name} ({fleet.model.type}): {len(keys)} keys", style="bold"))
    if not keys:
        return
    records = fleet.records(keys[:_MAX_ROWS], rows[:_MAX_ROWS]).dicts()
    if len(records) == 1:
        table = Table(box=None, show_header=False)
        for field, value in list(records[0].items())[1:]:
            table.add_row(_cell(field), _cell(value))
    else:
        fields = [field for field in _LEADING if field in records[0]]
        if "mean" in fields and "map" in fields:
            fields.remove("map")
        for prefix in ("q_", "p_", "mean_"):
            fields += [field for field in records[0] if field.startswith(prefix)]
        table = Table(box=None)
        for field in fields[:_MAX_COLUMNS]:
            table.add_column(
                Text(field), justify="left" if field == "key" else "right", overflow="fold"
            )
        for record in records:
            table.add_row(*(_cell(record[field]) for field in fields[:_MAX_COLUMNS]))
    console.print(table)
    if len(keys) > _MAX_ROWS:
        console.print(f"and {len(keys) - _MAX_ROWS} more; --json gives them all")
