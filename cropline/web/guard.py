"""Decides who may use a server, by a request's host, origin and token."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Middleware that answers a refused request itself, before its body is read.

    `public` has the paths that need no token: a page's own files, and the health checks.
    """

    def __init__(self, app: ASGIApp, token: str | None, public: Collection[str]) -> None:
        self._app, self._token, self._public = app, token, public
        # A browser also sends a cookie to the host's other ports, so it isn't the token itself.
        self._cookie = hashlib.sha256(b"cropline " + os.fsencode(token or "")).hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        respond = self._sign_in(request) or self._refusal(request) or self._app
        await respond(scope, receive, send_with_headers)

    def _sign_in(self, request: Request) -> Response | None:
        """Trades the token in the page's address for a cookie, which all its tabs then send."""
        if request.scope["path"] != "/" or not self._has_token_in_address(request):
            return None
        response = RedirectResponse(".", 303)
        response.set_cookie(_cookie_name(request), self._cookie, httponly=True, samesite="strict")
        return response

    def _refusal(self, request: Request) -> Response | None:
        # Another site can point a name of its own at 127.0.0.1, which is called DNS rebinding.
        # It can't know a token, so with one the server may go by any name.
        if not self._token and not _is_loopback(request.headers.get("host", "localhost")):
            error = (
                "Without a token, this server answers only as localhost. To reach it by another "
                "name or through a proxy, start it with --token."
            )
            return JSONResponse({"error": error}, 403)
        if request.method == "GET" and request.scope["path"] in self._public:
            return None
        if _is_from_another_site(request):
            return JSONResponse({"error": "Another site's page may not use this server."}, 403)
        if self._token and not self._has_token(request):
            error = "Send the server's token in the header Authorization: Bearer TOKEN."
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
        return None

    def _has_token(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        bearer = bearer.strip(" \t") if scheme.lower() == "bearer" else ""
        # Starlette reads a header as Latin-1, which is how `requests` writes it. curl sends UTF-8.
        readings = bearer, os.fsdecode(bearer.encode("latin-1"))
        return (
            any(_is_same(reading, self._token) for reading in readings)
            or _is_same(request.cookies.get(_cookie_name(request)), self._cookie)
            or self._has_token_in_address(request)
        )

    def _has_token_in_address(self, request: Request) -> bool:
        return _is_same(request.query_params.get("token"), self._token)


def _is_same(given: str | None, secret: str | None) -> bool:
    if not given or not secret:
        return False
    return hmac.compare_digest(os.fsencode(given), os.fsencode(secret))


def _cookie_name(request: Request) -> str:
    """Gives each port a cookie of its own, as the browser sees the port."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"cropline-{port}" if port.isascii() and port.isdigit() else "cropline"


def _is_loopback(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _is_from_another_site(request: Request) -> bool:
    # Browsers say so themselves, but only to localhost and over TLS. That also holds behind a
    # proxy which rewrites the host.
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("none", "same-origin")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
