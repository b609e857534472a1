"""Event times: their spellings, zones, and the rule for late events and bad clocks."""

import math
from zoneinfo import ZoneInfo

import pytest

from streambayes.errors import Rejected
from streambayes.times import parse_time
from tests.inputs.probe import Probe
from tests.support.engines import NOON, engine_for, feed, message

BERLIN = ZoneInfo("Europe/Berlin")
HOUR, DAY = 3600, 86_400


@pytest.mark.parametrize(
    "raw",
    [
        *(
            "2026-03-01T12:00:00Z",
            "2026-03-01t12:00:00z",
            " 2026-03-01T12:00Z ",
            "20260301T120000Z",
        ),
        *("2026-03-01T13:00:00+01:00", "2026-03-01T13:00:00+0100", "2026-03-01 13:00:00+01"),
        *("2026-03-01T07:00:00-05:00", "2026-03-01 13:00:00 +0100", "2026-03-01T13:00:00Z+0100"),
        *("2026-03-01T12:00:00.000000000Z", "2026-03-01T12:00:00,0Z", "2026-03-01 12:00:00 UTC"),
        *("2026-03-01T13:00:00+01:00[Europe/Berlin]", "2026-03-01 13:00:00 +0100 CET"),
        *("2026-03-01 12:00:00 +0000 UTC", "2026-03-01T11:59:60Z", "2026-02-28T24:00:00-12:00"),
        *("2026-03-01T13:00:00", "2026-03-01 13:00", "2026/03/01 13:00:00", "20260301 130000"),
        *(int(NOON) * 1000**power for power in range(4)),
        *(NOON, "1772366400", " 1772366400000 ", "1.7723664e9"),
    ],
)
def test_spellings(raw):
    assert parse_time(raw, BERLIN) == NOON


@pytest.mark.parametrize("raw", ["noon", "13:00", "2026-13-01", "1_772_366_400", True, [], 10**400])
def test_what_is_no_time(raw):
    with pytest.raises(Rejected, match="is not a time"):
        parse_time(raw)


def test_summer_time_and_the_hour_that_it_skips():
    assert parse_time("2026-07-01 14:00", BERLIN) == parse_time("2026-07-01T12:00Z")
    assert parse_time("2026-03-29 02:30", BERLIN, NOON) == parse_time("2026-03-29T01:30Z")


def steps_through_the_repeated_hour(clocks, minutes, timed):
    start = parse_time("2026-10-25T00:00Z") - NOON - 60 * minutes
    sent = [
        message(
            {"x": 1, "t": t and f"2026-10-25 {t}"},
            at=start + 60 * minutes * n if timed else math.nan,
        )
        for n, t in enumerate(clocks)
    ]
    times = Probe(timezone="Europe/Berlin", value="x", time="t").send(*sent).times
    return [(time - start) / 60 / minutes for time in times if time == time]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("minutes", "clocks"),
    [
        (20, "01:40 02:00 02:20 02:40 02:00 02:20 02:40 03:00"),
        (30, "01:30 02:00 02:30 02:00 02:30"),
    ],
)
def test_the_repeated_hour(minutes, clocks, timed):
    steps = steps_through_the_repeated_hour(clocks.split(), minutes, timed)
    assert steps == list(range(len(clocks.split())))


def test_an_absent_time_does_not_lose_the_repeated_hour():
    clocks = ["01:50", *(f"02:{tens}0" for tens in range(6)), "02:00", None, "02:20"]
    assert steps_through_the_repeated_hour(clocks, 10, timed=False) == [*range(8), 9]


def weight(*events):
    """The data's weight after (stamp, arrival) events, with a half-life of an hour."""
    engine = engine_for("bernoulli", belief={"half_life": "1h"}, value="x", time="t")
    records, reasons = feed(engine, *(message({"x": 1, "t": t}, at=at) for t, at in events))
    assert (records[-1]["n"], reasons) == (len(events), [])
    return pytest.approx(records[-1]["alpha"] - 1)


def test_event_time_drives_forgetting():
    assert weight((NOON - HOUR, 0), (NOON, 0)) == 1.5


def test_a_late_event_counts_in_full_and_turns_no_clock_back():
    assert weight((NOON, 0), (NOON - HOUR, 0), (NOON + HOUR, HOUR)) == 2


BAD_CLOCKS = [
    *(None, "", 0, 9, -1, "1970-01-01T00:00:09", "2000-01-01T00:00:00Z", "0001-01-01T00:00:00Z"),
    *("0000-00-00 00:00:00", "2036-02-07T06:28:16Z", 2**32 - 1, "9999-12-31T23:59:59Z"),
]


@pytest.mark.parametrize("bad", BAD_CLOCKS)
def test_a_bad_clock_neither_freezes_nor_erases(bad):
    assert weight((NOON, 0), (bad, HOUR), (NOON + 2 * HOUR, 2 * HOUR)) == 1.75
    assert weight((bad, 0), (NOON + HOUR, HOUR), (NOON + 2 * HOUR, 2 * HOUR)) == 1.75
    assert weight((bad, 0), (bad, HOUR), (bad, 2 * HOUR)) == 1.75


@pytest.mark.parametrize("bad", BAD_CLOCKS)
def test_a_bad_clock_in_the_midst_of_a_backlog(bad):
    start = NOON - 7 * DAY
    assert weight((start, 0), (bad, 0), (start + HOUR, 0)) == 2


def test_an_unreadable_time_is_rejected():
    assert (
        "'soon' is not a time" in Probe(value="x", time="t").send({"x": 1, "t": "soon"}).reasons[0]
    )
