"""A webhook on loopback, which keeps the messages that it gets."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T0001/B0001/s3cret"
NOTIFY = "notify.webhook_env=SORTER_HOOK"
ON_KUBEFLOW = NOTIFY, "kubeflow.pods.secrets.SORTER_HOOK=sorter/hook"


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook = self.server
        hook.requests.append((self.command, self.path, self.headers))
        if body := self.rfile.read(int(self.headers.get("content-length", 0))):
            hook.messages.append(json.loads(body, parse_constant=_refuse))
        self.send_response(hook.status)
        self.send_header("Location", "/elsewhere")
        while hook.is_slow and not hook.has_ended.wait(0.02):  # No socket's timeout ends this.
            self.flush_headers()
            self._headers_buffer = [b"x"]
        self.end_headers()

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


class _Hook(ThreadingHTTPServer):
    status, is_slow = 200, False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/{SECRET}"
        self.messages, self.requests, self.has_ended = [], [], threading.Event()

    def taken(self):
        """Returns the messages since the last call."""
        messages, self.messages = self.messages, []
        return messages


@contextmanager
def listening():
    with _Hook() as hook:
        threading.Thread(target=hook.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield hook
        finally:
            hook.has_ended.set()
            hook.shutdown()
