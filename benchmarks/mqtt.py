"""Throughput and latency through Mosquitto at QoS 1, with 1,000 keys and commits on.

python -m benchmarks.mqtt [--stock-broker] [--protocol 3.1.1]
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import random
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.support.commands import Running, cli, records_of, write
from tests.support.flood import connect, flood, packet, text
from tests.support.mosquitto import TUNED, Mosquitto

KEYS = 1000
LAST = (b"plant/last/inspection", b'{"failed": true}')
# The stock window of 20. A queue of the stock length would drop most of a flood.
STOCK = "max_queued_messages 2000000\nset_tcp_nodelay true"


def inspections(count):
    rng = random.Random(0)
    for serial in range(count):
        payload = {"failed": rng.random() < 0.1, "serial": serial, "station": "camera-2"}
        yield f"plant/line{rng.randrange(KEYS)}/inspection".encode(), json.dumps(payload).encode()


def subscriber(port, topic, qos=0):
    connection, reader = connect(port)
    connection.sendall(packet(0x82, b"\0\1" + text(topic) + bytes([qos])))
    reader.read(5)
    return connection, reader


def read_packet(reader):
    reader.read(1)
    length = shift = 0
    while (digit := reader.read(1)[0]) & 128:
        length, shift = length | (digit & 127) << shift, shift + 7
    return reader.read(length | digit << shift)


def count_in(record):
    return json.loads(record[record.index(b'{"belief"') :])["n"]


def rate(port, count):
    """Events a second, from the first publish until the last event's record arrives."""
    messages = [*inspections(count - 1), LAST]
    connection, reader = subscriber(port, b"streambayes/defects/last/posterior")
    with connection:
        began = time.perf_counter()
        flood(port, messages)
        read_packet(reader)
        return count / (time.perf_counter() - began)


def longest_pause(port, count):
    """Seconds between two records of a key that keeps changing, at worst, during a flood."""
    connection, reader = subscriber(port, b"streambayes/defects/line0/posterior")
    messages, times = list(inspections(count)), []
    total = sum(topic == b"plant/line0/inspection" for topic, _ in messages)
    with connection:
        threading.Thread(target=flood, args=(port, messages)).start()
        while not times or count_in(read_packet(reader)) < total:
            times.append(time.perf_counter())
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def broker_limit(port, count):
    """What the broker delivers to a subscriber that does nothing but ack."""
    messages = list(inspections(count))
    connection, _ = subscriber(port, b"plant/#", qos=1)
    publisher = multiprocessing.get_context("fork").Process(target=flood, args=(port, messages))
    began, waiting, data = time.perf_counter(), count, b""
    publisher.start()
    with connection:
        while waiting:
            data += connection.recv(1 << 16)
            acks, at = [], 0
            while at + 2 <= len(data) and at + 2 + data[at + 1] <= len(data):  # all under 128 bytes
                packet_id = at + 4 + data[at + 3]
                acks.append(b"\x40\x02" + data[packet_id : packet_id + 2])
                at += 2 + data[at + 1]
            connection.sendall(b"".join(acks))
            data, waiting = data[at:], waiting - len(acks)
    publisher.join()
    return count / (time.perf_counter() - began)


def latencies(port, per_second, seconds):
    """Milliseconds from each publish to its record. The sender never waits for the answers."""
    messages = list(inspections(per_second * seconds))
    listener, reader = subscriber(port, b"streambayes/+/+/posterior")
    publisher, _ = connect(port)
    sent, answered, delays = defaultdict(list), Counter(), []

    def publish():
        began = time.perf_counter()
        for serial, (topic, payload) in enumerate(messages, 1):
            time.sleep(max(began + serial / per_second - time.perf_counter(), 0))
            sent[topic.split(b"/")[1]].append(time.perf_counter())
            publisher.sendall(packet(0x32, text(topic) + struct.pack("!H", serial) + payload))

    with listener, publisher:
        threading.Thread(target=publish).start()
        while len(delays) < len(messages):
            record, now = read_packet(reader), time.perf_counter()
            key = record[2:].split(b"/")[2]
            count = count_in(record)
            delays += [1000 * (now - then) for then in sent[key][answered[key] : count]]
            answered[key] = count
    return delays


@contextlib.contextmanager
def fresh_broker(settings):
    # Here and not in /tmp, which may be memory: commits must reach a disk.
    scratch = tempfile.TemporaryDirectory(dir=Path.cwd())
    with scratch as folder, Mosquitto(Path(folder), settings=settings) as broker:
        yield broker


@contextlib.contextmanager
def service(settings, every, protocol, expected=None):
    with fresh_broker(settings) as broker:
        config = f"""
            broker: {{url: "{broker.url}", protocol: "{protocol}"}}
            output: {{every: {every}}}
            beliefs:
              defects:
                input: {{topic: "plant/{{line}}/inspection", value: failed}}
                model: {{type: bernoulli}}
        """
        with Running(write(broker.folder / "config.yaml", config)) as running:
            yield broker.port, running
            running.stop()
            counted = sum(r["n"] for r in records_of(cli("show", running.config, "--json")))
            assert expected in (None, counted), f"{counted} events were stored, not {expected}"


def script_rate(settings, count):
    with fresh_broker(settings) as broker:
        command = [sys.executable, "-m", "benchmarks.peers.aiomqtt_river", str(broker.port)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as script:
            try:
                script.stdout.readline()
                return rate(broker.port, count)
            finally:
                script.kill()


def service_rate(settings, every, protocol, count):
    with service(settings, every, protocol, count) as (port, _):
        return rate(port, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-broker", action="store_true")
    parser.add_argument("--protocol", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    settings = STOCK if options.stock_broker else TUNED

    def raw():
        with fresh_broker(settings) as broker:
            return broker_limit(broker.port, 200_000)

    contenders = {
        "aiomqtt + River script": lambda: script_rate(settings, 15_000),
        "streambayes, every: event": lambda: service_rate(
            settings, "event", options.protocol, 60_000
        ),
        "streambayes, default": lambda: service_rate(settings, "latest", options.protocol, 200_000),
        "the broker alone": raw,
    }
    baseline = None
    for name, measure in contenders.items():
        median = statistics.median(measure() for _ in range(options.repeats))
        baseline = baseline or median
        print(f"{name:28}{median:9,.0f} events/s {median / baseline:6.1f}x", flush=True)
    with service(settings, "latest", options.protocol) as (port, _):
        print(f"a key's longest wait for a record under load: {longest_pause(port, 200_000):.2f} s")
    for every in ("latest", "event"):
        with service(settings, every, options.protocol, 5000) as (port, _):
            cuts = statistics.quantiles(latencies(port, 500, 10), n=100)
        print(f"latency at 500/s, every: {every:7} median {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms")


if __name__ == "__main__":
    main()
