"""Real runs, with a webhook and MLflow's own server on loopback."""

import os
import re
import shutil
import signal
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from pipelines.announcing.mlflow_server import _named
from pipelines.lock import locked
from pipelines.workspace import Workspace
from tests.cluster.servers import free_port, running
from tests.command import Started, cropline, sets
from tests.data_sets import FROZEN, shapes, write
from tests.kubeflow_run import Run, local_settings
from tests.waiting import eventually
from tests.webhook import NOTIFY, SECRET, listening

pytestmark = pytest.mark.slow

NO_MLFLOW = "import sys; sys.modules['pipelines.announcing.mlflow_server'] = None"


@pytest.fixture(scope="module")
def hook():
    with listening() as hook, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SORTER_HOOK", hook.address)
        yield hook


def run(root, *settings, options=(), **named):
    words = "run", "photos", *sets(*FROZEN, NOTIFY, *settings), "--json", *options
    done = cropline(*words, cwd=root, **named)
    assert SECRET not in done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def first(hook, tmp_path_factory):
    root = tmp_path_factory.mktemp("announced")
    shapes(root / "photos")
    return root, run(root).json, hook.taken()


@pytest.fixture
def root(first, hook, tmp_path):
    hook.taken()
    yield (root := shutil.copytree(first[0], tmp_path / "copy"))
    for path in filter(Path.is_file, (root / "workspace").rglob("*")):
        assert SECRET.encode() not in path.read_bytes(), path


def test_a_push_sends_the_runs_json_and_an_unchanged_run_sends_nothing(first, root, hook):
    _, printed, [message] = first
    assert (message["outcome"], message["result"]) == ("pushed", printed)
    assert "in service as version 1" in message["text"]
    assert "rollback" not in message["text"]  # There is nothing to go back to.
    assert f"accuracy {printed['metrics']['accuracy']:.3f}" in message["text"]
    again = run(root, "notify.webhook_env=OTHER", OTHER=hook.address).json
    assert {stage["state"] for stage in again["stages"].values()} == {"cached"}
    assert not hook.taken()


def test_a_refusal_is_sent_each_time_and_a_broken_hook_changes_no_status(root, hook, monkeypatch):
    run(root, "gate.min.accuracy=1.1", status=3)
    monkeypatch.setattr(hook, "status", 500)
    assert "it answered 500" in run(root, "gate.min.accuracy=1.1", status=3).stderr
    message, repeated = hook.taken()
    assert message["outcome"] == repeated["outcome"] == "refused"
    assert "is below gate.min.accuracy" in message["text"]
    assert "--accept REASON" in message["text"]


def test_bad_data_sends_its_reason_with_its_names_as_text(root, hook):
    write(root / "photos", {f"red/<!channel> @all {n}.jpg": b"" for n in range(9)})
    run(root, status=2)
    [message] = hook.taken()
    assert (message["outcome"], list(message["result"]["stages"])) == ("stopped", ["example_gen"])
    assert "audit.max_quarantined" in message["text"]
    assert "\u2039!channel\u203a \uff20all" in message["text"]


def test_a_run_that_cant_begin_says_why(root, hook):
    with locked(Workspace(root / "workspace"), "prune"):
        run(root, status=1)
    assert "SORTER_HOOK, which is empty" in run(root, status=2, SORTER_HOOK="").stderr
    tracked = "tracking.mlflow={uri: 'http://127.0.0.1:9', model: sorter}"
    run(root, tracked, status=2, prelude="import sys; sys.modules['mlflow'] = None")
    shutil.rmtree(root / "photos")
    run(root, status=2)
    run(root, options=["--until", "transform"], status=2)
    in_use, no_client, gone = hook.taken()
    assert "needs the mlflow extra" in no_client["text"]
    assert (in_use["outcome"], gone["outcome"]) == ("failed", "stopped")
    assert "is in use by 'cropline prune'" in in_use["text"]
    assert "photos doesn't exist" in gone["text"]


def test_a_crash_and_a_sigterm_are_sent(root, hook):
    def breaking(code):
        return f"import time, pipelines.history as h; h.History.__init__ = lambda *_: {code}"

    run(root, status=1, prelude=breaking("1 / 0"))
    # The search for an unchanged run passes over any error, and must not take SIGTERM for one.
    waits = (
        "import time, pipelines.history as h\n"
        "h.History.newest_note = lambda *_: (open('waits', 'w'), time.sleep(600))"
    )
    started = Started("run", "photos", *sets(*FROZEN, NOTIFY), cwd=root, prelude=waits)
    eventually((root / "waits").exists)
    os.kill(started.process.pid, signal.SIGTERM)
    assert started.wait().returncode == 143
    crash, stop = hook.taken()
    assert crash["outcome"] == stop["outcome"] == "failed"
    assert "ZeroDivisionError" in crash["text"]
    assert "SIGTERM" in stop["text"]


@contextmanager
def mlflow_server(folder, port):
    def answers():
        assert server.poll() is None
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").read()
        except OSError:
            return None

    command = sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"
    stores = f"--backend-store-uri=sqlite:///{folder}/db", f"--artifacts-destination={folder}/files"
    with running(folder / "log", *command, "--workers=1", *stores) as server:
        eventually(answers)
        yield
    eventually(lambda: server.poll() is not None)


@pytest.mark.long
def test_mlflow_follows_a_push_an_outage_and_a_rollback(root, hook, tmp_path, monkeypatch):
    import mlflow

    uri = f"http://127.0.0.1:{(port := free_port())}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    tracked = f"tracking.mlflow={{uri: '{uri}', model: sorter}}"
    changed = tracked, "model.regularization=1"
    client, photos = mlflow.MlflowClient(), sorted(map(str, root.glob("photos/*/1.jpg")))

    def alias():
        return client.get_model_version_by_alias("sorter", "champion").version

    def recorded():
        experiment = client.get_experiment_by_name("sorter").experiment_id
        return client.search_runs([experiment], order_by=["start_time"])

    def answers_as_served():
        model = mlflow.pyfunc.load_model("models:/sorter@champion")
        served = cropline("predict", *photos, "--json", cwd=root).json
        assert model.predict(photos) == model.predict(pd.DataFrame({"image": photos})) == served
        assert model.get_raw_model().classes == ["blue", "green", "red"]
        return served

    with mlflow_server(tmp_path, port):
        # The new key trains nothing, and the earlier push is sent.
        result = run(root, tracked).json
        assert {stage["state"] for stage in result["stages"].values()} == {"cached"}
        [push] = recorded()
        assert (push.info.status, push.data.tags["cropline.verdict"]) == ("FINISHED", "pushed")
        assert push.data.metrics == pytest.approx(result["metrics"])
        assert push.data.params["model.freeze"] == "True"
        report = client.download_artifacts(push.info.run_id, "report.html", str(tmp_path))
        assert Path(report).read_bytes() == Path(result["report"]).read_bytes()
        assert alias() == "1"
        first_answers = answers_as_served()
        # With nothing to send, the client isn't even imported.
        assert "MLflow" not in run(root, tracked, prelude=NO_MLFLOW).stderr

    told = run(root, *changed, options=["--accept", "a test"]).stderr
    assert re.search("isn't up to date, .* Connection refused", told)
    run(root, *changed, "audit={max_tiny_images: 0, tiny_side: 1000}", status=2)
    assert [message["outcome"] for message in hook.taken()] == ["pushed", "stopped"]

    with mlflow_server(tmp_path, port):
        run(root, *changed)
        assert alias() == "2"
        assert answers_as_served() != first_answers
        _, second, stopped, *_ = recorded()
        assert second.data.params["model.regularization"] == "1.0"
        assert stopped.info.status == "FAILED"
        cropline("rollback", cwd=root)
        assert (alias(), answers_as_served()) == ("1", first_answers)

        run(root, "model.regularization=0.02", "gate={must_improve: false}")
        assert [message["outcome"] for message in hook.taken()] == ["withheld"]
        # Kubeflow's exit handler catches up too, and a damaged note sends nothing twice.
        sent = len(recorded())
        (root / "workspace/mlflow.json").write_text("{")
        Run(root, root / "photos", *local_settings(root), tracked).task("announce")
        assert len(recorded()) == sent + 1
        assert (alias(), len(client.search_model_versions("name = 'sorter'"))) == ("1", 2)
        # The server takes a key with any class's name in it.
        for key in _named(dict.fromkeys(["data.rename.rød/../(a)!", "../x", "y" * 300])):
            client.log_param(push.info.run_id, key, "value")
