"""Follows a page of the manual, as its reader would."""

import os
import re
import shlex
import signal
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.command import Started, cropline, sets
from tests.waiting import eventually

DOCS = Path(__file__).parents[1] / "docs"
_SHOWN_ADDRESS = "http://127.0.0.1:8501"


class Guide:
    """Runs the `$` lines of a page, and writes each YAML block whose first line names its file.

    `settings` go before the page's own, in each command that trains. `on_review` stands for the
    person at the review page: it gets the queue, and returns the decisions. `on_serve` gets a
    client of each server.
    """

    def __init__(self, name, folder, settings=(), on_review=lambda queue: [], on_serve=None):
        self.text, self.printed, self.replies = (DOCS / f"{name}.md").read_text(), "", []
        self._folder, self._settings = folder, sets(*settings)
        self._on_review, self._on_serve = on_review, on_serve
        for file, recipe in re.findall(r"```yaml\n# (\S+)\n(.*?)```", self.text, re.S):
            (folder / file).write_text(recipe)
        with ExitStack() as self._servers:
            for line in re.findall(r"^\$ (.+)", self.text, re.M):
                self._follow(*shlex.split(line))

    def shows(self, *phrases):
        """Says whether the page has these phrases, and its commands printed them."""
        return all(phrase in self.text and phrase in self.printed for phrase in phrases)

    def _follow(self, program, command, *arguments):
        if program == "curl":
            file, address = arguments
            body = (self._folder / file.removeprefix("@")).read_bytes()
            reply = self._client.post(address.removeprefix(_SHOWN_ADDRESS), content=body)
            self.replies += reply.raise_for_status().json()
            return
        if command in ("run", "review", "tune"):
            arguments = (*self._settings, *arguments)
        if command == "serve":
            done, self._client = self._start(command, *arguments)
            if self._on_serve:
                self._on_serve(self._client)
        elif command == "review":
            done, page = self._start(command, *arguments)
            if decisions := self._on_review(page.get("/api/state").json()["items"]):
                page.post("/api/decisions", json=decisions).raise_for_status()
            os.kill(done.process.pid, signal.SIGINT)
            assert done.wait().returncode == 0, done.stderr
        else:
            done = cropline(command, *arguments, cwd=self._folder)
        self.printed += done.stderr + done.stdout

    def _start(self, *arguments):
        """Returns a server on a free port, and a client of it."""
        server = Started(*arguments, "--port", 0, cwd=self._folder)
        self._servers.callback(server.process.kill)
        eventually(lambda: "http://" in server.stdout or server.returncode is not None, 300)
        assert server.returncode is None, server.stderr
        url = re.search(r"http://[\d.:]+", server.stdout)[0]
        client = httpx.Client(base_url=url, trust_env=False, timeout=120)
        return server, self._servers.enter_context(client)
