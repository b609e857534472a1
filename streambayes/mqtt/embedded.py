"""The broker that runs beside the service when the config names none."""

import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from streambayes.errors import BrokerError
from streambayes.message import MAX_PAYLOAD_BYTES


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def embedded_broker(host: str, port: int) -> Iterator[None]:
    """Run the broker in a child process, which ends with this one."""
    import iotcore

    # Ctrl-C and a supervisor's SIGTERM reach the whole process group. The child inherits these as
    # blocked, so that it outlives our last messages.
    stops = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        listen = socket.gethostbyname(host)
        # Room above our own limit, so that an oversized payload is rejected with its reason.
        broker = iotcore.Broker(port=port, listen=listen, max_payload_size=4 * MAX_PAYLOAD_BYTES)
        broker.start()
    except (OSError, RuntimeError) as error:
        raise BrokerError(
            f"cannot start the embedded broker on {host}:{port} ({error}). If a broker already "
            f"runs there, use it with --broker mqtt://{host}:{port}; or set broker.listen"
        ) from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield
    finally:
        broker.stop(timeout=0.1)
