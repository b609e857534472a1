"""The same readings, spelled for each input option and in each log format."""

import base64
import gzip
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from streambayes.inputs.topics import TopicPattern
from streambayes.logs import LogOptions, encode_native
from streambayes.message import Message
from streambayes.replay.spelling import encode_payload

SENSORS = 100
START = 1_772_366_400


class Reading(NamedTuple):
    serial: int
    sensor: str
    time: int
    value: float

    def when(self, spelling: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
        return datetime.fromtimestamp(self.time, UTC).strftime(spelling)

    def payload(self) -> str:
        return json.dumps({"v": self.value})


Writer = Callable[[Path, Iterator[Reading]], object]


@dataclass(frozen=True)
class Case:
    name: str
    write: Writer
    source: dict[str, Any] = field(default_factory=dict)
    """Changes to the plain input; None removes a key."""
    model: str = "normal"
    options: LogOptions = field(default_factory=LogOptions)


def readings(count: int) -> Iterator[Reading]:
    """No sensor repeats its last value, so every option applies every reading."""
    rng = random.Random(0)
    for serial in range(count):
        value = round(20 + serial // SENSORS % 2 * 2 + rng.random(), 2)
        yield Reading(serial, f"s{serial % SENSORS}", START + serial, value)


def native(payload: Callable[[Reading], Any], topic: str = "s/{sensor}") -> Writer:
    def line(reading: Reading) -> bytes:
        sent = payload(reading)
        sent = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
        return encode_native([Message(example({"sensor": reading.sensor}), sent, reading.time)])

    example = TopicPattern(topic).example
    return lambda path, rows: path.write_bytes(b"".join(map(line, rows)))


def text(line: Callable[[Reading], str], header: str = "", grouped: bool = False) -> Writer:
    def write(path: Path, rows: Iterator[Reading]) -> None:
        ordered = sorted(rows, key=lambda reading: reading.sensor) if grouped else rows
        path.write_text(header + "".join(line(reading) + "\n" for reading in ordered))

    return write


def _gzipped(path: Path, rows: Iterator[Reading]) -> None:
    _PLAIN(path, rows)
    path.write_bytes(gzip.compress(path.read_bytes(), 6))


def _parquet(path: Path, rows: Iterator[Reading]) -> None:
    import pyarrow.parquet

    table = [{"time": r.time, "topic": f"s/{r.sensor}", "v": r.value} for r in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), path)


def _metric(payload_format: str) -> Callable[[Reading], bytes]:
    return lambda r: encode_payload({"name": "v", "value": r.value, "time": r.time}, payload_format)


def _capture(reading: Reading, payload: Any) -> str:
    fields = {"tst": reading.when("%Y-%m-%dT%H:%M:%S.%f+0000"), "topic": f"s/{reading.sensor}"}
    return json.dumps(fields | {"qos": 1, "retain": 0, "payloadlen": 12, "payload": payload})


def _spreadsheet_row(reading: Reading) -> str:
    value = str(reading.value).replace(".", ",")
    return f"{reading.when('%d.%m.%Y %H:%M:%S')};s/{reading.sensor};{value}"


def _rust_line(reading: Reading) -> str:
    payload = base64.b64encode(reading.payload().encode()).decode()
    fields = {"time": reading.time, "qos": 1, "retain": False, "topic": f"s/{reading.sensor}"}
    return json.dumps(fields | {"msg_b64": payload})


_PLAIN = native(lambda r: {"v": r.value})
_SPARKPLUG = "spBv1.0/plant/NDATA/{sensor}"
_NAMED = {"value": None, "where": {"name": "v"}}
_INFLUX = "#datatype,string,long\n,result,table,_time,_value,_field,_measurement,sensor\n"

PLAIN = Case("plain", _PLAIN)
OPTIONS = [
    Case("bare payload", native(lambda r: r.value), {"value": None}),
    Case("key", native(lambda r: {"v": r.value, "k": r.sensor}, "s"), {"topic": "s", "key": "k"}),
    Case("time, epoch", native(lambda r: {"v": r.value, "t": r.time}), {"time": "t"}),
    Case("time, ISO", native(lambda r: {"v": r.value, "t": r.when()}), {"time": "t"}),
    Case("id", native(lambda r: {"v": r.value, "id": r.serial}), {"id": "id"}),
    Case("where", native(lambda r: {"v": r.value, "is": "heat"}), {"where": {"is": "heat"}}),
    Case("each", native(lambda r: [{"v": r.value}]), {"each": "."}),
    Case(
        "map",
        native(lambda r: {"v": "high" if r.value > 21 else "low"}),
        {"map": {"low": 20, "high": 22}},
    ),
    Case("changes_only", _PLAIN, {"changes_only": True}),
    Case("repeat_window", _PLAIN, {"repeat_window": "5m"}),
    Case("counter", native(lambda r: {"v": r.serial + r.value}), {"counter": True}),
    Case("scale, offset", _PLAIN, {"scale": 1.8, "offset": 32}),
    Case("valid", _PLAIN, {"valid": [0, 50]}),
    Case("threshold", _PLAIN, {"above": 21}, model="bernoulli"),
    Case(
        "spanning capture",
        native(lambda r: {"v": r.value}, "s/hall/{sensor}"),
        {"topic": "s/{sensor#}"},
    ),
    Case("senml", native(_metric("senml")), {"format": "senml", **_NAMED}),
]
if find_spec("google") and find_spec("google.protobuf"):
    _source = {"format": "sparkplug", "topic": _SPARKPLUG, **_NAMED}
    OPTIONS.append(Case("sparkplug", native(_metric("sparkplug"), _SPARKPLUG), _source))

FORMATS = [
    Case("gzip", _gzipped),
    Case("mosquitto_sub %j", text(lambda r: _capture(r, r.payload()))),
    Case("mosquitto_sub %J", text(lambda r: _capture(r, {"v": r.value}))),
    Case("mosquitto_sub %U", text(lambda r: f"{r.time}.000000000 s/{r.sensor} {r.payload()}")),
    Case("mosquitto_sub %I", text(lambda r: f"{r.when()} s/{r.sensor} {r.payload()}")),
    Case("mosquitto_sub -v", text(lambda r: f"s/{r.sensor} {r.payload()}")),
    Case("rust recorder", text(_rust_line)),
    Case(
        "python recorder",
        text(lambda r: f's/{r.sensor},"{{""v"": {r.value}}}",1,False,{r.time}.0,1.0'),
    ),
    Case("csv", text(lambda r: f"{r.when()},s/{r.sensor},{r.value}", "time,topic,v\n")),
    Case(
        "spreadsheet csv",
        text(_spreadsheet_row, "time;topic;v\n"),
        options=LogOptions(time_format="%d.%m.%Y"),
    ),
    Case(
        "home assistant",
        text(
            lambda r: f"sensor.{r.sensor},{r.value},{r.when()}",
            "entity_id,state,last_changed\n",
            grouped=True,
        ),
        {"topic": "homeassistant/sensor/{sensor}/state", "value": None},
    ),
    Case(
        "influxdb",
        text(lambda r: f",,0,{r.when()},{r.value},v,room,{r.sensor}", _INFLUX, grouped=True),
        options=LogOptions(topic="s/{sensor}"),
    ),
]
if find_spec("pyarrow"):
    FORMATS.append(Case("parquet", _parquet))
