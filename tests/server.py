"""`cropline serve` in a process of its own, on a free port of loopback."""

import contextlib
import json
import os
import signal
import time

import httpx

from tests.command import Started


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def serving(*arguments, cwd, **environment):
    """Yields a client. Its `ready` is the line that the server printed."""
    started = Started("serve", "--port", 0, "--json", *arguments, cwd=cwd, **environment)
    try:
        eventually(lambda: started.stdout or started.returncode is not None)
        assert started.returncode is None, started.stderr
        ready = json.loads(started.stdout)
        with httpx.Client(base_url=ready["url"], timeout=120, trust_env=False) as client:
            client.ready, client.started = ready, started
            yield client
        os.kill(started.process.pid, signal.SIGINT)
        assert started.wait().returncode == 0, started.stderr
        assert "A request failed" not in started.stderr
    finally:
        started.process.kill()
