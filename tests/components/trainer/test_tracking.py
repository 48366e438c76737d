"""The real Weights & Biases client, against a stand-in for the service on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import wandb

from components.core.recipe.training import Tracking
from components.trainer.loop.tracking import Tracker

pytestmark = pytest.mark.slow


class Service(BaseHTTPRequestHandler):
    """Starts any run but a deleted one, which it refuses as users of the service have reported."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        status, answer = 200, {"data": {}}
        if "upsertBucket" in request.get("query", ""):
            status, answer = self._upsert(request["variables"]["name"])
        elif "createRunFiles" in request.get("query", ""):
            answer["data"] = {"createRunFiles": {"uploadHeaders": [], "files": []}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def _upsert(self, run):
        if run in self.server.deleted:
            message = f"run {run} was previously created and deleted; try a new run id"
            return 409, {"errors": [{"message": message}]}
        self.server.runs[run] = None
        project = {"name": "cropline", "entity": {"name": "team"}}
        bucket = {"id": run, "name": run, "project": project}
        return 200, {"data": {"upsertBucket": {"bucket": bucket}}}

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.runs, server.deleted = {}, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        wandb.teardown()
        settings = {
            "BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "MODE": "online",
            "API_KEY": "0" * 40,
            "INIT_TIMEOUT": "5",
            "CONFIG_DIR": str(tmp_path),
            "X_DISABLE_STATS": "true",
            "X_DISABLE_META": "true",
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        yield server
        wandb.teardown()
        server.shutdown()


def test_a_deleted_run_is_replaced_by_a_new_one_which_then_goes_on(service, tmp_path, caplog):
    def track():
        with Tracker(Tracking(tensorboard=False, wandb=True), str(tmp_path), {}):
            return wandb.run.id

    first = track()
    service.deleted.add(first)
    second = track()
    assert list(service.runs) == [first, second]
    assert f"can't continue the run {first}" in caplog.text
    assert track() == second


def test_no_text_that_may_be_a_secret_is_sent(service, tmp_path):
    description = {
        "model": {"weights": "https://me:hunter2@example.com/w.h5", "args": {"width": 4}},
        "train": {"callbacks": [{"name": "RemoteMonitor", "args": {"headers": {"a": "hunter2"}}}]},
    }
    with Tracker(Tracking(tensorboard=False, wandb=True), str(tmp_path), description):
        sent = wandb.config.as_dict()
    assert "hunter2" not in json.dumps(sent)
    assert sent["model"]["args"] == {"width": 4}
    assert sent["train"]["callbacks"][0]["name"] == "RemoteMonitor"
