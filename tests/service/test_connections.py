"""Logins, TLS, websockets, old brokers and strict brokers, against Mosquitto."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import trustme

from streambayes.mqtt.embedded import free_port
from tests.service.test_main_job import COIN_A, COINS
from tests.support.clients import Client
from tests.support.commands import cli, write
from tests.support.mosquitto import Mosquitto, program, wait_until
from tests.support.proxy import Proxy

OPEN = "allow_anonymous true"
SECRET = "s3cr/et:#word"


@pytest.fixture
def second_listener(tmp_path, cleanup):
    """A broker with an open listener for the test's client, and this one for the service."""

    def start(settings):
        port = free_port()
        listeners = f"{OPEN}\nlistener {port} 127.0.0.1\n{settings}"
        broker = cleanup.enter_context(Mosquitto(tmp_path, listeners, "per_listener_settings true"))
        return port, cleanup.enter_context(Client(broker.port, "streambayes/#"))

    return start


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, identity in (("server", "127.0.0.1"), ("client", "service.test")):
        issued = authority.issue_cert(identity)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    files = {"cafile": "ca.pem", "certfile": "server.pem", "keyfile": "server.key"}
    return "\n".join([OPEN, *(f"{setting} {tmp_path / name}" for setting, name in files.items())])


def assert_works(client, count=1500):
    client.publish("coins/a/flip", *["1"] * count)
    client.record(COIN_A, n=count)


def refusal(tmp_path, broker_settings, status=1):
    config = write(tmp_path / "refused.yaml", f"    broker: {broker_settings}{COINS}")
    return cli("run", config, "--http", "off", status=status).stderr


@pytest.mark.parametrize("scheme", ["mqtts", "ws", "wss"])
def test_tls_and_websockets(second_listener, certificates, serve, scheme):
    settings = OPEN if scheme == "ws" else certificates
    port, client = second_listener(settings + "\nprotocol websockets" * scheme.startswith("ws"))
    tls = "" if scheme == "ws" else ", tls: {ca: ca.pem}"
    serve(f'    broker: {{url: "{scheme}://127.0.0.1:{port}"{tls}}}{COINS}')
    assert_works(client, 900)


def test_an_untrusted_certificate_or_the_wrong_name_is_refused(
    second_listener, certificates, tmp_path
):
    port, _ = second_listener(certificates)
    assert "not trusted" in refusal(tmp_path, f"mqtts://127.0.0.1:{port}")
    assert "mismatch" in refusal(
        tmp_path, f'{{url: "mqtts://localhost:{port}", tls: {{ca: ca.pem}}}}'
    )
    assert "nope.pem" in refusal(
        tmp_path, f'{{url: "mqtts://localhost:{port}", tls: {{ca: nope.pem}}}}', 2
    )


def test_client_certificates(second_listener, certificates, serve, tmp_path):
    port, client = second_listener(f"{certificates}\nrequire_certificate true")
    url = f"mqtts://127.0.0.1:{port}"
    assert "cert" in refusal(tmp_path, f'{{url: "{url}", tls: {{ca: ca.pem}}}}')
    tls = "{ca: ca.pem, cert: client.pem, key: client.key}"
    serve(f'    broker: {{url: "{url}", tls: {tls}}}{COINS}')
    assert_works(client, 10)


@pytest.fixture
def logins(tmp_path):
    file = tmp_path / "passwords"
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", file, "ada", SECRET], check=True)
    return f"allow_anonymous false\npassword_file {file}"


@pytest.mark.parametrize(
    "login",
    [
        'url: "mqtt://127.0.0.1:{port}", username: ada, password: "${{PASSWORD}}"',
        'url: "mqtt://127.0.0.1:{port}", username: ada, password_file: secret',
        'url: "mqtt://ada:s3cr%2Fet%3A%23word@127.0.0.1:{port}"',
    ],
)
def test_passwords_work_and_stay_out_of_the_log(second_listener, logins, serve, tmp_path, login):
    port, client = second_listener(logins)
    write(tmp_path / "secret", f"{SECRET}\r\n")
    environment = os.environ | {"PASSWORD": SECRET}
    service = serve(f"    broker: {{{login.format(port=port)}}}{COINS}", env=environment)
    assert_works(client, 10)
    service.stop()
    assert "s3cr" not in service.log()


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
def test_a_wrong_password_is_a_clear_error(second_listener, logins, tmp_path, protocol):
    port, _ = second_listener(logins)
    error = refusal(tmp_path, f'{{url: "mqtt://ada:wr0ng@127.0.0.1:{port}", protocol: {protocol}}}')
    assert "refused the login" in error
    assert "wr0ng" not in error


def test_a_refused_subscription_is_a_clear_error(tmp_path):
    # Mosquitto's acl_file grants any subscription and then withholds messages; its plugin refuses.
    libraries = Path(program("mosquitto")).resolve().parents[1] / "lib"
    plugin = next(libraries.glob("**/mosquitto_dynamic_security.so"))
    rules = '{"defaultACLAccess": {"publishClientSend": true, "subscribe": false}}'
    settings = f"plugin {plugin}\nplugin_opt_config_file {write(tmp_path / 'rules.json', rules)}"
    with Mosquitto(tmp_path, settings=settings) as broker:
        assert "refused the subscription to 'coins/+/flip'" in refusal(tmp_path, broker.url)


def test_refused_records_are_logged_and_make_the_service_unhealthy(
    second_listener, serve, tmp_path
):
    rules = write(tmp_path / "acl", "topic read coins/#\ntopic write streambayes/status\n")
    port, client = second_listener(f"{OPEN}\nacl_file {rules}")
    service = serve(COINS, "--broker", f"mqtt://127.0.0.1:{port}")
    client.publish("coins/a/flip", "1")
    service.wait_for_log("refused to publish.*Not authorized")
    assert service.http("/healthz")[0] == 503


@pytest.mark.parametrize("answer", [b"\x20\x02\x00\x01", b""], ids=["refuses", "hangs up"])
def test_falling_back_to_3_1_1(broker, client, serve, answer):
    with Proxy(broker.port, lambda connect: answer if b"MQTT\x05" in connect else None) as old:
        service = serve(COINS, "--broker", old.url)
        assert "mqtt=3.1.1" in service.log()
        assert_works(client, 10)


def test_a_broker_that_is_not_up_yet(tmp_path, serve, cleanup):
    broker = Mosquitto(tmp_path)
    service = serve(COINS, "--broker", broker.url, wait=False)
    service.wait_for_log("will keep trying")
    assert service.http("/healthz")[0] == 503
    cleanup.enter_context(broker)
    service.wait_for_log("subscribed")
    assert_works(cleanup.enter_context(Client(broker.port, "streambayes/#")), 10)


def test_stopping_while_the_broker_is_away(serve):
    service = serve(COINS, "--broker", f"mqtt://127.0.0.1:{free_port()}", wait=False)
    service.wait_for_log("will keep trying")
    service.stop()
    assert "applied=0" in service.log()


def test_the_brokers_stated_limits_are_obeyed(tmp_path, serve):
    limits = (
        "retain_available false\nmax_packet_size 700\nmax_inflight_messages 2\nset_tcp_nodelay true"
    )
    with (
        Mosquitto(tmp_path, settings=limits) as broker,
        Client(broker.port, "streambayes/#") as client,
    ):
        service = serve(f"    output: {{every: event}}{COINS}", "--broker", broker.url)
        client.publish(f"coins/{'x' * 250}/flip", "1")
        service.wait_for_log("over the broker's limit of 700 bytes")
        assert_works(client, 200)
        assert service.metric("streambayes_reconnects_total") == 0


def test_a_broker_that_takes_only_qos_0(tmp_path, serve):
    with (
        Mosquitto(tmp_path, f"{OPEN}\nmax_qos 0") as broker,
        Client(broker.port, "streambayes/#") as client,
    ):
        service = serve(COINS, "--broker", broker.url)
        service.wait_for_log("grants only QoS 0")
        client.publish("coins/a/flip", "1", "1", qos=0)
        client.record(COIN_A, n=2)


def test_two_stores_share_a_broker_and_one_store_is_not_shared(broker, client, serve, tmp_path):
    first = serve(COINS, "--broker", broker.url)
    error = cli("run", first.config, "--broker", broker.url, status=1).stderr
    assert "already using this store" in error
    first.stop()
    shutil.copy(tmp_path / "config.db", tmp_path / "copy.db")
    first.start()
    others = [serve(COINS, "--broker", broker.url, name=name) for name in ("new.yaml", "copy.yaml")]
    client.publish("coins/a/flip", *["1"] * 50)
    for service in (first, *others):
        service.wait_for_events(50)
        assert service.metric("streambayes_reconnects_total") == 0
    wait_until(lambda: first.metric("streambayes_journal_entries") == 0)
