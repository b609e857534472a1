"""The journal against a model of a broker, crashing at every step of the commit order."""

import random
from collections import deque

import pytest

from streambayes.mqtt.client import REDELIVERED
from streambayes.mqtt.journal import Journal
from streambayes.store.database import Database
from streambayes.store.delivery import StoredDelivery


class Broker:
    """Identical payloads, so only packet ids tell messages apart."""

    def __init__(self, total, window):
        self.unacked, self.wire, self.inbound = deque(), deque(), deque()
        self.sent, self.total, self.window = 0, total, window

    def send(self):
        while self.sent < self.total and len(self.unacked) < self.window:
            self.unacked.append(self.sent)
            self.wire.append((self.sent, 0))
            self.sent += 1

    def read(self, packets):
        for _ in range(min(packets, len(self.inbound))):
            packet_id = self.inbound.popleft()
            if packet_id == "fence":
                self.wire.append("fence")
            else:
                self.unacked.remove(next(n for n in self.unacked if n % 65535 + 1 == packet_id))

    def reconnect(self, shuffle):
        order = list(self.unacked)
        shuffle(order)
        self.wire, self.inbound = deque((n, REDELIVERED) for n in order), deque()


@pytest.mark.parametrize(
    ("total", "window", "batch", "reorders"),
    [(3000, 20, 15, False), (5000, 200, 150, True), (300_000, 300_000, 9000, False)],
)
@pytest.mark.parametrize("seed", range(3))
def test_every_message_is_admitted_once(tmp_path, total, window, batch, reorders, seed):
    rng, broker, counted = random.Random(seed), Broker(total, window), []
    with Database(tmp_path / "s.db", create=True) as database:
        stored, journal, fencing = StoredDelivery(database), Journal(), False
        while broker.unacked or broker.sent < total:
            crash = rng.choice(["before commit", "before ack", "after ack", *[None] * 40])
            broker.send()
            fresh = []
            for _ in range(min(rng.randint(1, batch), len(broker.wire))):
                if (packet := broker.wire.popleft()) == "fence":
                    journal.fence_answered()
                    fencing = False
                elif journal.admit(7 << 16 | packet[0] % 65535 + 1 | packet[1], False):
                    fresh.append(packet[0])
            if crash != "before commit":
                stored.save_journal(journal.take_change())
                counted += fresh
            if crash in (None, "after ack"):
                broker.inbound += journal.take_acks()
                if not fencing:
                    journal.fence_sent()
                    broker.inbound.append("fence")
                    fencing = True
            broker.read(rng.choice([0, batch // 2, 10 * batch]))
            if crash:
                broker.reconnect(rng.shuffle if reorders else lambda order: None)
                journal, fencing = stored.load_journal(), False
    assert sorted(counted) == list(range(total))


def test_a_lost_session_empties_the_journal():
    journal = Journal()
    journal.admit(5, False)
    journal.take_change()
    journal.reconnected(session_present=False)
    assert journal.admit(5 | REDELIVERED, False)


def test_a_redelivery_with_another_payload_is_new():
    journal = Journal()
    journal.admit(1 << 16 | 5, False)
    journal.reconnected(session_present=True)
    assert journal.admit(2 << 16 | 5 | REDELIVERED, False)
