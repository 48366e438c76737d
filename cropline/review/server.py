"""Serves the review page, by default on loopback, to that page alone."""

import errno
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from components.core.artifacts.label_audit import Picture
from components.core.errors import CroplineError, InputError
from components.core.images.geometry import Box
from cropline.review.session import Answer, Session

HOST = "127.0.0.1"
USUAL_PORT = 8484
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _is_own(request: Request) -> bool:
    """Says whether a request is the page's or the user's own, and not another site's."""
    host = request.headers.get("host", "")
    # Another site can point a name of its own at 127.0.0.1, and that name then stands here.
    is_local = host.rpartition(":")[0] in (HOST, "localhost")
    is_visit = request.method == "GET" and request.url.path == "/"
    site = request.headers.get("sec-fetch-site", "none")
    origin = request.headers.get("origin", f"http://{host}")
    return is_local and (
        is_visit or (site in ("none", "same-origin") and origin == f"http://{host}")
    )


def app_of(session: Session, next_command: str) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
        if not _is_own(request):
            return JSONResponse({"detail": "Only the review page may ask this."}, 403)
        response = await handle(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.exception_handler(CroplineError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 503)

    @app.get("/api/state")
    def state() -> Response:
        return JSONResponse(session.state() | {"next_command": next_command})

    @app.get("/api/neighbours")
    def neighbours(id: str) -> list[Picture]:
        return session.questions[id].neighbours if id in session.questions else []

    @app.post("/api/decisions")
    def decide(answers: list[Answer]) -> list[dict[str, str]]:
        return session.decide(answers)

    @app.get("/pictures/{digest}")
    def picture(digest: str, box: str = "", large: bool = False) -> Response:
        try:
            part = Box.from_text(box)
        except (TypeError, ValueError):
            part = None
        if digest not in session.pictures or not (part and all(0 <= c <= 1 for c in part.corners)):
            raise HTTPException(404, "The data set has no such image.")
        jpeg = session.pictures.jpeg(digest, part, large)
        return Response(
            jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg"
        )

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def listening(port: int | None, host: str = HOST) -> socket.socket:
    """Opens the port. By default it is the usual one, so that an open page finds a new server."""
    try:
        return socket.create_server((host, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return socket.create_server((host, 0))
        option = f"--port {port}" if host == HOST else f"--host {host} --port {port or USUAL_PORT}"
        raise InputError(f"{option} can't be used: {error.strerror}") from error


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Runs until Ctrl-C, and then raises KeyboardInterrupt."""
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
