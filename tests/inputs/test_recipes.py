"""The recipes in configs/devices, on messages in each maker's shapes. Nothing connects."""

import pytest

from streambayes.config import load_config
from tests.inputs.probe import Probe
from tests.support import sparkplug as sp
from tests.support.engines import NOON, message
from tests.support.places import ROOT

RECIPES = ROOT / "configs" / "devices"


@pytest.fixture(autouse=True)
def _defaults(monkeypatch):
    for name in ("MQTT_URL", "TASMOTA_ZONE", "TTS_URL", "TTS_APPLICATION", "TTS_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def run(recipe, *sent, rejected=0):
    """The messages arrive a minute apart, from noon."""
    probe = Probe(engine=load_config(RECIPES / f"{recipe}.yaml").engine())
    probe.send(*(message(payload, topic, 60 * n) for n, (topic, payload) in enumerate(sent)))
    assert len(probe.reasons) == rejected, probe.reasons
    return probe


def test_every_recipe_has_a_test():
    for path in RECIPES.glob("*.yaml"):
        assert f"test_{path.stem.replace('-', '_')}" in globals()


def test_zigbee2mqtt():
    door = "zigbee2mqtt/upstairs/Side Door"
    probe = run(
        "zigbee2mqtt",
        ("zigbee2mqtt/loft", {"temperature": 17.5, "last_seen": "2026-03-01T11:59:58Z"}),
        ("zigbee2mqtt/loft", {"temperature": 17.5, "battery": 80}),
        ("zigbee2mqtt/loft", {"temperature": 18}),
        (door, {"contact": False, "battery": 91}),
        (door, {"contact": False, "battery": 90}),
        (door, {"contact": True}),
        (f"{door}/availability", "online"),
        (f"{door}/get", {"contact": ""}),
        ("zigbee2mqtt/lamp/set/state", "ON"),
        ("zigbee2mqtt/bridge/state", "online"),
        *(("zigbee2mqtt/bell", {"action": a}) for a in ("single", "", "single", "hold", "release")),
        ("zigbee2mqtt/bell/action", "single"),
    )
    assert probe.events("temperature") == [("loft", 17.5, -2), ("loft", 18, 120)]
    assert probe.keyed("door_open") == [("upstairs/Side Door", True), ("upstairs/Side Door", False)]
    assert [value for _, value in probe.keyed("presses")] == ["single", "single", "hold"]


def test_tasmota():
    def report(time, **sensors):
        return "tele/barn/SENSOR", {"Time": time, **sensors, "TempUnit": "C"}

    probe = run(
        "tasmota",
        report("1970-01-01T00:00:08", DS18B20={"Temperature": 85.0}, ENERGY={"Total": 3.25}),
        report("1970-01-01T00:01:08", DS18B20={"Temperature": 4.5}),
        report("2026-03-01T13:01:59", AM2301={"Temperature": 5.5}, ENERGY={"Total": 3.5}),
        report("2026-03-01T13:03:00", AM2301={"Temperature": None}),
        ("tele/barn/STATE", {"Time": "2026-03-01T13:04:00", "POWER": "OFF"}),
        ("stat/barn/RESULT", {"POWER": "ON"}),
        rejected=1,
    )
    assert probe.events("temperature") == [("barn", 4.5, 60), ("barn", 5.5, 119)]
    assert probe.keyed("watt_hours") == [("barn", 250)]
    assert probe.keyed("switched_on") == [("barn", False)]


def test_esphome():
    probe = run(
        "esphome",
        *(("porch/sensor/temperature/state", text) for text in ("-1.5", "nan", "2.0")),
        ("porch/sensor/humidity/state", "81"),
        *(("porch/binary_sensor/motion/state", text) for text in ("ON", "ON", "OFF")),
        ("porch/status", "online"),
    )
    expected = [("porch/temperature", -1.5), ("porch/temperature", 2), ("porch/humidity", 81)]
    assert probe.keyed("sensors") == expected
    assert probe.keyed("frost") == probe.keyed("motion") == [("porch", True), ("porch", False)]


def test_shelly():
    def status(method="NotifyStatus", **switch):
        params = {"ts": NOON - 0.5, "switch:0": {"id": 0, **switch}}
        return "plus1/events/rpc", {"src": "plus1", "method": method, "params": params}

    probe = run(
        "shelly",
        ("shellies/plug/relay/0/power", "60.25"),
        *(("shellies/plug/relay/0/energy", total) for total in ("600", "720", "60")),
        ("shellies/plug/relay/0", "overpower"),
        ("shellies/plug/relay/0/command", "on"),
        status(apower=9.5),
        status("NotifyFullStatus", apower=9.5),
        status(aenergy={"total": 10.5}),
        status(aenergy={"total": 11}),
    )
    assert probe.events("watts") == [("plug", 60.25, 0), ("plus1", 9.5, -0.5)]
    assert [value for _, value in probe.keyed("watt_hours")] == pytest.approx([2, 1, 0.5])
    assert probe.keyed("relay") == [("plug", "overpower")]


def test_rtl_433():
    def event(receiver, number, temperature, at):
        fields = {"model": "Nexus-TH", "id": number, "battery_ok": 1, "temperature_C": temperature}
        return message({"time": str(NOON + at)} | fields, f"rtl_433/{receiver}/events", at)

    heard = [
        ("a", 5, 3.5, 0),
        ("a", 9, 3.5, 0),
        ("b", 5, 3.5, 1),
        ("a", 5, 3.5, 60),
        ("a", 9, 204, 61),
    ]
    probe = run("rtl_433").send(*(event(*each) for each in heard))
    expected = [("Nexus-TH/5", 3.5, 0), ("Nexus-TH/9", 3.5, 0), ("Nexus-TH/5", 3.5, 60)]
    assert probe.events("temperature") == expected
    assert len(probe.events("battery_ok")) == 4


def test_things_stack():
    def uplink(**fields):
        body = {"received_at": "2026-03-01T11:59:59.500000000Z", "uplink_message": fields}
        return "v3/my-app@ttn/devices/bed-3/up", body

    probe = run(
        "things-stack",
        ("v3/my-app@ttn/devices/bed-3/join", {"join_accept": {}}),
        uplink(decoded_payload={"moisture": 28.5}),
        uplink(f_cnt=1),
        uplink(f_cnt=4),
    )
    assert probe.events("moisture") == [("bed-3", 28.5, -0.5)]
    assert probe.keyed("frames") == [("bed-3", 1), ("bed-3", 3)]
    config = load_config(RECIPES / "things-stack.yaml")
    assert config.broker.protocol == "3.1.1" and config.output.broker is not None


def test_sparkplug():
    def data(*metrics):
        return sp.payload(*(sp.metric(value, kind, alias=alias) for alias, kind, value in metrics))

    pump = sp.birth(
        ("Flow", 2, sp.FLOAT), ("Counts/Rejected", 3, sp.UINT32), ("Mode", 4, sp.STRING)
    )
    probe = run(
        "sparkplug",
        ("spBv1.0/mill/NBIRTH/edge", sp.birth(("Supply/Temperature", 1, sp.INT16))),
        ("spBv1.0/mill/DBIRTH/edge/pump", pump),
        ("spBv1.0/mill/NDATA/edge", data((1, sp.INT16, -4))),
        ("spBv1.0/mill/DDATA/edge/pump", data((2, sp.FLOAT, 7.25), (3, sp.UINT32, 40))),
        ("spBv1.0/mill/DDATA/edge/pump", data((4, sp.STRING, "auto"), (3, sp.UINT32, 43))),
    )
    assert probe.keyed("supply") == [("mill/edge/Supply/Temperature", -4)]
    assert probe.keyed("flow") == [("mill/edge/pump", 7.25)]
    assert probe.keyed("rejects") == [("mill/edge/pump", 3)]
