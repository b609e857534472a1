"""Sparkplug B payloads, encoded from the wire format with no protobuf library."""

import struct

INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT, DOUBLE, BOOLEAN, STRING = range(
    1, 13
)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def metric(value=None, kind=DOUBLE, name=None, alias=None, ms=None, typed=False):
    """`typed` states the data type, which only a birth must. A value of None is null."""
    head = {1: name, 2: alias, 3: ms, 4: kind if typed else None}
    data = b"".join(_field(number, x) for number, x in head.items() if x is not None)
    if value is None:
        return data + _field(7, 1)
    if kind == FLOAT:
        return data + _varint(12 << 3 | 5) + struct.pack("<f", value)
    if kind == DOUBLE:
        return data + _varint(13 << 3 | 1) + struct.pack("<d", value)
    if kind in (BOOLEAN, STRING):
        return data + _field(14 if kind == BOOLEAN else 15, value)
    if kind in (INT64, UINT64):
        return data + _field(11, value % 2**64)
    return data + _field(10, value % 2**32)


def payload(*metrics, ms=None):
    stamp = b"" if ms is None else _field(1, ms)
    return stamp + b"".join(_field(2, each) for each in metrics) + _field(3, 1)


def birth(*declared):
    """From (name, alias, kind) for each metric."""
    return payload(
        *(
            metric("" if k == STRING else 0, k, name, alias, typed=True)
            for name, alias, k in declared
        )
    )
