"""Refuses a request before its body is read: one without the token, too large, or one too many."""

import asyncio
import hmac
import time

from fastapi import HTTPException, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cropline.serving import bodies
from cropline.serving.limits import UPLOAD_SECONDS, Limits
from cropline.serving.metrics import Metrics

HEALTH = ("/health", "/v2/health/live", "/v2/health/ready")
# Probes send no token, and the page asks for it.
_OPEN = (*HEALTH, "/", "/serve.css", "/serve.js")


class Guard:
    def __init__(self, app: ASGIApp, limits: Limits, token: str | None, metrics: Metrics) -> None:
        self._app, self._limits, self._token, self._metrics = app, limits, token, metrics
        self._active = 0
        self._too_large = f"The request is larger than --max-megabytes ({limits.megabytes})."
        metrics.queue.set_function(lambda: self._active)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        refusal = self._refusal(scope, Headers(scope=scope))
        if scope["method"] != "POST":
            await (refusal or self._app)(scope, receive, send)
            return
        started = time.perf_counter()

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(message["status"]).inc()
                self._metrics.seconds.observe(time.perf_counter() - started)
            await send(message)

        if refusal:
            await refusal(scope, receive, counted)
            return
        self._active += 1
        try:
            await self._app(scope, self._limited(receive), counted)
        finally:
            self._active -= 1

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        if self._token and scope["path"] not in _OPEN:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                error = "Send the server's token in the header Authorization: Bearer TOKEN."
                return bodies.reply({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
        if scope["method"] != "POST":
            return None
        if headers.get("sec-fetch-site") == "cross-site":
            return bodies.reply({"error": "Another site's page may not use this server."}, 403)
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
