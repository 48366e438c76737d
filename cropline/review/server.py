"""The routes of the review page."""

import signal
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from components.core.artifacts.label_audit import Picture
from components.core.errors import CroplineError, InputError
from components.core.images.geometry import Box
from components.core.storage import files
from cropline.review.decisions import Answer, Refusal
from cropline.review.finding import Search
from cropline.review.session import Session
from cropline.review.training import Outputs, Training
from cropline.web.guard import Guard

_STATIC = Path(__file__).with_name("static")
# A report is one file with its style and its pictures inside, and no script.
_REPORT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
)


class Review:
    """What the server shows. After each training, `prepare` makes a new session of its outputs."""

    def __init__(
        self, session: Session, training: Training, prepare: Callable[[Outputs], Session]
    ) -> None:
        self.session, self.training, self._prepare = session, training, prepare
        self.new_queue = ""  # The session's id, once a training has replaced the first.

    def refresh(self, outputs: Outputs) -> None:
        self.session = self._prepare(outputs)
        self.new_queue = self.session.id


def app_of(review: Review, token: str | None) -> FastAPI:
    app, training = FastAPI(openapi_url=None), review.training
    public = ["/", *(f"/{file.name}" for file in _STATIC.iterdir())]
    app.add_middleware(Guard, token=token, public=public)

    @app.exception_handler(CroplineError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400 if isinstance(error, InputError) else 503)

    @app.get("/api/state")
    def state() -> Response:
        return JSONResponse(review.session.state() | {"next_command": training.command})

    @app.get("/api/images")
    def images(text: str = "", name: str = "", decided: bool = False) -> Response:
        return JSONResponse(review.session.find(Search(text, name), decided))

    @app.get("/api/neighbours")
    def neighbours(id: str) -> list[Picture]:
        question = review.session.questions.get(id)
        return question.neighbours if question else []

    @app.get("/api/decisions")
    def decisions() -> Response:
        return JSONResponse(review.session.decided())

    @app.post("/api/decisions")
    def decide(answers: list[Answer]) -> list[Refusal]:
        return review.session.decisions.save(answers)

    @app.get("/api/training")
    def status() -> Response:
        return JSONResponse(training.status.model_dump() | {"new_queue": review.new_queue})

    @app.post("/api/training")
    def train(table: Annotated[str, Body()], stop: Annotated[bool, Body()] = False) -> Response:
        if table != review.session.decisions.table:
            raise InputError("This port now belongs to the review of another workspace.")
        training.stop() if stop else training.start()
        return status()

    @app.get("/report")
    def report() -> Response:
        if not (path := training.status.report):
            raise HTTPException(404, "No training of this review has a report.")
        return HTMLResponse(files.read(path), headers={"Content-Security-Policy": _REPORT_POLICY})

    @app.get("/pictures/{digest}")
    def picture(digest: str, box: str = "", large: bool = False) -> Response:
        pictures = review.session.pictures
        try:
            part = Box.from_text(box)
        except (TypeError, ValueError):
            part = None
        if digest not in pictures or not (part and all(0 <= c <= 1 for c in part.corners)):
            raise HTTPException(404, "The data set has no such image.")
        jpeg = pictures.jpeg(digest, part, large)
        return Response(
            jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg"
        )

    app.mount("/", StaticFiles(directory=_STATIC, html=True))
    return app


def serve(review: Review, listener: socket.socket, token: str | None) -> None:
    """Runs until Ctrl-C or SIGTERM, and then raises KeyboardInterrupt.

    A new queue may need the pipeline, which needs the main thread. So the requests get another.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    server = uvicorn.Server(uvicorn.Config(app_of(review, token), log_level="warning"))
    answering = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    answering.start()
    try:
        review.training.follow(review.refresh)
    finally:
        server.should_exit = True
        answering.join()
