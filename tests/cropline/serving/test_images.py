"""A model of images behind HTTP, as ONNX and in Python. Two runs serve all the tests."""

import base64
import http.client
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import httpx
import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from packaging.requirements import Requirement
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from selenium.webdriver.common.by import By

import cropline as library
from components.core.artifacts import fast_engine
from components.core.inference import loading
from components.core.registry import serving as registry
from components.core.storage import records
from tests.browser import chromium
from tests.command import cropline
from tests.data_sets import FROZEN, encoded, exif, shapes, write
from tests.fast_engine import assert_engines_agree
from tests.server import serving
from tests.waiting import eventually

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
V1, V2 = "/v1/models/cropline", "/v2/models/cropline"
WHITE = encoded(Image.new("RGB", (64, 56), "white"))
MARKUP = "<b>blau, süß"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The workspace has version 1. `next` is a model of the same photos that isn't pushed."""
    root = tmp_path_factory.mktemp("serving")
    shapes(root / "photos", per_class=40)
    (root / "photos/blue").rename(root / "photos" / MARKUP)
    assert library.run(library.load_recipe(root / "photos", FROZEN), root / "workspace").blessed
    other = library.load_recipe(root / "photos", [*FROZEN, "decision.calibrate=false"])
    trainer = library.run(other, root / "workspace", until="trainer").output("trainer", "model")
    shutil.copytree(Path(trainer, "Format-Serving"), root / "next")
    red = Image.open(root / "photos/red/0.jpg")
    odd = {"turned.jpg": encoded(red, exif=exif(6)), "a.tiff": encoded(red, "TIFF")}
    write(root / "new", {**odd, "white.jpg": WHITE, "b.webp": encoded(red.convert("RGBA"), "WEBP")})
    shutil.copy(root / "photos" / MARKUP / "1.jpg", root / "new/c.jpg")
    return root


@pytest.fixture(scope="module")
def expected(root):
    rows = cropline("predict", "new", "--json", cwd=root).json
    assert [row["decision"] for row in rows] == ["red", "red", MARKUP, rows[3]["decision"], None]
    return {(root / row.pop("path")): row for row in rows}


@pytest.fixture(scope="module")
def client(root):
    limits = "--max-megabytes", 1, "--max-megapixels", 1, "--max-queue", 20
    with serving("--keep", "inbox", *limits, cwd=root) as client:
        yield client


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


def assert_same(rows, expected, tolerance=1e-5):
    """Takes `predict`'s results, or rows of a signature's outputs, in which none is ""."""
    for row, wanted in zip(rows, expected.values(), strict=True):
        for key in ("label", "decision", "abstained"):
            assert (row[key] or None) == wanted[key]
        assert row["score"] == pytest.approx(wanted["score"], abs=tolerance)


def as_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_curl_gets_the_answers_of_predict(client, expected):
    def curl(*arguments):
        command = "curl", "--silent", "--noproxy", "*", *arguments, f"{client.ready['url']}/predict"
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert client.ready == {"url": client.ready["url"], "version": 1, "engine": "litert-float32"}
    assert client.ready["url"].startswith("http://127.0.0.1:")
    assert_same([curl("--data-binary", f"@{path}")[0] for path in expected], expected)
    rows = curl(*(word for path in expected for word in ("-F", f"any=@{path}")))
    assert_same(rows, expected)
    assert [row["path"] for row in rows] == [path.name for path in expected]


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_the_answers_of_predict(client, expected, binary):
    with triton.InferenceServerClient(client.ready["url"].removeprefix("http://")) as own:
        assert own.is_server_live() & own.is_server_ready() & own.is_model_ready("cropline", "1")
        assert not own.is_model_ready("other")
        about = own.get_model_metadata("cropline")
        assert about["platform"] == "tensorflow_lite"
        assert about["inputs"] == [{"name": "image_bytes", "datatype": "BYTES", "shape": [-1]}]
        contents = [path.read_bytes() for path in expected]
        values = np.array(contents if binary else list(map(base64.b64encode, contents)), object)
        given = triton.InferInput("image_bytes", [5], "BYTES").set_data_from_numpy(values, binary)
        names = [output["name"] for output in about["outputs"]]
        reply = own.infer(
            "cropline", [given], outputs=[triton.InferRequestedOutput(n, binary) for n in names]
        )
        assert own.infer("cropline", [given]).as_numpy("probabilities").shape == (5, 3)
    columns = {name: reply.as_numpy(name).tolist() for name in names}
    decoded = {
        n: [v.decode() if isinstance(v, bytes) else v for v in c] for n, c in columns.items()
    }
    assert_same(as_rows(decoded), expected)


def test_tensorflow_servings_rows_and_columns_get_the_answers_of_predict(client, expected):
    def ask(**request):
        return client.post(f"{V1}:predict", json=request).raise_for_status().json()

    images = [b64(path.read_bytes()) for path in expected]
    assert_same(ask(instances=images)["predictions"], expected)
    assert_same(ask(instances=[{"image_bytes": one} for one in images])["predictions"], expected)
    assert_same(as_rows(ask(inputs=images)["outputs"]), expected)
    many = as_rows(ask(inputs={"image_bytes": images * 7})["outputs"])
    assert_same(many[30:], expected)
    classes = ask(signature_name="class_names", instances=[0])
    assert classes == {"predictions": [[MARKUP, "green", "red"]]}
    [state] = client.get(f"{V1}/versions/1").json()["model_version_status"]
    assert (state["version"], state["state"]) == ("1", "AVAILABLE")
    assert client.get(f"{V1}/versions/2").status_code == 404
    signatures = client.get(f"{V1}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    boxes = signatures["boxes"]["inputs"]["boxes"]
    assert (boxes["dtype"], [d["size"] for d in boxes["tensor_shape"]["dim"]]) == (
        "DT_FLOAT",
        ["-1", "4"],
    )


def test_each_protocol_takes_boxes(client, root):
    scene = Image.new("RGB", (128, 56))
    for left, name in ((0, "red"), (64, "green")):
        scene.paste(Image.open(root / f"photos/{name}/2.jpg").resize((64, 56)), (left, 0))
    scene, boxes = encoded(scene, "PNG"), [[0.5, 0, 1, 1], [0, 0, 0.5, 1]]
    rows = client.post("/predict?box=0.5,0,1,1&box=0,0,0.5,1&top=2", content=scene).json()
    assert [(r["label"], r["box"]["xmin"], len(r["top"])) for r in rows] == [
        ("green", 0.5, 2),
        ("red", 0, 2),
    ]
    instances = [{"image_bytes": b64(scene), "boxes": box} for box in boxes]
    reply = client.post(f"{V1}:predict", json={"signature_name": "boxes", "instances": instances})
    assert [row["label"] for row in reply.json()["predictions"]] == ["green", "red"]
    inputs = [
        {"name": "image_bytes", "datatype": "BYTES", "shape": [2], "data": [b64(scene)["b64"]] * 2},
        {"name": "boxes", "datatype": "FP32", "shape": [2, 4], "data": np.ravel(boxes).tolist()},
    ]
    reply = client.post(f"{V2}/infer", json={"inputs": inputs, "outputs": [{"name": "label"}]})
    assert reply.json()["outputs"][0]["data"] == ["green", "red"]
    own = library.load(root / "workspace").predict(scene, boxes=boxes, top=2)
    assert own == rows


def tensor(**changes):
    given = {"name": "image_bytes", "datatype": "BYTES", "shape": [1], "data": [b64(WHITE)["b64"]]}
    return {"json": {"inputs": [given | changes]}}


LARGE = encoded(Image.new("1", (1001, 1000)), "PNG")
LARGE_IN_A_RECORD = records.serialize({"image/encoded": [LARGE]})
MALFORMED = [
    ("/predict", {"content": b""}, 400, "The image is empty"),
    ("/predict", {"content": WHITE[:-40]}, 400, "is truncated"),
    ("/predict", {"files": {"a": ("x.jpg", b"words")}}, 400, "x.jpg is not an image"),
    ("/predict", {"files": {"a": (None, "x.jpg")}}, 400, "is no file"),
    (
        "/predict",
        {"content": b"x", "headers": {"content-type": "multipart/form-data"}},
        400,
        "boundary",
    ),
    ("/predict?top=0", {"content": WHITE}, 400, "top"),
    ("/predict?box=10,10,50,50", {"content": WHITE}, 400, "as fractions"),
    ("/predict?" + "box=0,0,1,1&" * 257, {"content": WHITE}, 413, "256 are the most"),
    ("/predict", {"content": bytes(1_000_001)}, 413, "--max-megabytes"),
    ("/predict", {"content": [bytes(600_000)] * 2}, 413, "--max-megabytes"),
    (
        "/predict",
        {"content": LARGE},
        413,
        "--max-megapixels",
    ),
    (
        "/predict",
        {"content": WHITE, "headers": {"sec-fetch-site": "cross-site"}},
        403,
        "Another site",
    ),
    ("/v1/models/other:predict", {"json": {}}, 404, "There is no model other"),
    (f"{V1}:predict", {"content": b"[" * 100_000}, 400, "not JSON"),
    (f"{V1}:predict", {"json": {"instances": []}}, 400, "is a list"),
    (f"{V1}:predict", {"json": {"instances": [{}]}}, 400, "takes image_bytes"),
    (f"{V1}:predict", {"json": {"instances": [1]}}, 400, "array of string"),
    (f"{V1}:predict", {"json": {"inputs": b64(WHITE)}}, 400, "has the shape []"),
    (f"{V1}:predict", {"json": {"instances": [{"b64": "a"}]}}, 400, "base64"),
    (f"{V1}:predict", {"json": {"instances": [b64(WHITE), b64(b"x")]}}, 400, "Image 2 is not"),
    (f"{V1}:predict", {"json": {"inputs": [], "signature_name": "box"}}, 400, "mean boxes"),
    (
        f"{V1}:predict",
        {"json": {"inputs": [[1]], "signature_name": "pixels"}},
        400,
        "[-1, 32, 32, 3]",
    ),
    (f"{V1}:predict", {"json": {"inputs": ["x"], "signature_name": "examples"}}, 400, "parse"),
    (
        f"{V1}:predict",
        {"json": {"inputs": [b64(LARGE_IN_A_RECORD)], "signature_name": "examples"}},
        413,
        "--max-megapixels",
    ),
    (f"{V2}/infer", {"json": {"inputs": 1}}, 400, "inputs"),
    (f"{V2}/infer", tensor(shape=[2]), 400, "doesn't fit its shape"),
    (f"{V2}/infer", tensor(datatype="TEXT"), 400, "unknown datatype"),
    (f"{V2}/infer", tensor(name="photo"), 400, "takes image_bytes"),
]


@pytest.mark.parametrize(
    ("path", "request_", "status", "words"), MALFORMED, ids=range(len(MALFORMED))
)
def test_a_malformed_request_is_told_why(client, path, request_, status, words):
    reply = client.post(path, **request_)
    assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text


def test_a_name_that_another_site_points_at_loopback_gets_no_answer(client):
    reply = client.post("/predict", content=WHITE, headers={"Host": "other.test:8501"})
    assert (reply.status_code, "only as localhost" in reply.json()["error"]) == (403, True)


def test_a_bad_file_among_good_ones_fails_alone(client):
    rows = client.post("/predict", files=[("f", ("a", b"")), ("f", ("b", WHITE))]).json()
    assert [(row.get("error"), row["abstained"]) for row in rows] == [
        ("is empty", None),
        (None, "unknown"),
    ]


def counted(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_metrics_show_a_drift_of_the_recent_photos_and_its_end(client, tmp_path):
    def after(images):
        client.post("/predict", files=[("f", image) for image in images]).raise_for_status()
        return counted(client, "cropline_drifted")

    ordinary = sorted(shapes(tmp_path, 70, first=100).glob("*/*"), key=lambda path: path.name)
    dark = (Image.open(path).point(lambda level: level // 5) for path in ordinary[:60])
    assert after(map(encoded, dark)) == 1
    assert counted(client, "cropline_drift_moved", signal="brightness") == 1
    assert counted(client, "cropline_estimate_trusted") == 0
    for _ in range(2):
        is_drifted = after(path.read_bytes() for path in ordinary)
    assert (is_drifted, counted(client, "cropline_estimated_accuracy") > 0.9) == (0, True)


def test_a_full_queue_refuses_at_once_and_stays_healthy(client):
    address = client.base_url.host, client.base_url.port
    stalled = [socket.create_connection(address) for _ in range(20)]
    for connection in stalled:
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
    eventually(lambda: counted(client, "cropline_queue_length") == 20)
    refused = client.post("/predict", content=WHITE)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert client.get("/health").json()["ready"]
    for connection in stalled:
        connection.close()
    eventually(lambda: client.post("/predict", content=WHITE).is_success)


def test_an_unknown_image_is_counted_and_kept_for_review(client, root):
    def counts():
        unknown = counted(client, "cropline_abstentions_total", reason="unknown")
        return np.array([unknown, counted(client, "cropline_decisions_total", **{"class": "red"})])

    before, red = counts(), (root / "photos/red/0.jpg").read_bytes()
    client.post("/predict", content=WHITE)
    client.post(f"{V1}:predict", json={"instances": [b64(red), b64(WHITE)]})
    assert (counts() - before).tolist() == [2, 1]
    kept = {path.read_bytes(): path for path in (root / "inbox").iterdir()}
    assert (kept[WHITE].name[:8], red in kept) == ("unknown-", False)
    workspace = shutil.copytree(root / "workspace", root / "reviewed")
    flags = "--new", "inbox", "--json", "--workspace", workspace, *(f"--set={s}" for s in FROZEN)
    queue = cropline("review", "photos", *flags, cwd=root).json
    assert kept[WHITE].name in [Path(row["path"]).name for row in queue]


def test_no_good_request_fails_through_a_push_a_rollback_damage_and_bad_requests(root, tmp_path):
    folder = str(shutil.copytree(root / "workspace", tmp_path / "workspace") / "serving")
    photo, stop = (root / "photos/red/0.jpg").read_bytes(), threading.Event()

    def keep_asking():
        connection, seen = http.client.HTTPConnection("127.0.0.1", client.base_url.port), set()
        while not stop.wait(0.05):
            connection.request("POST", "/predict", photo, {"Authorization": "Bearer s3cret"})
            reply = connection.getresponse()
            [row] = json.loads(reply.read())
            seen.add((reply.getheader("Cropline-Version"), row["label"], round(row["score"], 4)))
        return seen

    def in_service(number):
        eventually(lambda: client.get("/health").json()["version"] == number)
        return round(client.post("/predict", content=photo).json()[0]["score"], 4)

    with serving(cwd=tmp_path, CROPLINE_TOKEN="s3cret") as client, ThreadPoolExecutor(8) as pool:
        for path, header in (("/predict", "Bearer wrong"), (f"{V2}/infer", "s3cret")):
            assert client.post(path, headers={"Authorization": header}).status_code == 401
        assert [client.get(path).status_code for path in ("/metrics", V1, "/")] == [401, 401, 200]
        client.headers["Authorization"] = "Bearer s3cret"
        askers = [pool.submit(keep_asking) for _ in range(8)]
        try:
            scores = {"1": in_service(1)}
            registry.publish(str(root / "next"), folder)
            for path, request, status, _ in MALFORMED:
                assert status == 413 or client.post(path, **request).status_code == status
            scores["2"] = in_service(2)
            cropline("rollback", cwd=tmp_path)
            scores["3"] = in_service(3)
            shutil.copytree(f"{folder}/2", f"{folder}/.copy")
            os.truncate(f"{folder}/.copy/saved_model.pb", 100)
            os.rename(f"{folder}/.copy", f"{folder}/4")
            eventually(lambda: "4 is damaged" in client.started.stderr)
            states = client.get(V1).json()["model_version_status"]
            assert [(s["version"], s["state"]) for s in states] == [
                ("3", "AVAILABLE"),
                ("4", "END"),
            ]
        finally:
            stop.set()
        seen = set().union(*(asker.result() for asker in askers))
    assert scores["1"] == scores["3"] != scores["2"]
    assert seen == {(version, "red", score) for version, score in scores.items()}
    with serving("--host", "0.0.0.0", cwd=tmp_path, CROPLINE_TOKEN="") as client:
        assert client.ready["version"] == 3
        assert client.post("/predict", content=photo).status_code == 401
        made = {"Authorization": f"Bearer {client.ready['token']}"}
        assert client.post("/predict", content=photo, headers=made).is_success
        assert (
            "4 is damaged. A run pushes its model again. Version 3 stays" in client.started.stderr
        )


INTERRUPT_AS_IT_PRINTS = """
import signal
from cropline.cli.terminal import Terminal
Terminal.write_json = lambda *_: signal.raise_signal(signal.SIGINT)
"""


def test_ctrl_c_right_after_the_address_is_printed_is_an_ordinary_end(root):
    done = cropline("serve", "--port", 0, "--json", cwd=root, prelude=INTERRUPT_AS_IT_PRINTS)
    assert "Interrupted" not in done.stderr


def test_the_page_says_in_words_what_was_decided_and_by_which_version(root, tmp_path):
    folder = str(shutil.copytree(root / "workspace", tmp_path / "workspace") / "serving")
    registry.publish(str(root / "next"), folder)
    write(tmp_path, {"notes.txt": b"words", "huge.jpg": bytes(40_000_000)})

    def shown():
        """In one call, since signing in loads the page again at any moment."""
        return browser.execute_script("return document.body?.innerText ?? ''")

    def choose(*paths):
        browser.find_element(By.ID, "files").send_keys("\n".join(map(str, paths)))
        eventually(lambda: "Asking" not in shown())
        return [article.text for article in browser.find_elements(By.TAG_NAME, "article")]

    def sign_in(token):
        eventually(browser.find_element(By.NAME, "token").is_displayed)
        browser.find_element(By.NAME, "token").send_keys(token)
        browser.find_element(By.TAG_NAME, "button").click()

    with chromium() as browser:
        with serving(cwd=tmp_path, CROPLINE_TOKEN="s3cret") as client:
            browser.get(client.ready["url"])
            assert "Sign in above" in choose(root / "new/c.jpg")[0]
            sign_in("wrong")
            eventually(
                lambda: "That token is wrong." in browser.page_source and "wrong." in shown()
            )
            sign_in("s3cret")
            eventually(lambda: "token" not in shown() and "Version 2 is in service." in shown())
            known, unknown = choose(root / "new/c.jpg", root / "new/white.jpg")
            assert (known.split("\n")[0], known.split("\n")[-1]) == (
                MARKUP,
                "c.jpg, answered by version 2.",
            )
            assert unknown.split("\n")[:-1] == ["No decision: this is unlike the training images"]
            registry.roll_back(folder)
            eventually(lambda: shown().count("That version is no longer in service.") == 2)
            text, huge = choose(tmp_path / "notes.txt", tmp_path / "huge.jpg")
            assert text.startswith("No answer for notes.txt\nnotes.txt is not an image")
            assert huge.startswith("No answer for huge.jpg\nThe file is too large")
            assert choose(root / "new/c.jpg")[0].endswith("answered by version 3.")
        [stopped] = choose(root / "new/white.jpg")
        assert stopped.startswith("No answer for white.jpg\nThe server doesn't answer.")
        eventually(lambda: "in service" not in shown())


@pytest.fixture(scope="module")
def exports(root):
    for name in ("model.onnx", "model.tflite"):
        result = library.export(root / name, root / "workspace")
        assert result["metrics"] == pytest.approx(result["original_metrics"], abs=0.01)
    return root


def test_onnx_decides_as_the_saved_model_does_in_each_way_of_using_it(exports, expected):
    assert_same(library.load(exports / "model.onnx").predict(list(expected)), expected, 0.01)
    with serving("--model", "model.onnx", cwd=exports) as client:
        files = [("f", path.read_bytes()) for path in expected]
        assert_same(client.post("/predict", files=files).json(), expected, 0.05)
    result = library.evaluate(
        exports / "photos", exports / "workspace", model=exports / "model.onnx"
    )
    assert (result.seen, result.metrics["accuracy"]) == (None, 1)
    assert "<iframe" in result._repr_html_()
    about = onnxruntime.InferenceSession(exports / "model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == [MARKUP, "green", "red"]
    assert str(exports) not in about["cropline"]


def link_package(folder, name):
    distribution = metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(distribution.locate_file(top))
    return distribution


def only(folder, *names):
    """Links these packages, and what they require, into a folder."""
    for name in names:
        distribution = link_package(folder, name)
        needs = map(Requirement, distribution.requires or ())
        only(folder, *(n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})))
    return folder


def test_the_fast_engine_has_the_saved_models_signatures_and_answers(root):
    assert_engines_agree(root / "next", [WHITE, (root / "new/turned.jpg").read_bytes()])


def test_the_small_install_serves_and_predicts_and_says_what_it_lacks(root, expected, tmp_path):
    """The path has only the packages of requirements-serve.txt, and nothing that they need."""
    for name in re.findall(r"^[\w-]+", (ROOT / "requirements-serve.txt").read_text(), re.M):
        link_package(tmp_path, name)
    versions = str(tmp_path / "line/serving")  # With no more of a workspace.
    registry.publish(str(root / "next"), versions, registry.Release(engine="tensorflow"))
    registry.publish(str(root / "workspace/serving/1"), versions)
    small = {"cwd": root, "env": {"PYTHONPATH": f"{ROOT}:{tmp_path}"}, "text": True}
    command = sys.executable, "-S", "-c", "from cropline.cli.main import main; main()"
    serve = *command, "serve", "--port=0", "--json"

    def run(*words):
        return subprocess.run(words, capture_output=True, **small)

    assert_same(json.loads(run(*command, "predict", "new", "--json").stdout), expected)
    program = f"import cropline; print(cropline.load('{tmp_path}/line').predict('new')[0]['label'])"
    assert (loaded := run(*command[:3], program)).stdout == "red\n", loaded.stderr
    assert "requirements.txt has the full one" in run(*command, "run", "photos").stderr
    assert "runs only in TensorFlow" in run(*serve, "--model", f"{versions}/1").stderr
    line = f"--workspace={tmp_path}/line"
    with subprocess.Popen([*serve, line], stdout=subprocess.PIPE, **small) as server:
        try:
            url, files = json.loads(server.stdout.readline())["url"], map(Path.read_bytes, expected)
            reply = httpx.post(f"{url}/predict", files=[("f", f) for f in files], trust_env=False)
            assert_same(reply.json(), expected)
            registry.roll_back(versions)  # To a version that it can't run.
            eventually(lambda: httpx.get(f"{url}/health", trust_env=False).status_code == 503)
            reply = httpx.post(f"{url}/predict", content=WHITE, trust_env=False)
            assert "Version 2 was rolled back" in reply.json()["error"]
            assert httpx.get(f"{url}/metrics", trust_env=False).is_success
        finally:
            server.terminate()


def test_a_changed_network_is_not_run(root, tmp_path):
    model = shutil.copytree(root / "next", tmp_path / "model")
    engine = fast_engine.FastEngine.of_model(str(model))
    engine.model_copy(update={"digest": "another"}).save(f"{model}/assets.extra")
    with pytest.raises(library.CroplineError, match=r"backbone\.tflite has changed"):
        library.load(model)


@pytest.mark.parametrize("runtime", ["onnxruntime", "ai_edge_litert"])
def test_the_manuals_lines_run_with_only_the_runtime(exports, tmp_path, runtime):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/exporting.md").read_text(), re.S)
    [lines] = [block for block in blocks if runtime in block]
    shutil.copy(exports / "new/c.jpg", exports / "photo.jpg")
    check = "from importlib.util import find_spec; assert not find_spec('tensorflow')"
    done = subprocess.run(
        [sys.executable, "-S", "-c", f"{check}\n{lines}"],
        cwd=exports,
        env={"PYTHONPATH": str(only(tmp_path, runtime, "pillow")), "PYTHONUTF8": "1"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(MARKUP), done.stderr


def test_a_loaded_model_takes_an_image_in_any_form(root, expected, monkeypatch):
    model, path = library.load(root / "workspace"), root / "new/turned.jpg"
    library.predict(path, root / "workspace")
    monkeypatch.setattr(loading, "load", None)
    upright = np.rot90(np.asarray(Image.open(path)), -1)
    forms = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path)]
    forms += [upright, upright / 255, upright.astype("float32"), upright.astype("uint16") * 257]
    rows = model.predict([*forms, np.stack([upright] * 2), Image.open(path).convert("CMYK")])
    assert_same(rows, dict.fromkeys(range(12), expected[path]))
    assert_same(library.predict(upright, root / "workspace"), {0: expected[path]})
    vectors = model.embed([path, upright, WHITE])
    np.testing.assert_allclose(vectors[0], vectors[1], atol=1e-5)
    assert not np.allclose(vectors[0], vectors[2], atol=1e-3)
    assert model.predict(b"")[0]["error"] == "is empty"
    for wrong, words in (
        (upright.transpose(2, 0, 1), "is no image"),
        (upright - 128.0, "normalise"),
    ):
        with pytest.raises(library.InputError, match=words):
            model.predict(wrong)
