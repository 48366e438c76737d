"""Puts the routes together, and runs the server.

To add a route, write a function in `routes` of plain.py. It gets the model from `service.loaded()`,
does slow work in `service.in_a_thread`, and raises `InputError` for a 400. Its docstring is its
entry in docs/reference/server.md. A new protocol is a module with `routes`, which `app_of` names.
"""

import contextlib
import socket
import threading
from collections.abc import Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from threadpoolctl import threadpool_limits

from components.core.errors import InputError
from components.core.progress import log
from cropline.serving import bodies, metrics, open_inference, plain, tf_serving
from cropline.serving.admission import Admission
from cropline.serving.limits import TooLargeError
from cropline.serving.service import Service
from cropline.web.guard import Guard

_STATIC = Path(__file__).with_name("static")
_PAGES = {"/": "index.html", "/serve.css": "serve.css", "/serve.js": "serve.js"}
HEALTH = ("/health", "/v2/health/live", "/v2/health/ready")


def app_of(service: Service, token: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(Admission, limits=service.limits)
    # The last to be added is the first to see a request. Probes send no token.
    app.add_middleware(Guard, token=token, public=[*HEALTH, *_PAGES])
    for protocol in (plain, tf_serving, open_inference):
        app.include_router(protocol.routes(service))
    for kind in (HTTPException, RequestValidationError, InputError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _explain)

    async def page(request: Request) -> Response:
        """The page to drop photos on. It needs no token."""
        return FileResponse(_STATIC / _PAGES[request.scope["path"]])

    async def health() -> Response:
        """Answers once a model is warm, with its `version`. It needs no token."""
        return bodies.reply(
            {"live": True, "ready": True, "version": service.loaded().version.number}
        )

    for path in _PAGES:
        app.get(path)(page)
    for path in HEALTH:
        app.get(path)(health)

    @app.get("/metrics")
    def for_prometheus() -> Response:
        """Gives the figures for Prometheus."""
        # It is no coroutine, so that it measures the recent photos in a thread.
        collectors = filter(None, [metrics.registry, service.follower.current.watch])
        return Response(b"".join(map(generate_latest, collectors)), media_type=CONTENT_TYPE_LATEST)

    return app


async def _explain(request: Request, error: Exception) -> Response:
    """Every protocol here states a failure as `{"error": ...}`."""
    if isinstance(error, HTTPException):
        return bodies.reply({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return bodies.reply({"error": f"{first['loc'][-1]}: {first['msg']}."}, 400)
    if isinstance(error, InputError | ClientDisconnect):
        status = 413 if isinstance(error, TooLargeError) else 400
        return bodies.reply({"error": str(error)[:1000]}, status)
    log.warning("A request failed: %s: %s", type(error).__name__, str(error)[-600:])
    return bodies.reply({"error": "The server failed, and its log says why."}, 500)


def run(
    service: Service, token: str | None, listener: socket.socket, announce: Callable[[], None]
) -> None:
    """Returns after Ctrl-C. That and SIGTERM let the requests that have begun finish."""
    stop = threading.Event()
    follower = threading.Thread(target=service.follower.follow, args=[stop], name="follower")
    settings = uvicorn.Config(
        app_of(service, token),
        lifespan="off",
        log_level="critical",
        # Longer than proxies keep an idle connection, or they would reuse one as it closes.
        timeout_keep_alive=620,
        timeout_graceful_shutdown=25,
    )
    try:
        follower.start()
        # The heads' small products gain nothing from BLAS's threads, which spin after each.
        with contextlib.suppress(KeyboardInterrupt), threadpool_limits(1, "blas"):
            announce()  # Only here, so that a Ctrl-C right after it is an ordinary end.
            uvicorn.Server(settings).run([listener])
    finally:
        stop.set()
        follower.join()
