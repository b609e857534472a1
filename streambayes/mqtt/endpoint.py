"""Where a broker is, and how to log in."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from streambayes.errors import ConfigError


@dataclass(frozen=True)
class Tls:
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    key_password: str | None = field(default=None, repr=False)

    def context(self) -> ssl.SSLContext:
        """It always verifies the broker's certificate and host name."""
        file = self.ca
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert is not None:
                file = self.key if self.key and self.cert.exists() else self.cert
                context.load_cert_chain(self.cert, self.key, lambda: self.key_password or "")
        except OSError as error:
            raise ConfigError(f"broker.tls: cannot load {file}: {error.strerror}") from None
        return context


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    websocket_path: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    protocol: str = "auto"
    keepalive: int = 30
    session_expiry: int = 0

    def __str__(self) -> str:
        """Safe to log."""
        scheme = ("mqtt" if self.websocket_path is None else "ws") + ("s" if self.tls else "")
        return f"{scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"
