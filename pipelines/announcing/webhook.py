"""Posts a run's news to a webhook, in a form that Slack and Mattermost show as plain text.

The address is a secret. So this uses urllib, which logs nothing, and prints no error's own text.
"""

import base64
import json
import os
import queue
import re
import ssl
import threading
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.parse import SplitResult, unquote, urlsplit

from components.core import printable
from components.core.errors import InputError
from components.core.progress import log
from pipelines.announcing.news import HEADLINES, News

PATIENCE_SECONDS = 5
# Slack refuses a block of over 3,000 characters, and Mattermost would split a long post in the
# middle of its code block.
_MOST_CHARACTERS = 2400
_MOST_RESULT_BYTES = 100_000  # A chat server refuses a large request, and its text with it.
# Both read <!channel> and <address|words> even in a code block. Slack's own escape, &lt;, would
# show as it is in Mattermost, so these become characters that look alike.
_LOOKALIKES = str.maketrans("<>@`", "\u2039\u203a\uff20'")


def address_in(variable: str) -> SplitResult:
    value = os.environ.get(variable, "").strip()  # A Secret made from a file ends in a line break.
    with suppress(ValueError):
        address = urlsplit(value)
        is_whole = address.hostname and address.port != 0 and re.fullmatch(r"[!-~]+", value)
        if address.scheme in ("http", "https") and is_whole:
            return address
    raise InputError(
        f"notify.webhook_env names the variable {variable}, which "
        f"{'holds no http:// or https:// address' if value else 'is empty or not set'}. Put the "
        "webhook's address there, or run with --set notify=null."
    )


def send(variable: str, news: News) -> None:
    """Tries once, waits a few seconds at most, and turns any failure into a warning."""
    problems: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    # A socket's timeout bounds neither a lookup of the name nor an answer that trickles in.
    threading.Thread(target=lambda: problems.put(_post(variable, news)), daemon=True).start()
    try:
        problem = problems.get(timeout=PATIENCE_SECONDS)
    except queue.Empty:
        problem = f"it didn't answer within {PATIENCE_SECONDS} seconds"
    if problem:
        log.warning("The webhook in %s may have missed this run: %s.", variable, problem)


def message(news: News) -> dict[str, Any]:
    text = printable.joined(news.lines).encode(errors="backslashreplace").decode()
    shown = re.sub(r"(?<!\bs3)(?<!\bgs)://", "[:]//", text.translate(_LOOKALIKES))
    if len(shown) > _MOST_CHARACTERS:  # The reason is at the start, and the advice at the end.
        shown = f"{shown[: _MOST_CHARACTERS * 2 // 3]}\n[...]\n{shown[-_MOST_CHARACTERS // 3 :]}"
    headline = HEADLINES[news.outcome]
    return {
        # In a code block, Mattermost looks for no mention, link or markup.
        "text": f"{headline}\n```\n{shown}\n```",
        # Slack would link a name such as example.com there. It shows these in place of `text`.
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": part, "emoji": False}}
            for part in (headline, shown)
        ],
        "unfurl_links": False,
        "unfurl_media": False,
        "outcome": news.outcome,
        "result": news.result and _within_limits(news.result),
    }


def _within_limits(result: dict[str, Any]) -> dict[str, Any]:
    """Puts null in place of each NaN, which JSON lacks, and of the largest fields if need be."""
    fields: dict[str, Any] = json.loads(json.dumps(result), parse_constant=lambda _: None)
    while len(json.dumps(fields)) > _MOST_RESULT_BYTES:
        fields[max(fields, key=lambda key: len(json.dumps(fields[key])))] = None
    return fields


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, which drops the message and looks like a success."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _post(variable: str, news: News) -> str | None:
    """Returns what went wrong, in words that hold no part of the address."""
    try:
        request = _request(address_in(variable), json.dumps(message(news)).encode())
        opener = urllib.request.build_opener(_NoRedirects)
        opener.open(request, timeout=2 * PATIENCE_SECONDS).close()
    except InputError:
        return "the variable holds no address"
    except HTTPError as error:
        error.close()
        advice = ", a redirect. Give the address that it leads to" * (300 <= error.code < 400)
        return f"it answered {error.code}{advice}"
    except Exception as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLError):  # Its text may name the host.
            return "TLS failed. For a private authority, name its certificate in SSL_CERT_FILE"
        return f"it can't be reached ({getattr(cause, 'strerror', None) or type(cause).__name__})"
    return None


def _request(address: SplitResult, body: bytes) -> urllib.request.Request:
    headers = {"Content-Type": "application/json", "User-Agent": "cropline"}
    login, _, host = address.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    return urllib.request.Request(address._replace(netloc=host).geturl(), body, headers)
