"""A model of feature records with a `data.map`, behind HTTP and in other formats."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tritonclient.http as triton
from ai_edge_litert.interpreter import Interpreter

import cropline as library
from tests.command import cropline
from tests.data_sets import write
from tests.record_sets import houses
from tests.server import serving

pytestmark = pytest.mark.slow

HOOKS = "def halved(record):\n    return record | {'area/m2': record['area/m2'] / 2}\n"
RECIPE = """
data: {path: houses.csv, map: "hooks.py:halved"}
inputs: [area/m2, town, floors]
outputs: {price: {task: regression}}
train: {epochs: 8, learning_rate: 0.01}
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("records"), {"hooks.py": HOOKS, "recipe.yaml": RECIPE})
    table = pd.DataFrame(houses(400))[["area/m2", "town", "floors", "price"]]
    table.to_csv(root / "houses.csv", index=False)
    table[:4].drop(columns="price").to_csv(root / "new.csv", index=False)
    assert library.run(library.load_recipe(root / "recipe.yaml"), root / "workspace").blessed
    return root


@pytest.fixture(scope="module")
def expected(root):
    values = [row["value"] for row in library.predict(root / "new.csv", root / "workspace")]
    assert values == pytest.approx(pd.read_csv(root / "houses.csv").price[:4].tolist(), rel=0.3)
    return pytest.approx(values, rel=1e-5)


def test_each_protocol_applies_the_map_and_answers_as_predict_does(root, expected, tmp_path):
    table = pd.read_csv(root / "new.csv")
    rows, columns = table.to_dict("records"), table.rename(columns={"area/m2": "area_m2"})
    with serving("--workspace", root / "workspace", cwd=tmp_path) as client:
        assert [row["value"] for row in client.post("/predict", json=rows).json()] == expected
        path = "/v1/models/cropline:predict"
        assert client.post(path, json={"instances": rows}).json()["predictions"] == expected
        by_columns = client.post(path, json={"inputs": columns.to_dict("list")}).json()
        assert by_columns["outputs"] == expected
        with triton.InferenceServerClient(client.ready["url"].removeprefix("http://")) as own:
            inputs = [
                triton.InferInput(spec["name"], [4], spec["datatype"]).set_data_from_numpy(
                    columns[spec["name"]].to_numpy(triton.triton_to_np_dtype(spec["datatype"]))
                )
                for spec in own.get_model_metadata("cropline")["inputs"]
            ]
            assert own.infer("cropline", inputs).as_numpy("value").tolist() == expected
        mixed = client.post("/predict", json=[rows[0], rows[0] | {"town": {}}, {"area/m2": 1}, 7])
        assert [row.get("error", "")[:19] for row in mixed.json()] == [
            "",
            "has a feature town ",
            "lacks the feature t",
            "is not an object of",
        ]
        assert "data.map" in client.post("/predict", json={"town": "Ely"}).json()["error"]
    assert [row["value"] for row in library.load(root / "workspace").predict(table)] == expected


def test_predict_maps_json_on_request_and_else_says_that_it_does_not(root, expected):
    rows = pd.read_csv(root / "new.csv").to_dict("records")
    halved = [row | {"area/m2": row["area/m2"] / 2} for row in rows]
    write(root, {"raw.json": json.dumps(rows), "mapped.json": json.dumps(halved)})
    for arguments in (["raw.json", "--map"], ["mapped.json"]):
        done = cropline("predict", *arguments, "--json", cwd=root)
        assert [row["value"] for row in done.json] == expected
        assert ("give --map" in done.stderr) == ("--map" not in arguments)


def test_an_export_warns_of_the_map_and_never_runs_code_by_itself(root, expected, tmp_path):
    for name in ("model.onnx", "model"):
        result = library.export(tmp_path / name, root / "workspace")
        assert result["metrics"] == pytest.approx(result["original_metrics"], rel=1e-4)
        assert "hooks.py:halved" in result["warnings"][0]
        with pytest.raises(library.InputError, match="Give the recipe"):
            library.load(tmp_path / name).predict(root / "new.csv")
        model = library.load(tmp_path / name, recipe=library.load_recipe(root / "recipe.yaml"))
        assert [row["value"] for row in model.predict(root / "new.csv")] == expected
    with pytest.raises(library.InputError, match="The inputs town are text"):
        library.export(tmp_path / "model.tflite", root / "workspace")


def test_a_model_of_numbers_exports_to_tflite(root, tmp_path):
    table = pd.read_csv(root / "houses.csv")
    table.assign(town=np.int64(table.town == "Ely")).to_csv(tmp_path / "numbers.csv", index=False)
    recipe = library.load_recipe(root / "recipe.yaml", [f"data.path={tmp_path}/numbers.csv"])
    assert library.run(recipe, tmp_path / "workspace").blessed
    result = library.export(tmp_path / "model.tflite", tmp_path / "workspace")
    assert result["examples"] > 20
    assert result["metrics"] == pytest.approx(result["original_metrics"], rel=1e-4)

    library.export(tmp_path / "int8.tflite", tmp_path / "workspace", quantize=True)
    interpreter = Interpreter(f"{tmp_path}/int8.tflite")
    assert np.int8 in {tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    run = interpreter.get_signature_runner()
    given = {"area_m2": np.float32([80, 1e6]), "town": np.int64([1, 0]), "floors": np.int64([1, 9])}
    alone = run(**{name: values[:1] for name, values in given.items()})["value"][0]
    assert run(**given)["value"][0] == pytest.approx(alone, rel=1e-6)


def test_in_int8_no_answer_depends_on_the_rest_of_its_batch(root, tmp_path):
    ours = {"area/m2": 80.0, "town": "Ely", "floors": 1}
    theirs = ours | {"area/m2": 1e6}
    library.export(tmp_path / "int8.onnx", root / "workspace", quantize=True)
    with serving("--model", "int8.onnx", "--recipe", root / "recipe.yaml", cwd=tmp_path) as client:
        alone, among = (
            client.post("/predict", json=rows).json()[0] for rows in ([ours], [ours, theirs])
        )
    assert among["value"] == alone["value"]

    assert b"DynamicQuantizeLinear" in (tmp_path / "int8.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "int8.onnx")
    given = {"area_m2": [40.0, 5e5], "town": ["Ely"] * 2, "floors": [1, 1]}
    assert session.run(["value"], given)[0][0] == pytest.approx(alone["value"], rel=1e-6)
