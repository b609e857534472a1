"""Logs as tests, and records as CSV."""

import csv
import json
from pathlib import Path

import pytest

from streambayes.testing import assert_replay, assert_same_records, replay
from tests.replay.conftest import native
from tests.support.commands import write

MIXED = """
    beliefs:
      heat: {input: {topic: t, key: who, value: heat}, model: normal}
      door: {input: {topic: t, key: who, value: open}, model: bernoulli}
"""
KEYS = ["=1+1", "+1", "-5", "@SUM(A1)", "'quoted", "007", "7", 'a,"b"\nc', "é"]


@pytest.fixture
def log(run):
    return write(Path("log"), native([20, 21, 23]))


@pytest.mark.parametrize("saved", ["saved.jsonl", "saved.csv"])
def test_saved_records_match_until_the_log_changes(run, log, saved):
    run("replay", "rooms.yaml", log, "-o", saved)
    done = run("replay", "rooms.yaml", log, "--expect", saved, "--tolerance", 0)
    assert (done.stdout, "all 3 records match" in done.stderr) == ("", True)
    assert_replay("rooms.yaml", log, saved)

    log.write_text(native([20, 21, 23.0003]))
    error = run("replay", "rooms.yaml", log, "--expect", saved, status=1).stderr
    assert "1 of 3 records differ\nrecord 3 (belief='heat' key='a' n=3)" in error
    assert "  mean: 21.3334333" in error
    assert ", expected 21.3333333" in error
    with pytest.raises(AssertionError, match="1 of 3 records differ"):
        assert_replay("rooms.yaml", log, saved)
    run("replay", "rooms.yaml", log, "--expect", saved, "--tolerance", 1e-2)
    run("replay", "rooms.yaml", log, "--expect", saved, "--abs-tolerance", 1e-2)


@pytest.mark.parametrize(
    ("values", "report"),
    [([20, 21], "2 records, expected 3"), ([20, 21, 23, 1], "4 records, expected 3")],
)
def test_the_number_of_records_counts(run, log, values, report):
    run("replay", "rooms.yaml", log, "-o", "saved")
    log.write_text(native(values))
    assert report in run("replay", "rooms.yaml", log, "--expect", "saved", status=1).stderr


def test_only_the_first_differences_are_shown(run, log):
    log.write_text(native(range(100)))
    run("replay", "rooms.yaml", log, "-o", "saved")
    log.write_text(native(range(1, 101)))
    error = run("replay", "rooms.yaml", log, "--expect", "saved", status=1).stderr
    assert "100 of 100 records differ" in error
    assert len(error.splitlines()) < 50


def test_a_saved_record_may_leave_fields_out_but_not_invent_them(run, log):
    assert_replay("rooms.yaml", log, [{"n": 3, "mean": 21.33}], final=True, tolerance=1e-3)
    with pytest.raises(AssertionError, match="median: absent, expected 21"):
        assert_replay("rooms.yaml", log, [{"median": 21}], final=True)
    with pytest.raises(AssertionError, match="n: 3, expected 4"):
        assert_replay("rooms.yaml", log, [{"n": 4}], final=True, tolerance=1)
    with pytest.raises(AssertionError, match="expected absent"):
        assert_same_records(replay("rooms.yaml", log, final=True), [{"n": 3}])


@pytest.mark.parametrize(
    ("text", "status", "report"),
    [
        (None, 2, "No such file"),
        ("", 1, "3 records, expected 0"),
        ('{"n": 1}\n\n{"n": \n', 2, "saved:3: not a saved record"),
        ("{}\n", 2, "no fields"),
        ("n,mean\n1\n", 2, "saved:2: not a saved record"),
    ],
)
def test_an_unusable_file_of_records(run, log, text, status, report):
    if text is not None:
        Path("saved").write_text(text)
    assert report in run("replay", "rooms.yaml", log, "--expect", "saved", status=status).stderr


def test_output_never_replaces_the_expected_records(run, log):
    run("replay", "rooms.yaml", log, "-o", "saved")
    run("replay", "rooms.yaml", log, "-o", "saved", "--expect", "saved", status=2)


def test_csv_has_every_beliefs_fields_and_no_formulas(run):
    payloads = (json.dumps({"who": key, "heat": -3, "open": True}) for key in KEYS)
    config, log = write(Path("c.yaml"), MIXED), write(Path("log"), native(payloads, "t"))
    run("replay", config, log, "--final", "-o", "out.csv")
    with Path("out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    heat, door = rows[: len(KEYS)], rows[len(KEYS) :]
    assert [row["key"] for row in heat] == ["'" + key for key in KEYS[:5]] + KEYS[5:]
    assert (heat[0]["mean"], heat[0]["pred_p"], door[0]["alpha"]) == ("-3.0", "", "2.0")
    run("replay", config, log, "--final", "--expect", "out.csv", "--tolerance", 0)
