"""Each line of the shared payloads, with its right result. All arrive at 12:10 UTC."""

import json

import pytest

from tests.inputs.probe import Probe, labels
from tests.support import sparkplug as sp
from tests.support.engines import message
from tests.support.places import SHARED, needs_shared

pytestmark = needs_shared

NOW = 600
TRUTH = {"model": "bernoulli"}
Z2M = {
    "topic": "zigbee2mqtt/{device#}",
    "exclude": ["zigbee2mqtt/bridge/#", "zigbee2mqtt/{d#}/set", "zigbee2mqtt/{d#}/availability"],
}
TASMOTA = {"topic": "tele/{device}/SENSOR", "time": "Time"}
RELAY = "shellies/{device}/relay/0"
PLUG, PLUS = "shellyplug-s-AAAAAA", "shellyplus1pm-aaaaaaaaaaaa"
HA = "ha/binary_sensor/{entity}"

# The lines that are sent, the input, the events (key, value, time) and the other outcomes.
CASES = [
    ((1, 2, 3), Z2M | TRUTH | {"value": "occupancy", "changes_only": True},
     [("hall_pir", True, NOW)], {"duplicate": 1, "missing": 1}),
    ((4,), Z2M | TRUTH | {"value": "contact", "time": "last_seen", "map": {True: 0, False: 1}},
     [("floor1/Back Door", True, 0)], {}),
    ((5,), Z2M | {"value": "battery"}, [("cellar", 100, NOW)], {}),
    ((6,), TRUTH | {"topic": "zigbee2mqtt/{device#}/availability", "value": "state"},
     [("hall_pir", False, NOW)], {}),
    ((7,), TRUTH | {"topic": "zigbee2mqtt/bridge/state"}, [("", True, NOW)], {}),
    ((6, 7, 8), Z2M | TRUTH | {"value": "state"}, [], {"unmatched": 3}),
    ((9,), TASMOTA | {"value": "DS18B20-1.Temperature"}, [("shed", 8.4, 0)], {}),
    ((10,), TASMOTA | {"value": "ENERGY.Power[0]"}, [("plug", 41, NOW)], {}),
    ((10,), TASMOTA | {"value": "ENERGY.Total", "counter": True}, [], {"missing": 1}),
    ((11,), TASMOTA | {"value": "AM2301.Temperature"}, [], {"missing": 1}),
    ((12, 13), TRUTH | {"topic": "stat/{device}/POWER"}, [("plug", True, NOW)], {"unmatched": 1}),
    ((13,), TRUTH | {"topic": "stat/{device}/RESULT", "value": "POWER"}, [("plug", True, NOW)], {}),
    ((14,), TRUTH | {"topic": "tele/{device}/LWT"}, [("plug", True, NOW)], {}),
    ((15,), {"topic": RELAY, "model": labels("on", "off", "overpower")},
     [(PLUG, "overpower", NOW)], {}),
    ((15,), TRUTH | {"topic": RELAY}, [], {"rejected": 1}),
    ((16,), {"topic": f"{RELAY}/power"}, [(PLUG, 41.27, NOW)], {}),
    ((message("90150", f"shellies/{PLUG}/relay/0/energy"), 17),
     {"topic": f"{RELAY}/energy", "counter": True}, [(PLUG, 60, NOW)], {"missing": 1}),
    ((18,), {"topic": "{device}/events/rpc", "value": "params.switch:0.apower",
             "time": "params.ts"},
     [(PLUS, 41.3, 0.25)], {}),
    ((19,), TRUTH | {"topic": "{device}/status/switch:{n}", "value": "output"},
     [(f"{PLUS}/0", True, NOW)], {}),
    ((20, 21, 22), {"topic": "{node}/sensor/temperature/state"},
     [("attic", 19.4, NOW)], {"missing": 2}),
    ((23,), TRUTH | {"topic": "{node}/binary_sensor/motion/state"}, [("attic", False, NOW)], {}),
    ((24,), TRUTH | {"topic": "{node}/status"}, [("attic", False, NOW)], {}),
    ((25, 26, 27, 28),
     {"topic": "rtl_433/+/events", "key": ["model", "id"], "value": "temperature_C",
      "time": "time", "repeat_window": "2s"},
     [("Acurite-Tower/1111", 6.2, 0)], {"duplicate": 2, "unmatched": 1}),
    ((28,), {"topic": "rtl_433/+/devices/{device#}/temperature_C"},
     [("Acurite-Tower/A/1111", 6.2, NOW)], {}),
    ((29,), {"topic": "v3/+/devices/{device}/up", "time": "received_at",
             "value": "uplink_message.decoded_payload.moisture"},
     [("soil-1", 31.5, 0.123456)], {}),
    ((29,), {"topic": "v3/#", "value": "uplink_message.f_cnt", "default": 0}, [("", 0, NOW)], {}),
    ((30, 30), {"topic": "application/#", "key": "deviceInfo.deviceName", "time": "time",
                "value": "object.moisture", "id": "deduplicationId"},
     [("soil-2", 31.5, 0.123456)], {"duplicate": 1}),
    ((31, 31, 32, 34, 35), TRUTH | {"topic": f"{HA}/state", "changes_only": True},
     [("hall_motion", True, NOW)], {"duplicate": 1, "missing": 1, "unmatched": 2}),
    ((33,), {"topic": "ha/sensor/{entity}/state"}, [], {"missing": 1}),
    ((34,), TRUTH | {"topic": f"{HA}/+"}, [], {"rejected": 1}),
    ((35,), {"topic": f"{HA}/friendly_name", "model": labels("Hall motion", "other")},
     [("hall_motion", "Hall motion", NOW)], {}),
    ((36,), {"topic": "homie/5/{device}/water/temperature"}, [("boiler", 54.5, NOW)], {}),
    ((37,), TRUTH | {"topic": "homie/5/{device}/$state", "map": {"ready": 1, "lost": 0}},
     [("boiler", False, NOW)], {}),
    ((38,), {"topic": "homie/5/+/status/text", "model": labels("a", "b")}, [], {"missing": 1}),
    ((39, 40), TRUTH | {"topic": "owntracks/{user}/+", "where": {"_type": "location"},
                        "value": "inregions", "contains": "Home", "time": "tst"},
     [("user1", True, 0)], {"filtered": 1}),
    ((41, 41), {"topic": "frigate/events", "key": "after.camera", "value": "after.score",
                "id": "after.id", "time": "after.frame_time"},
     [("yard", 0.86, 1.5)], {"duplicate": 1}),
    ((42, 43), {"topic": "frigate/{camera}/person/#", "model": "poisson"},
     [("yard", 2, NOW)], {"rejected": 1}),
    ((44, 45, 46), {"topic": "N/+/pvinverter/{unit}/Ac/Power", "value": "value"},
     [("20", 812, NOW)], {"missing": 2}),
    ((47,), {"topic": "lab/senml", "format": "senml", "where": {"name": "urn:dev:x:1:temp"}},
     [("", 20.1, -10), ("", 20.2, -5)], {"filtered": 1}),
    ((47,), TRUTH | {"topic": "lab/senml", "format": "senml",
                     "where": {"name": "urn:dev:x:1:door"}},
     [("", True, 0)], {"filtered": 2}),
    ((48, message(sp.birth(("Flow", 7, sp.FLOAT)), "spBv1.0/plant/DBIRTH/edge1/pump1"), 48),
     {"topic": "spBv1.0/+/DDATA/+/{device}", "format": "sparkplug"},
     [("pump1/Flow", 21.5, 0)], {"rejected": 1, "filtered": 1}),
    ((49,), {"topic": "meter/main/json", "value": "value", "time": "timestamp"},
     [("", 123.4567, 0)], {}),
]  # fmt: skip


@pytest.fixture(scope="module")
def lines():
    messages = {}
    for number, line in enumerate(
        (SHARED / "cases" / "payloads.jsonl").read_text().splitlines(), 1
    ):
        case = json.loads(line)
        text = case["payload"]
        payload = bytes.fromhex(text[4:]) if text.startswith("hex:") else text
        messages[number] = message(payload, case["topic"], NOW)
    return messages


def test_every_line_is_covered(lines):
    covered = {number for sent, *_ in CASES for number in sent if isinstance(number, int)}
    assert covered == set(lines) == set(range(1, 50))


@pytest.mark.parametrize(("sent", "settings", "events", "others"), CASES)
def test_line(lines, sent, settings, events, others):
    probe = Probe(timezone="Europe/Berlin", **settings)
    probe.send(*(lines[each] if isinstance(each, int) else each for each in sent))
    assert (probe.events(), probe.others) == (events, others)
