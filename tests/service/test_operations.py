"""Changing state and config under a running service, and watching it."""

import json
import resource
import signal

import pytest

from tests.service.test_main_job import COIN_A, COINS
from tests.support.clients import retained
from tests.support.commands import cli, records_of, write
from tests.support.mosquitto import wait_until

COIN_B = "streambayes/coins/b/posterior"


def test_ten_events_a_reset_and_a_restart_leave_the_prior(broker, client, serve):
    service = serve(COINS, "--broker", broker.url)
    client.publish("coins/a/flip", *["1"] * 10, retain=True)
    client.record(COIN_A, n=10)
    service.stop()
    cli("reset", service.config, "coins")
    service.start()
    client.record(COIN_A, n=0, alpha=1, beta=1, surprise=None)
    assert json.loads(retained(broker.port)[COIN_A])["n"] == 0


def test_reset_export_and_import_while_it_runs(broker, client, serve, tmp_path):
    service = serve(COINS, "--broker", broker.url)
    client.publish_all([("coins/a/flip", "1")] * 3 + [("coins/b/flip", "0")] * 2)
    before = client.record(COIN_A, n=3)
    client.record(COIN_B, n=2)
    cli("export", service.config, "-o", tmp_path / "backup.jsonl")

    cli("reset", service.config, "coins", "a")
    client.record(COIN_A, n=0)
    client.publish_all([("coins/a/flip", "0"), ("coins/b/flip", "0")])
    client.record(COIN_A, n=1, alpha=1, beta=2)
    client.record(COIN_B, n=3)

    cli("import", service.config, tmp_path / "backup.jsonl")
    client.record(COIN_A, **before)
    client.publish("coins/a/flip", "1")
    client.record(COIN_A, n=4)

    cli("reset", service.config, "coins", "b", "--remove")
    wait_until(lambda: COIN_B not in retained(broker.port))
    assert [record["key"] for record in records_of(cli("show", service.config, "--json"))] == ["a"]


def test_sighup_reloads_and_a_bad_file_leaves_the_old_config_running(broker, client, serve):
    service = serve(COINS, "--broker", broker.url)
    client.publish("coins/a/flip", "1")
    client.record(COIN_A, n=1)

    def reload(text, pattern, times=1):
        write(service.config, text)
        service.process.send_signal(signal.SIGHUP)
        service.wait_for_log(pattern, times)

    reload("beliefs: [", "old one runs on.*not valid YAML")
    reload(COINS.replace("bernoulli", "normal"), "old one runs on.*streambayes reset")
    client.publish("coins/a/flip", "1")
    client.record(COIN_A, n=2)

    edited = COINS.replace("bernoulli", "bernoulli, prior: {alpha: 10}").replace("flip", "toss")
    reload(edited + "        queries: {high: {above: 0.5}}", "subscribed", 2)
    assert client.record(COIN_A, n=2, alpha=12)["q_high"] > 0.99
    client.publish_all([("coins/a/flip", "0"), ("coins/a/toss", "1")])
    client.record(COIN_A, n=3, beta=1)
    service.wait_for_events(3)

    reload(COINS.replace("bernoulli", "normal"), "streambayes reset", 2)
    cli("reset", service.config, "coins")
    service.wait_for_log("subscribed", 3)
    client.publish("coins/a/flip", "21.5")
    client.record(COIN_A, n=1, mean=21.5)


@pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="needs Linux to limit a running process"
)
def test_on_a_full_disk_it_stops_acking_and_loses_nothing(broker, client, serve):
    service = serve(COINS, "--broker", broker.url)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
    client.publish_all([(f"coins/{number}/flip", "1") for number in range(5000)])
    assert service.process.wait(60) == 1
    assert "is the disk full?" in service.log()
    service.start()
    client.record("streambayes/coins/4999/posterior", n=1)
    assert [record["n"] for record in records_of(cli("show", service.config, "--json"))] == [
        1
    ] * 5000


def test_metrics_health_and_json_logs(broker, client, serve):
    service = serve(COINS, "--broker", broker.url, "--log-format", "json")
    client.publish_all([("coins/a/flip", "1"), ("coins/b/flip", "1"), ("coins/b/flip", "unknown")])
    service.wait_for_events(1, "missing")
    assert service.metric("streambayes_events_total", belief="coins", outcome="applied") == 2
    assert service.metric("streambayes_keys") == 2
    assert service.metric("streambayes_commit_seconds_count") > 0
    assert "streambayes_lag_seconds" in service.http("/metrics")[1]
    wait_until(lambda: service.http("/healthz")[0] == 200)
    assert service.http("/metrics", Host="elsewhere.example")[0] == 403
    service.stop()
    last = [json.loads(line) for line in service.log().splitlines()][-1]
    assert (last["event"], last["applied"], last["missing"]) == ("stopped", 2, 1)


def test_an_address_beyond_loopback_needs_a_token(broker, serve):
    service = serve(f"    http: {{token: t0ken}}{COINS}", "--broker", broker.url)
    assert service.http("/metrics")[0] == 401
    assert service.http("/metrics", Authorization="Bearer t0ken")[0] == 200
    write(service.config, COINS)
    assert "http.token" in cli("run", service.config, "--http", "0.0.0.0:8750", status=2).stderr
