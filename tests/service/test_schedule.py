"""What the service publishes apart from each key's latest record."""

import json

import numpy as np
import pytest

from streambayes import Belief
from streambayes.testing import assert_same_records
from tests.support.commands import cli, records_of
from tests.support.mosquitto import wait_until
from tests.support.places import ROOT


def test_silence_is_published_on_ticks_and_replay_gives_the_same_numbers(
    broker, client, serve, tmp_path
):
    config = """
        beliefs:
          rings:
            input: {topic: bell}
            model: {type: poisson, per: 1m, prior: {shape: 1, rate: 1}}
            tick: 300ms
    """
    service = serve(config, "--broker", broker.url)
    client.publish("bell", "ding", b"\xff")
    topic = "streambayes/rings/posterior"
    wait_until(lambda: len({r["as_of"] for r in client.records(topic) if r["n"] == 2}) > 4)
    live = {(record["n"], record["as_of"]): record for record in client.records(topic)}
    last = list(live.values())[-1]
    assert last["rate"] > 1.01

    times = {record["n"]: record["time"] for record in live.values()}
    log = tmp_path / "log.jsonl"
    log.write_text(
        "\n".join(json.dumps({"tst": t, "topic": "bell", "payload": "x"}) for t in times.values())
    )
    replayed = records_of(cli("replay", service.config, log, "--ticks", "--until", last["as_of"]))
    ticks = {(record["n"], record["as_of"]): record for record in replayed}
    for moment, record in live.items():
        assert_same_records([ticks[moment]], [record])


def test_an_alarm_is_never_skipped_under_load(broker, client, serve):
    values = np.random.default_rng(0).normal(20, 1, 12_000)
    values[9000] = 60
    expected = [record["n"] for record in Belief("auto").trace(values) if record["anomaly"]]
    service = serve("beliefs: {x: {input: t, model: auto}}", "--broker", broker.url)
    service.stop()
    client.publish("t", *map(str, values))
    service.start()
    client.record("streambayes/x/posterior", n=12_000)
    records = client.records("streambayes/x/posterior")
    assert len(records) < 6000
    assert 9001 in expected
    assert 9001 in [record["n"] for record in records if record["anomaly"]]


def test_the_comparison_has_a_topic_of_its_own(broker, client, serve):
    service = serve((ROOT / "configs/ab-test.yaml").read_text(), "--broker", broker.url)
    client.publish("shop/visit", {"page": "A", "bought": False}, {"page": "B", "bought": True})
    record = client.record("streambayes/conversion/best", n=2, best="B")
    assert record["p_best_B"] == pytest.approx(5 / 6, abs=1e-8)
    assert records_of(cli("show", service.config, "--json"))[-1] == record
