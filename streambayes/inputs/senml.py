"""SenML in JSON (RFC 8428): a pack of records that share base fields."""

from typing import Any

from streambayes.errors import Rejected, brief
from streambayes.values import NUMBER

_RELATIVE_BELOW = 2**28  # smaller times count from now


def readings(pack: Any, arrival: float) -> list[dict[str, Any] | None]:
    """Each record resolved to `name`, `value`, `sum`, `unit` and `time`."""
    if pack is None or pack == []:
        return [None]
    if type(pack) is not list or any(type(record) is not dict for record in pack):
        raise Rejected(f"{brief(pack)} is not a SenML pack, which is an array of objects")
    base: dict[str, Any] = {}
    resolved: list[dict[str, Any] | None] = []
    for record in pack:
        for field in record:
            if field.endswith("_"):
                raise Rejected(f"the SenML field {brief(field)} is mandatory and unknown")
            if field.startswith("b"):
                base[field] = record[field]
        value = _add(base.get("bv"), record["v"]) if "v" in record else None
        if value is None:
            value = record.get("vb", record.get("vs", record.get("vd")))
        if value is None and not record.keys() & {"n", "v", "s"}:
            continue  # it only sets base fields
        time = _add(base.get("bt"), record.get("t") or 0) or 0.0
        resolved.append(
            {
                "name": f"{base.get('bn', '')}{record.get('n', '')}",
                "value": value,
                "sum": _add(base.get("bs"), record.get("s")),
                "unit": record.get("u", base.get("bu")),
                "time": time + arrival if time < _RELATIVE_BELOW else time,
            }
        )
    return resolved or [None]


def _add(base: Any, own: Any) -> float | None:
    number = NUMBER.parse(own) if own is not None else None
    return number if number is None or base is None else number + (NUMBER.parse(base) or 0.0)
