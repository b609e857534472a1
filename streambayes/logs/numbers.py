"""Numbers with decimal commas or grouped thousands, respelled as a program reads them."""

import re
from collections.abc import Iterable, Sequence

from streambayes.errors import LogError, brief

_GAPS = " '\u2019\u00a0\u202f"
_MINUS = "\u2212"
_LEADING_MINUS = re.compile(rf"^{_MINUS}(?=\d)")
_WITH_COMMA = re.compile(rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[.{_GAPS}]\d{{3}})+),\d+(?:[eE][-+]?\d+)?")
_WITH_POINT = re.compile(
    rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[,{_GAPS}]\d{{3}})+)\.\d+(?:[eE][-+]?\d+)?"
)
_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}([.,{_GAPS}])\d{{3}}(?:\1\d{{3}})*")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_SUSPECT = {
    ".": re.compile(rf"[,{_GAPS}](?:(?<=,)\d|(?<=\d.)\d{{3}})"),
    ",": re.compile(rf"[.,{_GAPS}]\d"),
}
_PLAIN_COMMAS = re.compile(r"(?:[-+]?\d*+(?:,\d++)?\n)*+")
_UNGROUP = str.maketrans("", "", ".," + _GAPS)


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells prove, if they agree."""
    proofs = [cell for cell in map(str.strip, set(cells)) if not _AMBIGUOUS.fullmatch(cell)]
    has_comma = any(map(_WITH_COMMA.fullmatch, proofs))
    has_point = any(map(_WITH_POINT.fullmatch, proofs))
    return None if has_comma == has_point else "," if has_comma else "."


def respell_numbers(
    cells: Sequence[str], lines: Sequence[int], mark: str | None, delimiter: str
) -> Sequence[str]:
    """One column, with `1.234,5` as `1234.5`. Other text stays as it is."""
    text = "\n".join(cells) + "\n"
    if _MINUS in text:
        cells = [_LEADING_MINUS.sub("-", cell) for cell in cells]
        text = "\n".join(cells) + "\n"
    marks = _GAPS + (".," if mark == "," else ",")
    if not any(sign in text for sign in marks) or not _SUSPECT[mark or "."].search(text):
        return cells
    if mark == "," and _PLAIN_COMMAS.fullmatch(text) and text.count("\n") == len(cells):
        return text[:-1].replace(",", ".").split("\n")
    return [_respell(*place, mark, delimiter) for place in zip(cells, lines, strict=True)]


def _respell(cell: str, line: int, mark: str | None, delimiter: str) -> str:
    text = cell.strip()
    if ambiguous := _AMBIGUOUS.fullmatch(text):
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        if mark is None and ambiguous[1] == "," and delimiter != ";":
            raise LogError(
                f"line {line}: {brief(text)} can be read in two ways: "
                "give --decimal ',' or --decimal '.'"
            )
        is_decimal = mark in (None, ambiguous[1])
        return text.replace(",", ".") if is_decimal else text.translate(_UNGROUP)
    if _GROUPED.fullmatch(text) and text.count(".") != 3:  # that is an IP address
        return text.translate(_UNGROUP)
    for pattern, sign in ((_WITH_COMMA, ","), (_WITH_POINT, ".")):
        if pattern.fullmatch(text):
            whole, _, fraction = text.rpartition(sign)
            return f"{whole.translate(_UNGROUP)}.{fraction}"
    return cell
