"""The broker that runs beside the service when the config names none."""

import asyncio
import signal
import socket
from collections.abc import Callable
from typing import Self

import structlog

from streambayes.errors import BrokerError
from streambayes.message import MAX_PAYLOAD_BYTES

log = structlog.get_logger()

_WATCH_SECONDS, _MISSED_CHECKS = 0.25, 8


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class EmbeddedBroker:
    """It runs in a child process, which ends with this one."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port

    def __enter__(self) -> Self:
        import iotcore

        # Ctrl-C and a supervisor's SIGTERM reach the whole process group. The child inherits them
        # as blocked, so that it outlives our last messages.
        stops = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
        try:
            # Room above our own limit, so that an oversized payload is rejected with its reason.
            self._broker = iotcore.Broker(
                self._port, socket.gethostbyname(self._host), max_payload_size=4 * MAX_PAYLOAD_BYTES
            ).start()
        except (OSError, RuntimeError) as error:
            address = f"{self._host}:{self._port}"
            raise BrokerError(
                f"cannot start the embedded broker on {address} ({error}). If a broker already "
                f"runs there, use it with --broker mqtt://{address}; or set broker.listen"
            ) from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return self

    def __exit__(self, *exception: object) -> None:
        self._broker.stop(timeout=0.1)

    async def watch(self, is_answering: Callable[[], bool]) -> None:
        """Start it again when it fails. Its process can outlive its router, so we go by answers."""
        missed = 0
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            missed = 0 if is_answering() else missed + 1
            if missed > _MISSED_CHECKS:
                log.error(
                    "the embedded broker failed, as it does on a topic that starts with a "
                    "non-ASCII character; starting it again"
                )
                self.__exit__()
                self.__enter__()
                missed = -_MISSED_CHECKS * 4  # time for the backoff to bring us back
