import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from typer.main import get_command

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.images.geometry import whole
from components.core.inference.served import Signature
from components.core.recipe.image import Image
from cropline.cli.main import app
from cropline.exporting import ExportRequest, onnx_resizing
from cropline.keeping import Keeper
from cropline.serving.app import HEALTH
from cropline.serving.batching import Batcher
from tests.data_sets import encoded, texture
from tests.fast_engine import preprocessing_in_graph
from tests.waiting import eventually

K8S = Path(__file__).parents[3] / "k8s"


def test_waiting_calls_share_a_batch_and_a_bad_one_fails_alone():
    release, sizes = threading.Event(), []

    def doubled(_signature, inputs):
        sizes.append(len(inputs["x"]))
        release.wait()
        if (inputs["x"] == 3).any():
            raise InputError("three")
        return {"y": 2 * inputs["x"]}

    model = SimpleNamespace(
        card=ModelCard(),
        signatures={"s": Signature({"x": 0}, {"y": 0})},
        call=doubled,
        takes_calls_at_once=False,
    )
    batcher, calls = Batcher(), []
    with ThreadPoolExecutor(20) as pool:
        for n in range(20):
            calls.append(pool.submit(batcher.call, model, "s", {"x": np.array([n])}))
            eventually(lambda n=n: sizes and len(batcher._waiting) == n)
        release.set()
    assert str(calls.pop(3).exception()) == "three"
    assert [call.result()["y"].tolist() for call in calls] == [[2 * n] for n in range(20) if n != 3]
    assert sizes == [1, 16, *[1] * 16, 3]


def test_the_kept_folder_stays_within_its_size_and_keeps_other_files(tmp_path):
    (tmp_path / "mine.jpg").write_bytes(bytes(900_000))
    images = [b"\xff\xd8" + bytes([n]) * 300_000 for n in range(5)]
    keeper = Keeper(str(tmp_path), 1)
    for image in (*images[:4], images[3], bytes(2_000_000)):
        keeper.keep(image, "unsure")
    assert {path.read_bytes() for path in tmp_path.glob("unsure-*.jpg")} == set(images[1:4])
    Keeper(str(tmp_path), 1).keep(images[4], "unknown")
    assert (len(list(tmp_path.iterdir())), (tmp_path / "mine.jpg").exists()) == (4, True)


def test_the_kept_folder_is_counted_as_it_really_is(tmp_path):
    def kept():
        return {path.read_bytes()[2] for path in tmp_path.iterdir()}

    def path_of(number):
        return next(path for path in tmp_path.iterdir() if path.read_bytes()[2] == number)

    def keep(keeper, *numbers):
        for number in numbers:
            keeper.keep(b"\xff\xd8" + bytes([number]) * 300_000, "unsure")

    keeper, other = Keeper(str(tmp_path), 1), Keeper(str(tmp_path), 1)
    keep(keeper, 0, 1, 2)
    for number in (1, 2):
        path_of(number).unlink()
    keep(keeper, 3, 2)
    assert kept() == {0, 2, 3}
    keep(other, 4)
    keep(keeper, 5)
    assert len(kept()) == 3
    (edited := path_of(4)).write_bytes(edited.read_bytes() + b"retouched")
    keep(keeper, 6, 7, 8)
    assert kept() == {4, 6, 7, 8}


@pytest.mark.parametrize(
    ("path", "kind", "written"),
    [
        ("m.ONNX", "onnx", "m.onnx"),
        ("m.tflite", "tflite", "m.tflite"),
        ("v1.2", "saved_model", "v1.2"),
    ],
)
def test_the_suffix_chooses_the_format(tmp_path, path, kind, written):
    assert ExportRequest.of(None, str(tmp_path / path)) == ExportRequest(
        kind, str(tmp_path / written)
    )


@pytest.mark.parametrize("path", ["m.h5", "m.PT", "m.pb", "m.safetensors", "m.mlpackage/"])
@pytest.mark.parametrize("kind", [None, "onnx"])
def test_the_suffix_of_a_format_that_is_not_written_is_refused(path, kind):
    with pytest.raises(InputError, match="doesn't write"):
        ExportRequest.of(kind, path)


@pytest.mark.parametrize("short_side", [None, 40])
@pytest.mark.parametrize("crop", ["resize_crop_1", "resize_crop_0.875", "crop_resize"])
def test_onnx_resizes_as_the_saved_model_does(crop, short_side):
    card = ModelCard(image=Image(size=(24, 32), eval_crop=crop), short_side=short_side)
    opset = onnx.helper.make_opsetid("", onnx_resizing.OPSET)
    model = onnx.helper.make_model(
        onnx_resizing.graph_for(card), opset_imports=[opset], ir_version=8
    )
    session, original = (
        onnxruntime.InferenceSession(model.SerializeToString()),
        preprocessing_in_graph(card),
    )
    for size in ((32, 24), (17, 29), (333, 201), (50, 900), (1, 1)):
        picture = texture(0, size)
        [ours] = session.run(None, {"pixels": np.asarray(picture, np.float32)[np.newaxis]})
        difference = np.abs(ours - original([encoded(picture, "PNG")], [whole("")]))
        assert (difference.max() <= 2, difference.mean() < 0.1) == (True, True), size


@pytest.mark.parametrize("path", ["overlays/serve/serve.yaml", "kserve/inference-service.yaml"])
def test_a_manifest_starts_the_server_where_its_probes_look(path):
    spec = list(yaml.safe_load_all((K8S / path).read_text()))[-1]["spec"]
    [container] = (spec.get("predictor") or spec["template"]["spec"])["containers"]
    assert container["command"][:2] == ["cropline", "serve"]
    given = get_command(app).commands["serve"].make_context("", container["command"][2:]).params
    assert (given["host"], given["port"]) == ("0.0.0.0", container["ports"][0]["containerPort"])
    [token] = [variable for variable in container["env"] if variable["name"] == "CROPLINE_TOKEN"]
    assert not token["valueFrom"]["secretKeyRef"].get("optional")
    probe = container["readinessProbe"]["httpGet"]
    assert (probe["path"] in HEALTH, probe["port"]) == (True, given["port"])
    assert given["workspace"].startswith(container["volumeMounts"][0]["mountPath"])
