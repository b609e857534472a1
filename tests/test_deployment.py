"""The files that run the service elsewhere agree with the product."""

import configparser
import shlex

from ruamel.yaml import YAML

from tests.support.clients import Client
from tests.support.commands import Running
from tests.support.mosquitto import TUNED, Mosquitto
from tests.support.places import ROOT

COMPOSE = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]


def test_compose_keeps_ports_on_loopback_and_checks_health():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:1883:1883"]
    assert all("healthcheck" in service and service["volumes"] for service in COMPOSE.values())
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text()


def test_the_composed_broker_and_the_command_lines_run(tmp_path):
    included = tmp_path / "conf.d"
    included.mkdir()
    (included / "streambayes.conf").write_text(TUNED)
    composed = (ROOT / "deploy/mosquitto-compose.conf").read_text()
    # The harness supplies the listener, on loopback, and the folder for persistence.
    kept = [
        line for line in composed.splitlines() if not line.startswith(("listener", "persistence_"))
    ]
    settings = "\n".join(kept).replace("/mosquitto/config/conf.d", str(included))
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(ROOT / "deploy/streambayes.service")
    config = tmp_path / "config.yaml"
    config.write_text((ROOT / "configs/defects.yaml").read_text())
    commands = [COMPOSE["streambayes"]["command"], shlex.split(unit["Service"]["ExecStart"])[1:]]
    with (
        Mosquitto(tmp_path, settings, "") as broker,
        Client(broker.port, "streambayes/#") as client,
    ):
        for count, (verb, _, *options) in enumerate(commands, 1):
            assert verb == "run"
            local = [
                "--store",
                tmp_path / "beliefs.db",
                "--broker",
                broker.url,
            ]  # the last one wins
            with Running(config, *options, *local) as service:
                client.publish("plant/a/inspection", {"result": {"failed": True}})
                client.record("streambayes/defects/a/posterior", n=count)
                service.stop()
    assert (broker.folder / "mosquitto.db").exists()
