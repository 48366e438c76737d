"""A real SeaweedFS on loopback, and a proxy before it that notes requests and spoils replies."""

import http.client
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from s3fs import S3FileSystem

from tests.cluster.servers import free_port, running
from tests.waiting import eventually

KEYS = {"AWS_ACCESS_KEY_ID": "writer", "AWS_SECRET_ACCESS_KEY": "the-s3cret-key"}
READER = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "another-key"}


def _identity(keys, *actions):
    name, secret = keys.values()
    credentials = [{"accessKey": name, "secretKey": secret}]
    return {"name": name, "credentials": credentials, "actions": actions}


@contextmanager
def settings(**variables):
    """The client reads its environment once."""
    with mock.patch.dict(os.environ, variables):
        S3FileSystem.clear_instance_cache()
        try:
            yield
        finally:
            S3FileSystem.clear_instance_cache()


@contextmanager
def seaweedfs(folder):
    """Gives the variables that lead to it. It has the bucket `cropline`."""
    identities = [_identity(KEYS, "Admin"), _identity(READER, "Read", "List")]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = {
        **ports,
        "ip": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "filer.localSocket": folder / "filer.sock",
        "master.telemetry": "false",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 30,
        "volume.minFreeSpace": "100MiB",
    }
    variables = KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}"}

    def is_ready():
        try:
            S3FileSystem().makedirs("cropline", exist_ok=True)
            S3FileSystem().pipe_file("cropline/ready", os.urandom(1 << 16))
        except Exception:
            return False
        return True

    command = "weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())
    with running(folder / "log", *command) as server:
        with settings(**variables):
            eventually(is_ready)
        yield variables
        server.kill()


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # The Host header stays, since the signature covers it.
        store = http.client.HTTPConnection(self.server.store)
        store.request(self.command, self.path, body, dict(self.headers))
        reply = store.getresponse()
        content = reply.read()
        self.server.requests.append((self.command, self.path))
        self.send_response_only(status := self.server.status_for(self, reply.status))
        content = content if status == reply.status else b""
        for name, value in reply.getheaders():
            if name.lower() not in ("transfer-encoding", "content-length"):
                self.send_header(name, value)
        length = reply.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815


@contextmanager
def proxy(status_for=lambda _request, status: status):
    """Gives the list of the requests. The store acts on each, whatever status is then sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as server:
        server.store = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
        server.requests, server.status_for = [], status_for
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with settings(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}"):
            yield server.requests
        server.shutdown()
