"""Sparkplug B: protobuf metrics, whose aliases are explained only by birth messages."""

from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from streambayes.errors import Rejected
from streambayes.inputs.memory import ALIASES, Entry, Memory
from streambayes.inputs.payloads import check_size
from streambayes.inputs.topics import TopicPattern
from streambayes.message import Message

_Field = descriptor_pb2.FieldDescriptorProto

# The fields that we read, by their numbers in the specification. Protobuf skips the others.
_METRIC_FIELDS = {
    "name": (1, _Field.TYPE_STRING),
    "alias": (2, _Field.TYPE_UINT64),
    "timestamp": (3, _Field.TYPE_UINT64),
    "datatype": (4, _Field.TYPE_UINT32),
    "is_null": (7, _Field.TYPE_BOOL),
    "int_value": (10, _Field.TYPE_UINT32),
    "long_value": (11, _Field.TYPE_UINT64),
    "float_value": (12, _Field.TYPE_FLOAT),
    "double_value": (13, _Field.TYPE_DOUBLE),
    "boolean_value": (14, _Field.TYPE_BOOL),
    "string_value": (15, _Field.TYPE_STRING),
}
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # Int8 to Int64 travel in unsigned fields


def _payload_class() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="sparkplug.proto", syntax="proto2")
    metric = schema.message_type.add(name="Metric")
    metric.oneof_decl.add(name="value")
    for name, (number, kind) in _METRIC_FIELDS.items():
        field = metric.field.add(name=name, number=number, type=kind, label=_Field.LABEL_OPTIONAL)
        if name.endswith("_value"):
            field.oneof_index = 0
    fields = schema.message_type.add(name="Payload").field
    fields.add(name="timestamp", number=1, type=_Field.TYPE_UINT64, label=_Field.LABEL_OPTIONAL)
    fields.add(name="metrics", number=2, type_name="Metric", label=_Field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def birth_topics(data: TopicPattern) -> list[TopicPattern]:
    """The topics of the births that belong to a pattern of data topics."""
    levels = data.filter.split("/")
    if len(levels) < 3 or levels[2] not in ("NDATA", "DDATA"):
        return [TopicPattern(data.filter)]
    levels[2] = levels[2].replace("DATA", "BIRTH")
    return [TopicPattern("/".join(levels))]


class Sparkplug:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def readings(self, message: Message) -> list[dict[str, Any] | Rejected]:
        """A data message's metrics. A birth only teaches aliases: its values are not news."""
        kind, entry = _kind_and_source(message.topic)
        if kind not in ("NBIRTH", "DBIRTH", "NDATA", "DDATA"):
            return []
        if not isinstance(message.payload, bytes):
            raise Rejected("a table's row is not a Sparkplug B payload")
        check_size(message.payload)
        try:
            payload = Payload.FromString(message.payload)
        except (DecodeError, UnicodeDecodeError):
            raise Rejected("the payload is not Sparkplug B protobuf") from None
        if kind.endswith("BIRTH"):
            named = [metric for metric in payload.metrics if isinstance(metric.name, str)]
            by_name = {f"name:{m.name}": (m.name, m.datatype) for m in named}
            self._memory.put(entry, by_name | {_handle(m): (m.name, m.datatype) for m in named})
            return []
        born = self._memory.get(entry) or {}
        # A slice, since iterating over protobuf's own container ends in a slow IndexError.
        return [_reading(metric, born, payload.timestamp) for metric in payload.metrics[:]]


@lru_cache(65_536)
def _kind_and_source(topic: str) -> tuple[str, Entry]:
    _, group, kind, source = [*topic.split("/", 3), "", "", ""][:4]
    return kind, (ALIASES, "", f"{group}/{source}")


def _handle(metric: Any) -> str:
    alias = metric.alias
    return str(alias) if alias or metric.HasField("alias") else f"name:{metric.name}"


def _reading(metric: Any, born: dict[str, Any], sent: int) -> dict[str, Any] | Rejected:
    if name := metric.name:
        _, datatype = born.get(f"name:{name}", (name, 0))
    elif declared := born.get(_handle(metric)):
        name, datatype = declared
    else:
        return Rejected(f"alias {metric.alias} has no name yet: it needs the device's next birth")
    field = metric.WhichOneof("value")
    value = None if field is None or metric.is_null else getattr(metric, field)
    if type(value) is int and (bits := _SIGNED_BITS.get(metric.datatype or datatype)):
        value = (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    milliseconds = metric.timestamp or sent
    return {"name": name, "value": value, "time": milliseconds / 1000 if milliseconds else None}
