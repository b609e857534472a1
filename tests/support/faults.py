"""Identical payloads through a service that is killed, cut off or robbed of its broker.

python -m tests.support.faults kill 3.1.1 --rounds 100 --messages 1000000
"""

import argparse
import itertools
import random
import signal
import sqlite3
import struct
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.commands import COMMAND, Running, write
from tests.support.flood import flood
from tests.support.mosquitto import Mosquitto, wait_until
from tests.support.proxy import Proxy

FAULTS = ("kill", "cut", "stall", "restart")

_FORGETFUL = """
from streambayes.cli import main
from streambayes.mqtt.journal import Journal
Journal._find = lambda self, receipt: None
main()
"""
WITHOUT_JOURNAL = (sys.executable, "-c", _FORGETFUL)


def stored_count(store, key):
    """Read straight from the file, to time a fault while the service is busy."""
    with closing(sqlite3.connect(store, timeout=30)) as sql:
        found = sql.execute("SELECT row FROM states WHERE key = ?", (key,)).fetchone()
    return int(struct.unpack_from("<d", found[0])[0]) if found else 0


def count_through_faults(folder, fault, protocol, rounds, messages, backlog=False, command=COMMAND):
    """How many events the service counted. With `backlog` all are sent before the first fault."""
    rng, store = random.Random(0), folder / "config.db"
    with Mosquitto(folder) as broker, Proxy(broker.port) as proxy:
        url = proxy.url if fault in ("cut", "stall") else broker.url
        config = f"""
            broker: {{url: "{url}", protocol: "{protocol}", keepalive: 2s}}
            beliefs:
              coins: {{input: {{topic: "coins/{{coin}}"}}, model: bernoulli}}
        """
        with Running(write(folder / "config.yaml", config), command=command) as service:
            if backlog:
                service.stop()
                flood(broker.port, itertools.repeat((b"coins/a", b"1"), messages))
                service.start(wait=False)
            share = messages // rounds
            for done in range(rounds):
                count = 0 if backlog else share + (messages % rounds if done == 0 else 0)
                before = stored_count(store, "a")
                # Held back while they are sent, so that the fault finds the service at work.
                service.process.send_signal(signal.SIGSTOP)
                flood(broker.port, itertools.repeat((b"coins/a", b"1"), count))
                service.process.send_signal(signal.SIGCONT)
                if fault == "stall":
                    rng.choice([proxy.upstream, proxy.downstream]).clear()
                    time.sleep(rng.choice([0.2, 0.5, 1, 5]))
                    rng.choice([proxy.cut, proxy.flow])()
                    continue
                moment = max(done * share + rng.randrange(share), before + 1)
                _wait_for_count(store, min(moment, messages))
                time.sleep(rng.uniform(0, 0.02))
                if fault == "kill":
                    service.kill()
                    service.start(wait=False)
                elif fault == "cut":
                    proxy.cut()
                else:
                    broker.stop()
                    broker.start()
            # Delivery is in order, so once this one is counted, all before it have been.
            flood(broker.port, [(b"coins/end", b"1")])
            wait_until(lambda: stored_count(store, "end"), 600, "the last message")
            service.stop()
    return stored_count(store, "a")


def _wait_for_count(store, count):
    deadline = time.monotonic() + 120
    while stored_count(store, "a") < count:
        assert time.monotonic() < deadline, f"stuck at {stored_count(store, 'a')} of {count}"
        time.sleep(0.003)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=FAULTS)
    parser.add_argument("protocol", choices=["5", "3.1.1"])
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--backlog", action="store_true")
    parser.add_argument("--without-journal", action="store_true")
    given = vars(parser.parse_args())
    command = WITHOUT_JOURNAL if given.pop("without_journal") else COMMAND
    with tempfile.TemporaryDirectory() as scratch:
        counted = count_through_faults(Path(scratch), **given, command=command)
    print(f"{given}: counted {counted}, a difference of {counted - given['messages']}")
    sys.exit(counted != given["messages"])
