"""Runs the commands of docs/parts.md with the default model, on drawn parts."""

import os
import re
import shlex
import signal
from pathlib import Path

import httpx
import pytest

from tests.command import cropline
from tests.data_sets import encoded, washer, write
from tests.test_tutorial import started_server, url_of

pytestmark = [pytest.mark.slow, pytest.mark.long]
PAGE = (Path(__file__).parents[1] / "docs/parts.md").read_text()
COMMANDS = [shlex.split(line) for line in re.findall(r"^\$ (.+)", PAGE, re.M)]


def test_the_page_goes_from_good_parts_to_a_served_pass_or_fail(tmp_path):
    write(tmp_path, {f"parts/good/{n}.png": encoded(washer(n), "PNG") for n in range(60)})
    write(tmp_path, {"part.png": encoded(washer(100, "scratch"), "PNG")})
    printed, servers = [], []
    try:
        for program, *arguments in COMMANDS:
            if program == "curl":
                _, file, address = arguments
                url = url_of(servers[-1]) + address.removeprefix("http://127.0.0.1:8501")
                bodies = (tmp_path / file[1:]).read_bytes(), encoded(washer(101), "PNG")
                [bad], [good] = (httpx.post(url, content=b, trust_env=False).json() for b in bodies)
            elif arguments[0] == "serve":
                started_server(arguments, tmp_path, servers)
            elif arguments[0] == "review":
                label_the_failed_part(started_server(arguments, tmp_path, servers))
            else:
                done = cropline(*arguments, cwd=tmp_path)
                printed.append(done.stderr + done.stdout)
    finally:
        for server in servers:
            server.process.kill()
    assert (bad["label"], bad["passed"], good["passed"]) == ("good", False, True)
    assert (tmp_path / "reasons/index.html").exists()
    for words in ("Remembering 8,192", "catch rate is unmeasured", "Pushed as version 2"):
        assert words in PAGE
        assert words in "".join(printed)
    assert "doesn't give the answers" not in "".join(printed)


def label_the_failed_part(server):
    with httpx.Client(base_url=url_of(server), trust_env=False) as page:
        [part] = page.get("/api/state").json()["items"]
        answer = {"id": part["id"], "decision": "relabel", "label": "scratch"}
        page.post("/api/decisions", json=[answer]).raise_for_status()
    os.kill(server.process.pid, signal.SIGINT)
    server.wait()
