"""`cropline serve` in a process of its own, on a free port of loopback."""

import contextlib
import json
import os
import signal

import httpx

from tests.command import Started
from tests.waiting import eventually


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
