"""paho's client with a cheaper receive path. No other file touches paho's private names.

For each MQTT 5 message paho builds a property table that costs more than all our own work on it,
and it makes three system calls for each packet. These two overrides remove both.
"""

import ssl
import zlib
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.properties import VariableByteIntegers

from streambayes.message import Message

REDELIVERED = 1 << 48
PACKET_ID = 0xFFFF

Delivery = tuple[Message, int]
"""A message and its receipt: 0 at QoS 0, else the DUP flag, a checksum and the packet id."""

_READ_BYTES = 1 << 16


class Client(paho.Client):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.received: list[Delivery] = []
        self.received_bytes = 0
        self.now = 0.0
        self.starved = False
        """Set when a read finds the socket empty."""
        self.alert: ssl.SSLError | None = None
        """TLS 1.3 refuses a client's certificate only after the handshake, and paho hides why."""
        self._has_properties = self.protocol == paho.MQTTv5
        self._buffer = b""
        self._consumed = 0

    def _sock_recv(self, bufsize: int) -> bytes:
        if self._consumed >= len(self._buffer):
            self.starved = True
            try:
                self._buffer = super()._sock_recv(max(bufsize, _READ_BYTES))
            except ssl.SSLError as alert:
                self.alert = alert
                raise
            self._consumed, self.starved = 0, False
            self._ping_t = 0.0  # the broker is alive, though its answer may wait behind a backlog
        start = self._consumed
        self._consumed += bufsize
        return self._buffer[start : self._consumed]

    def _handle_publish(self) -> MQTTErrorCode:
        flags, packet = self._in_packet["command"], bytes(self._in_packet["packet"])
        try:
            start = 2 + (packet[0] << 8 | packet[1])
            topic = packet[2:start]
            receipt = 0
            if flags & 0b0110:
                receipt = packet[start] << 8 | packet[start + 1]
                start += 2
            if self._has_properties:
                skipped = VariableByteIntegers.decode(packet[start:]) if packet[start] else (1,)  # type: ignore[no-untyped-call]
                start += sum(skipped)
        except IndexError:
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        payload = packet[start:]
        if receipt:
            receipt |= zlib.crc32(payload, zlib.crc32(topic)) << 16
            receipt |= REDELIVERED if flags & 0b1000 else 0
        message = Message(topic.decode(errors="replace"), payload, self.now, bool(flags & 1))
        self.received.append((message, receipt))
        self.received_bytes += len(packet)
        return MQTTErrorCode.MQTT_ERR_SUCCESS
