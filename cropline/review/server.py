"""The routes of the review page."""

import socket
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from components.core.artifacts.label_audit import Picture
from components.core.errors import CroplineError, InputError
from components.core.images.geometry import Box
from cropline.review.decisions import Answer, Refusal
from cropline.review.session import Session
from cropline.web.guard import Guard

_STATIC = Path(__file__).with_name("static")


def app_of(session: Session, next_command: str, token: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    public = ["/", *(f"/{file.name}" for file in _STATIC.iterdir())]
    app.add_middleware(Guard, token=token, public=public)

    @app.exception_handler(CroplineError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400 if isinstance(error, InputError) else 503)

    @app.get("/api/state")
    def state() -> Response:
        return JSONResponse(session.state() | {"next_command": next_command})

    @app.get("/api/neighbours")
    def neighbours(id: str) -> list[Picture]:
        return session.questions[id].neighbours if id in session.questions else []

    @app.get("/api/decisions")
    def decisions() -> Response:
        return JSONResponse(session.decided())

    @app.post("/api/decisions")
    def decide(answers: list[Answer]) -> list[Refusal]:
        return session.decisions.save(answers)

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

    app.mount("/", StaticFiles(directory=_STATIC, html=True))
    return app


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Runs until Ctrl-C, and then raises KeyboardInterrupt."""
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
