"""SenML in JSON (RFC 8428): a pack of records that share base fields."""

from typing import Any

from streambayes.errors import Rejected, brief
from streambayes.values import NUMBER

_RELATIVE_BELOW = 2**28  # smaller times count from now
_VERSIONS = (10, 26, *range(10))  # 26 only adds units (RFC 9100)
_ABSENT = object()
_NO_BASE = {"bn": None, "bt": None, "bu": None, "bv": None, "bs": None, "bver": 10}
_BASE_FIELDS = frozenset(_NO_BASE)
_OTHER_VALUES = frozenset({"vb", "vs", "vd"})
_READING_FIELDS = _OTHER_VALUES | {"n", "v", "s"}


def is_pack(document: Any) -> bool:
    """Whether a document looks like SenML."""
    fields = _BASE_FIELDS | _READING_FIELDS | {"u", "t", "ut"}
    if type(document) is not list or any(type(record) is not dict for record in document):
        return False
    named = any("n" in record or "bn" in record for record in document)
    return named and all(record.keys() <= fields for record in document)


def readings(pack: Any, arrival: float) -> list[dict[str, Any] | Rejected | None]:
    """Each record resolved to `name`, `value`, `sum`, `unit` and `time`."""
    if pack is None:
        return [None]
    if type(pack) is not list:
        raise _not_a_pack(pack)
    base: dict[str, Any] = _NO_BASE.copy()
    resolved: list[dict[str, Any] | Rejected | None] = []
    for record in pack:
        if type(record) is not dict:
            raise _not_a_pack(pack)
        for field in record:
            if field in _BASE_FIELDS:
                base[field] = record[field]
            elif field[-1:] == "_":
                raise Rejected(f"the SenML field {brief(field)} is mandatory and unknown")
        if not _READING_FIELDS.isdisjoint(record):  # or else it only sets base fields
            try:
                resolved.append(_resolve(record, base, arrival))
            except Rejected as error:
                resolved.append(error)
    if base["bver"] not in _VERSIONS:
        raise Rejected(f"SenML version {brief(base['bver'])} is unknown")
    return resolved or [None]


def _not_a_pack(pack: Any) -> Rejected:
    return Rejected(f"{brief(pack)} is not a SenML pack, which is an array of objects")


def _resolve(record: dict[str, Any], base: dict[str, Any], arrival: float) -> dict[str, Any]:
    if _OTHER_VALUES.isdisjoint(record):
        value = _add(base["bv"], record.get("v", _ABSENT))
    else:
        value = record.get("vb", record.get("vs", record.get("vd")))
    time = _add(base["bt"], record.get("t", _ABSENT)) or 0.0
    return {
        "name": f"{base['bn'] or ''}{record.get('n') or ''}",
        "value": value,
        "sum": _add(base["bs"], record.get("s", _ABSENT)),
        "unit": record.get("u", base["bu"]),
        "time": time + arrival if time < _RELATIVE_BELOW else time,
    }


def _add(base: Any, own: Any) -> Any:
    """A field plus its base. One that is left out is 0 beside the other; null is no reading."""
    if own is _ABSENT:
        return None if base is None else NUMBER.parse(base)
    number = NUMBER.parse(own)
    return number if number is None or base is None else number + (NUMBER.parse(base) or 0.0)
