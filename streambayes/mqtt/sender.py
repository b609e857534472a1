"""The sending side: a queue that reaches the broker in order, across reconnections."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import structlog
from paho.mqtt.reasoncodes import ReasonCode

from streambayes.mqtt.connection import Connection
from streambayes.mqtt.dialer import Dialer

log = structlog.get_logger()

_HEADER_BYTES = 10  # the most that a PUBLISH adds to its topic and payload


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    ticket: int = 0
    """Passed to `on_done` once the broker has answered; 0 for none."""


class Sender:
    """It has a connection of its own, so its confirmations never wait behind a backlog."""

    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.queue: deque[Outgoing] = deque()
        self.sent = self.refused = 0
        self.refusing = False
        """Whether the broker refused the last message that it answered."""
        self.on_connected: Callable[[], None] = lambda: None
        self.on_done: Callable[[int], None] = lambda ticket: None
        self.on_room: Callable[[], None] = lambda: None
        self.on_refused: Callable[[str, str], None] = lambda topic, reason: None
        self._connection: Connection | None = None
        self._in_flight: dict[int, Outgoing] = {}
        self._progress = asyncio.Event()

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
                self.queue.extendleft(reversed(self._in_flight.values()))
                self._in_flight.clear()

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
        while self.queue and len(self._in_flight) < limits.window:
            topic, payload, qos, retain, _ = message = self.queue.popleft()
            if len(topic.encode()) + len(payload) + _HEADER_BYTES > limits.packet_bytes:
                self._finish(message, f"over the broker's limit of {limits.packet_bytes} bytes")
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
        self.refusing = refusal is not None
        if refusal is None:
            self.sent += 1
        else:
            self.refused += 1
            self.on_refused(message.topic, refusal)
        if message.ticket:
            self.on_done(message.ticket)
