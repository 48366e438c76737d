"""Runs the commands of docs/tutorial.md, on drawn photos in place of its download."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import httpx
import pytest

from tests.command import Started, cropline
from tests.data_sets import shapes
from tests.waiting import eventually

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
COMMANDS = [shlex.split(line, comments=True) for line in re.findall(r"^\$ (.+)", PAGE, re.M)]


def started_server(arguments, folder, servers):
    servers.append(server := Started(*arguments, "--port", 0, cwd=folder))
    eventually(lambda: "http://" in server.stdout or server.returncode is not None, 300)
    assert server.returncode is None, server.stderr
    return server


def url_of(server):
    return re.search(r"http://[\d.:]+", server.stdout)[0]


def test_the_tutorial_goes_from_a_folder_to_a_served_model(tmp_path):
    shapes(tmp_path / "flowers", per_class=20)
    (tmp_path / "flowers/red/0.jpg").rename(tmp_path / "flowers/blue/mislabelled.jpg")
    shutil.copy(shapes(tmp_path / "new", 1, first=50) / "red/50.jpg", tmp_path / "photo.jpg")
    printed, servers = [], []
    try:
        for program, *arguments in COMMANDS:
            if program == "curl":
                _, file, address = arguments
                body = (tmp_path / file.removeprefix("@")).read_bytes()
                route = address.removeprefix("http://127.0.0.1:8501")
                [answer] = httpx.post(
                    url_of(servers[-1]) + route, content=body, trust_env=False
                ).json()
            elif arguments[0] == "serve":
                started_server(arguments, tmp_path, servers)
            elif arguments[0] == "review":
                printed.append(reviewed(started_server(arguments, tmp_path, servers)))
            else:
                done = cropline(*arguments, cwd=tmp_path)
                printed.append(done.stderr + done.stdout)
    finally:
        for server in servers:
            server.process.kill()
    assert answer["label"] == "red"
    for words in ("Pushed as version 1", "to look at", "Next: cropline run", "Pushed as version 2"):
        assert words in PAGE
        assert words in "".join(printed)


def reviewed(server):
    """Takes the first suggestion, as the key A does, and ends the command."""
    with httpx.Client(base_url=url_of(server), trust_env=False) as page:
        first = page.get("/api/state").json()["items"][0]
        assert first["path"] == "blue/mislabelled.jpg"
        answer = {"id": first["id"], "decision": "relabel", "label": first["suggested"]}
        page.post("/api/decisions", json=[answer]).raise_for_status()
    os.kill(server.process.pid, signal.SIGINT)
    return server.wait().stderr
