"""Serving `/healthz` and `/metrics` on the service's own event loop."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

import structlog
import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streambayes.config.network import Address, HttpSettings
from streambayes.errors import StreambayesError

log = structlog.get_logger()


class Watched(Protocol):
    def problems(self) -> list[str]: ...

    def metrics(self) -> bytes: ...


def _application(watched: Watched) -> Starlette:
    async def health(request: Request) -> Response:
        problems = watched.problems()
        body = {"status": "failing" if problems else "ok", "problems": problems}
        return JSONResponse(body, 503 if problems else 200)

    async def metrics(request: Request) -> Response:
        return Response(watched.metrics(), media_type=CONTENT_TYPE_LATEST)

    return Starlette(routes=[Route("/healthz", health), Route("/metrics", metrics)])


def _guarded(application: ASGIApp, token: str | None) -> ASGIApp:
    """Ask for the token. With none we are on loopback, where a foreign Host is DNS rebinding."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        request, answer = Request(scope), application
        if token is None:
            if not Address(request.url.hostname or "", 0).is_loopback():
                answer = PlainTextResponse("this listener answers only to localhost", 403)
        elif scope["path"] != "/healthz":
            given = request.headers.get("authorization", "").encode("latin-1")
            if not secrets.compare_digest(given, f"Bearer {token}".encode()):
                answer = PlainTextResponse("send http.token as a Bearer token", 401)
        await answer(scope, receive, send)

    return guard


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the service owns the signals


@contextlib.asynccontextmanager
async def serve_http(settings: HttpSettings, watched: Watched) -> AsyncIterator[None]:
    address = settings.listen
    assert address is not None
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except OSError as error:
        reason = f"cannot listen on {address} ({error.strerror}); choose another with --http"
        if "listen" in settings.model_fields_set:
            raise StreambayesError(reason) from None
        # Several services on one machine all want the default port. That must not stop one.
        log.warning("running without HTTP", reason=reason)
        yield
        return
    application = _guarded(
        _application(watched), settings.token.get_secret_value() if settings.token else None
    )
    options = uvicorn.Config(
        application,
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=1,
    )
    server = _Server(options)
    serving = asyncio.create_task(server.serve([listener]))
    log.info("serving HTTP", url=f"http://{Address(address.host, listener.getsockname()[1])}")
    try:
        yield
    finally:
        server.should_exit = True
        await serving
        listener.close()
