"""The sending side: a queue that reaches the broker in order, across reconnections."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import structlog
from paho.mqtt.reasoncodes import ReasonCode

from streambayes.mqtt.connection import Connection, Limits
from streambayes.mqtt.dialer import Dialer

log = structlog.get_logger()

_HEADER_BYTES = 10  # the most that a PUBLISH adds to its topic and payload
_STRIKES, _SHUNNED_SECONDS = 3, 60


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    ticket: int = 0
    """For the caller to tell its messages apart."""
    is_retry: bool = False


class Sender:
    """It has a connection of its own, so its confirmations never wait behind a backlog."""

    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.queue: deque[Outgoing] = deque()
        self.sent = self.refused = 0
        self.on_connected: Callable[[], None] = lambda: None
        self.on_done: Callable[[Outgoing], None] = lambda message: None
        self.on_room: Callable[[], None] = lambda: None
        self.on_refused: Callable[[Outgoing, str], None] = lambda message, reason: None
        self._connection: Connection | None = None
        self._in_flight: dict[int, Outgoing] = {}
        self._progress = asyncio.Event()
        self._suspects = 0
        self._strikes: dict[str, tuple[int, float]] = {}

    @property
    def connected(self) -> bool:
        return self._connection is not None

    def unconfirmed(self) -> int:
        return len(self.queue) + len(self._in_flight)

    async def run(self) -> None:
        while True:
            self._connection = connection = await self.dialer.connect()
            try:
                connection.on_confirmed = self._confirmed
                connection.resume()
                self.on_connected()
                self._pump()
                reason = await asyncio.shield(connection.closed)
                log.warning("lost the connection that publishes", reason=reason)
            finally:
                self._connection = None
                connection.abort("stopped")
                self._blame(list(self._in_flight.values()))
                self.queue.extendleft(reversed(self._in_flight.values()))
                self._in_flight.clear()

    def _blame(self, in_flight: list[Outgoing]) -> None:
        """An MQTT 3.1.1 broker refuses by hanging up. Sending these singly finds the culprit."""
        self._suspects = max(self._suspects, len(in_flight))
        if len(in_flight) == 1:
            topic = in_flight[0].topic
            self._strikes[topic] = self._strikes.get(topic, (0, 0))[0] + 1, time.monotonic()

    def _obstacle(self, message: Outgoing, limits: Limits) -> str | None:
        if len(message.topic.encode()) + len(message.payload) + _HEADER_BYTES > limits.packet_bytes:
            return f"over the broker's limit of {limits.packet_bytes} bytes"
        strikes, last = self._strikes.get(message.topic, (0, 0))
        shunned = strikes >= _STRIKES and time.monotonic() - last < _SHUNNED_SECONDS
        return "it hangs up on this message" if shunned else None

    def send(self, messages: Iterable[Outgoing]) -> None:
        self.queue.extend(messages)
        self._pump()

    async def drain(self, down_to: int, patience: float, deadline: float | None = None) -> None:
        """Wait for the backlog to shrink, while the broker answers within `patience` seconds."""
        try:
            async with asyncio.timeout(deadline):
                while self.unconfirmed() > down_to:
                    self._progress.clear()
                    async with asyncio.timeout(patience):
                        await self._progress.wait()
        except TimeoutError:
            pass

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.disconnect()

    def _pump(self) -> None:
        connection = self._connection
        if connection is None or connection.closed.done() or not self.queue:
            return
        limits = connection.limits
        while self.queue and len(self._in_flight) < (1 if self._suspects else limits.window):
            topic, payload, qos, retain, _, _ = message = self.queue.popleft()
            if obstacle := self._obstacle(message, limits):
                self._finish(message, obstacle)
                continue
            sent = connection.publish(
                topic, payload, min(qos, limits.qos), retain and limits.retain
            )
            self._in_flight[sent] = message
        connection.flush()

    def _confirmed(self, answers: list[tuple[int, ReasonCode]]) -> None:
        for packet_id, reason in answers:
            if message := self._in_flight.pop(packet_id, None):
                self._finish(message, str(reason) if reason.is_failure else None)
        self._pump()
        self._progress.set()
        self.on_room()

    def _finish(self, message: Outgoing, refusal: str | None) -> None:
        if self._suspects:
            self._suspects -= 1
        if refusal is None:
            self.sent += 1
            self._strikes.pop(message.topic, None)
            self.on_done(message)
        else:
            self.refused += 1
            self.on_refused(message, refusal)
