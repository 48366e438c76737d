import math
import re

import numpy as np
import pytest

from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.recipe import load_recipe
from tests.data_sets import inspected, photos, write
from tests.record_sets import houses, ingested, stored_records, write_records

PRICE = "outputs.price=regression"


def ingest(target, work, *settings):
    return ingested(load_recipe(target, settings), work)


@pytest.mark.parametrize(
    ("target", "settings"),
    [("", ()), ("*.tfrecord*", ()), ("[ab].*", ("data.format=tfrecord",))],
)
def test_plain_and_gzip_files_are_found_and_their_spec_inferred(tmp_path, target, settings):
    write_records(tmp_path / "a.tfrecord", houses(30))
    write_records(tmp_path / "b.tfrecord.gz", houses(20, seed=1), zipped=True)
    found = inspected(tmp_path / target, PRICE, "data.exclude=[id, kind]", *settings)
    assert (found["format"], sum(found["examples"].values())) == ("tfrecord", 50)
    assert found["features"] == {
        "area/m2": {"dtype": "float32", "shape": ()},
        "floors": {"dtype": "int64", "shape": ()},
        "price": {"dtype": "float32", "shape": ()},
        "rooms": {"dtype": "int64", "shape": (3,)},
        "town": {"dtype": "string", "shape": ()},
    }


def test_tensorflows_own_files_are_read_and_their_names_give_the_splits(tmp_path):
    import tensorflow as tf

    for name, kind, number in (("train-00000-of-00001", "GZIP", 5), ("val.tfrecords", "", 2)):
        with tf.io.TFRecordWriter(str(tmp_path / name), kind) as writer:
            for n in range(number):
                feature = {"x": tf.train.Feature(int64_list={"value": [n]})}
                writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    assert inspected(tmp_path)["examples"] == {"train": 5, "val": 2}


def test_raw_sparse_ragged_and_missing_features_take_the_form_in_the_recipe(tmp_path):
    row = {"y": 1.0, "pixels": np.arange(4, dtype="<i2").tobytes(), "short": [7], "n": [1, 2]}
    row |= {"v": [0.5, 2.0], "at": [3, 0], "links": [4, 5, 6]}
    write_records(tmp_path / "d/train.tfrecord", [row])
    features = """{pixels: {raw: int16, shape: [2, 2]}, v: {shape: [4], indices: at},
        short: {shape: [3], default: -1}, gone: {default: none},
        links: {shape: [null, null], row_lengths: n}}"""
    settings = f"data.features={features}", "outputs.y=regression", "data.split.val=0"
    found = ingest(tmp_path / "d", tmp_path, *settings)
    [stored] = stored_records(tmp_path)
    assert (stored["pixels"], stored["v"]) == ([0, 1, 2, 3], [2, 0, 0, 0.5])
    assert (stored["short"], stored["gone"]) == ([7, -1, -1], [b"none"])
    assert (stored["links"], stored["links/row_lengths_1"]) == ([4, 5, 6], [1, 2])
    assert (found.features["pixels"], found.features["links"]) == (
        "int64 [2, 2]",
        "int64 [null, null]",
    )
    assert not {"at", "n"} & found.features.keys()


def test_hooks_filter_and_map_and_a_failure_names_the_record(tmp_path):
    hooks = "def keep(r): return r['id'] % 2 == 0\n"
    hooks += "def more(r): return {**r, 'twice': 2 * r['id'], 'word': r['town'][0].decode()}\n"
    hooks += "def bad(r): return {'x': 1 // int(r['id'][0] - 3)}\n"
    write_records(write(tmp_path, {"hooks.py": hooks}) / "d/a.tfrecord", houses(10))
    settings = PRICE, f"code_folder={tmp_path}", "data.exclude=[id]"
    found = ingest(
        tmp_path / "d", tmp_path, *settings, "data.filter=hooks:keep", "data.map=hooks:more"
    )
    assert sorted(row["twice"][0] for row in stored_records(tmp_path)) == [0, 4, 8, 12, 16]
    assert found.notes == ["Left out 5 records: each fails data.filter."]
    with pytest.raises(InputError, match=r"a.tfrecord, record 4, data.map .*line 3\): ZeroDiv"):
        ingest(tmp_path / "d", tmp_path, *settings, "data.map=hooks.py:bad")


def test_a_group_shares_a_split_and_a_record_keeps_its_split_as_more_come(tmp_path):
    write_records(tmp_path / "d/a.tfrecord", ({**r, "id": r["id"] // 5} for r in houses(200)))
    ingest(tmp_path / "d", tmp_path / "1", PRICE, "data.group=id")
    train, val = ({r["id"][0] for r in stored_records(tmp_path / "1", s)} for s in ("train", "val"))
    assert (len(val) > 3, train & val) == (True, set())
    write_records(tmp_path / "d/0.tfrecord", ({**r, "id": r["id"] + 99} for r in houses(20, 1)))
    ingest(tmp_path / "d", tmp_path / "2", PRICE, "data.group=id")
    assert val == {r["id"][0] for r in stored_records(tmp_path / "2", "val")} & set(range(99))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("damage", [lambda d: d[:-9], lambda d: d[:99] + b"?!" + d[101:]])
def test_a_corrupt_or_truncated_file_is_named(tmp_path, zipped, damage):
    write_records(tmp_path / "good.tfrecord", houses(9))
    bad = write_records(tmp_path / "bad.tfrecord", houses(9), zipped)
    bad.write_bytes(damage(bad.read_bytes()))
    with pytest.raises(InputError, match=r"bad.tfrecord is corrupt, cut short .* at record \d"):
        inspected(tmp_path)


@pytest.mark.parametrize(
    ("change", "output", "message"),
    [
        ({"area/m2": []}, "regression", "feature area/m2 is missing in a.tfrecord, record 18"),
        ({"price": []}, "regression", "feature price is missing in a.tfrecord, record 18"),
        ({"rooms": [1, 2]}, "regression", r"rooms is int64 \[2\] in a.tfrecord, record 18, but"),
        ({"floors": 1.5}, "regression", r"floors is float32 \[1\] in a.tfrecord, record 18, but"),
        ({"price": math.nan}, "regression", "label price is NaN, .* in a.tfrecord, record 18"),
        ({"price": 0.0}, "{loss: mape}", "mape doesn't fit the label price, .* record 18"),
        ({"id": 0.5}, "{loss: cross_entropy}", "the label price, which is no whole .* record 1\\."),
        ({}, "{loss: binary_cross_entropy}", "label price, whose .* 0 and 1, .* record 1\\."),
        ({}, "{loss: mae, label: kind}", "mae doesn't fit the label kind, .*text in a.tfrecord"),
        ({}, "{loss: mae, label: prize}", "prize is not in a.tfrecord, record 1.* mean price"),
    ],
)
def test_records_that_dont_fit_stop_the_run_by_feature_and_record(
    tmp_path, change, output, message
):
    rows = list(houses(1200))
    rows[17] |= change
    write_records(tmp_path / "d/a.tfrecord", rows)
    found = ingest(tmp_path / "d", tmp_path, f"outputs.price={output}", "data.exclude=[id]")
    assert re.search(message, found.obstacle)


def test_a_feature_that_a_whole_file_lacks_is_missing(tmp_path):
    write_records(tmp_path / "d/a.tfrecord", [{"x": 1.0, "price": 1.0}] * 512 + [*houses(9)])
    found = ingest(tmp_path / "d", tmp_path, PRICE, "inputs=[x, rooms]")
    assert "x is missing in a.tfrecord, record 513." in found.obstacle
    assert "rooms is missing in a.tfrecord, record 1." in found.obstacle


def test_the_default_model_refuses_a_length_that_varies_and_ones_own_takes_it(tmp_path):
    write_records(
        tmp_path / "d/a.tfrecord", ({"x": [1.0] * (n % 3 + 1), "price": n} for n in range(30))
    )
    assert "x varies in shape" in ingest(tmp_path / "d", tmp_path, PRICE).obstacle
    own = ingest(tmp_path / "d", tmp_path, PRICE, "model.backbone=net:build")
    assert (own.obstacle, own.features["x"]) == (None, "float32 [null]")


def save_dataset(folder, first, number, compression=None):
    import tensorflow as tf

    def element(n):
        sparse = tf.SparseTensor([[1]], [n], [3])
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(n % 3 + 1), [1, n % 3])
        return {"n": n, "ragged": ragged, "sparse": sparse}, tf.cast(n, tf.float64) / 2

    tf.data.Dataset.range(first, first + number).map(element).save(str(folder), compression)
    return folder


@pytest.mark.parametrize(
    ("target", "setting", "expected"),
    [
        ("training", "data.holdout=3", {"val": [0, 1, 2]}),
        ("", "seed=1", {"train": list(range(10)), "val": [10, 11]}),
        ("", "data.source_splits={train: [validation], test: [tr*]}", {"test": list(range(10))}),
    ],
)
def test_saved_datasets_are_split_in_each_way(tmp_path, target, setting, expected):
    save_dataset(tmp_path / "d/training", 0, 10, "GZIP")
    save_dataset(tmp_path / "d/validation", 10, 2)
    own = "outputs.label=regression", "model.backbone=net:build"
    found = ingest(tmp_path / "d" / target, tmp_path, setting, *own)
    for split, numbers in expected.items():
        assert [row["n"][0] for row in stored_records(tmp_path, split)] == numbers
    fifth = next(row for row in stored_records(tmp_path) if row["n"] == [5])
    assert (fifth["label"], fifth["sparse"]) == ([2.5], [0, 5, 0])
    assert (fifth["ragged"], fifth["ragged/row_lengths_1"]) == ([0, 1, 2], [1, 2])
    assert found.features["ragged"] == "int64 [null, null]"


@pytest.mark.parametrize("compression", [None, "GZIP"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_saved_dataset_that_is_cut_short_is_named(tmp_path, compression, kept):
    [shard] = save_dataset(tmp_path, 0, 50, compression).rglob("*.snapshot")
    shard.write_bytes(shard.read_bytes()[: int(shard.stat().st_size * kept)])
    with pytest.raises(InputError, match=r"00000000\.snapshot"):
        inspected(tmp_path)


THREE = "outputs={kind: classification, tags: multi_label, kg: {task: regression, label: Weight}}"


@pytest.mark.parametrize(
    "table",
    [
        'path,kind,tags,Weight\n1.jpg,a,"x, y",1.5\n2.jpg,b,,"1,250.25"\n',
        '\ufeffpath;kind;tags;Weight\r\n1.jpg;a;"y;x";1,5\r\n2.jpg;b;;1.250,25\r\n',
        "path\tkind\ttags\tWeight\n1.jpg\ta\t['x', 'y']\t15e-1\n2.jpg\tb\t[]\t1 250.25\n",
        "path,kind,tags,Weight\n1.jpg,a,x|y,\uff11\uff0e\uff15\n2.jpg,b,,1250.25\n",
    ],
)
def test_a_tables_classes_tags_and_numbers_are_read_as_people_write_them(tmp_path, table):
    write(photos(tmp_path / "d", "1.jpg", "2.jpg"), {"labels.csv": table})
    ingest(tmp_path / "d", tmp_path, THREE, "data.split.val=0")
    found = {row["image/filename"][0]: row for row in stored_records(tmp_path)}
    first, second = found[b"1.jpg"], found[b"2.jpg"]
    assert (first["label/kind"], first["label/tags"]) == ([b"a"], [b"x", b"y"])
    assert (first["label/Weight"], second["label/Weight"]) == ([1.5], [1250.25])
    assert Transformed.load(f"{tmp_path}/cut").ranges["Weight"].max == [1250.25]


def test_a_number_that_is_none_or_unclear_stops_the_run(tmp_path):
    root = photos(tmp_path / "d", "1.jpg", "2.jpg")
    write(root, {"labels.csv": "path,kg\n1.jpg,2\n2.jpg,#N/A\n"})
    found = ingest(root, tmp_path, "outputs.kg=regression")
    assert "label kg is NaN, infinite or no number in 2.jpg" in found.obstacle
    write(root, {"labels.csv": 'path,kg\n1.jpg,2\n2.jpg,"1,250"\n'})
    with pytest.raises(InputError, match="line 3, has 1,250 under kg"):
        ingest(root, tmp_path, "outputs.kg=regression")
