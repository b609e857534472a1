"""Arguments and output that several commands share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Literal

import typer

from streambayes.errors import ConfigError, StreambayesError

if TYPE_CHECKING:
    from streambayes.config import Config

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config file.")]
StoreOption = Annotated[Path | None, typer.Option(help="The store, in place of the config's.")]
BrokerOption = Annotated[
    str | None, typer.Option(metavar="URL", help="The broker, in place of the config's.")
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")
]
LogFormat = Literal["console", "json"]


def load(
    path: Path, store: Path | None = None, broker: str | None = None, http: str | None = None
) -> "Config":
    """A config, with the command line's overrides."""
    from pydantic import ValidationError

    from streambayes.config import load_config
    from streambayes.config.network import HttpSettings

    config = load_config(path)
    changes: dict[str, object] = {} if store is None else {"store": store}
    if broker is not None:
        changes["broker"] = config.broker.with_url(broker)
    if http is not None:
        try:
            listen = None if http == "off" else http
            changes["http"] = HttpSettings.model_validate(
                {"listen": listen, "token": config.http.token}
            )
        except ValidationError as error:
            raise ConfigError(f"--http: {error.errors()[0]['ctx']['error']}") from None
    return config.model_copy(update=changes)


def say(text: object) -> None:
    print(text, file=sys.stderr)


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Stdout, or a file that replaces an existing one only once it is complete."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    special = path.exists() and not path.is_file()  # such as /dev/null
    partial = path if special else path.resolve().with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            yield file
        if not special:
            partial.replace(path.resolve())
    except OSError as error:
        raise StreambayesError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not special:
            partial.unlink(missing_ok=True)


def configure_logging(style: LogFormat = "console", level: str = "info") -> None:
    import structlog

    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(),
        sort_keys=False,
        exception_formatter=structlog.dev.plain_traceback,
    )
    structlog.configure(
        processors=[
            structlog.processors.TimeStamper("iso"),
            structlog.processors.add_log_level,
            structlog.processors.JSONRenderer() if style == "json" else console,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
