"""Counts requests, and refuses one that is too large or one too many before its body is read."""

import asyncio
import time

from fastapi import HTTPException, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cropline.serving import bodies, metrics
from cropline.serving.limits import UPLOAD_SECONDS, Limits


class Admission:
    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._active = 0
        self._too_large = f"The request is larger than --max-megabytes ({limits.megabytes})."
        metrics.queue.set_function(lambda: self._active)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()

        def count(status: int) -> None:
            metrics.requests.labels(status).inc()
            metrics.seconds.observe(time.perf_counter() - started)

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        if refusal := self._refusal(Headers(scope=scope)):
            await refusal(scope, receive, counted)
            return
        self._active += 1
        try:
            await self._app(scope, self._limited(receive), counted)
        except Exception:
            count(500)  # Starlette sends that response outside of all middleware.
            raise
        finally:
            self._active -= 1

    def _refusal(self, headers: Headers) -> Response | None:
        if headers.get("content-encoding", "identity") != "identity":
            return bodies.reply({"error": "Send the request uncompressed."}, 415)
        if int(headers.get("content-length", 0)) > self._limits.megabytes * 10**6:
            return bodies.reply({"error": self._too_large}, 413)
        if self._active >= self._limits.queue:
            error = f"The queue is full (--max-queue is {self._limits.queue}). Try again."
            return bodies.reply({"error": error}, 503, {"Retry-After": "1"})
        return None

    def _limited(self, receive: Receive) -> Receive:
        """Holds a body to the limits as it comes, since a client may state no length, or stall."""
        room, deadline = self._limits.megabytes * 10**6, time.monotonic() + UPLOAD_SECONDS

        async def limited() -> Message:
            nonlocal room
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The upload took over {UPLOAD_SECONDS} s.") from None
            if (room := room - len(message.get("body", b""))) < 0:
                raise HTTPException(413, self._too_large)
            return message

        return limited
