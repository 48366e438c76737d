"""Whatever our readers get, they answer or say what is wrong. `make fuzz` goes on longer."""

import contextlib
import gzip
import io
import os
import tarfile
import time
import zipfile
import zlib
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.features.values import Feature
from components.core.images.picture import Picture
from components.core.recipe import load_recipe
from components.core.recipe.data import Limits
from components.core.recipe.loading import as_yaml
from components.core.stage.workers import Workers
from components.core.storage import records
from components.example_gen import annotations, corrections, yolo_labels
from components.example_gen.feature_records import tfrecord
from components.example_gen.source import open_source
from cropline.prediction.images import box_of
from cropline.prediction.records import example_of, json_records
from cropline.serving import bodies
from pipelines.kubeflow import cron
from tests.box_sets import DOCUMENTS, WRITERS
from tests.data_sets import encoded, list_source, photos, texture, voc_xml

PIECES = [
    *"<>/&;,\"'\t\n\r *-_.:=0179\0\\",
    "nan",
    "inf",
    "1e999",
    "-1",
    "9" * 400,
    "9" * 5000,
    "²",
    "٣",
    "é",
]
PIECES += [
    "\ufeff",
    "<object>",
    "</name>",
    "train",
    "test",
    "a/1.jpg",
    "../",
    "sun",
    "randaugment_",
]
PIECES += [
    *"[]{}",
    "null",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "!!bool ",
    "!!set ",
    "\\ud800",
    "[" * 150,
]


def mutations(*samples):
    """A sample with a few stretches replaced."""
    piece = st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=3)
    edit = st.tuples(st.floats(0, 1), st.integers(0, 8), piece)

    def edited(sample, edits):
        data = sample.encode() if isinstance(sample, str) else sample
        for place, cut, inserted in edits:
            at = int(place * len(data))
            data = data[:at] + inserted + data[at + cut :]
        return data

    return st.builds(edited, st.sampled_from(samples), st.lists(edit, max_size=6))


def annotation(data, _folder):
    boxes, _ = annotations.fit(annotations.parse(data, 100), (64, 48), 6, "auto", None)
    assert all(0 <= b.xmin < b.xmax <= 1 and 0 <= b.ymin < b.ymax <= 1 for b in boxes)


def listing(name, layout, *settings):
    def read(data, folder):
        (folder / name).write_bytes(data)
        found = list_source(load_recipe(folder, [f"data.format={layout}", *settings]).data)
        assert all(isinstance(item.path, str) for item in found.items)
        found.fingerprint()

    return read


def yolo_file(data, _folder):
    boxes, _ = annotations.fit(yolo_labels.parse(data, 100, ("a", "b")), (64, 48))
    assert all(0 <= b.xmin < b.xmax <= 1 and 0 <= b.ymin < b.ymax <= 1 for b in boxes)


def features(data, folder):
    (folder / "rows.csv").write_bytes(data)
    recipe = load_recipe(folder / "rows.csv", ["data.format=table", "outputs.y=regression"])
    assert open_source(recipe.data).ingest(None, str(folder), Workers()).overview.kind == "records"


def augmentation(data, folder):
    name = data.decode(errors="replace").replace("'", "''")
    assert load_recipe(folder, [f"augment='{name}'"]).training.augment


def schedule(data, _folder):
    sent = cron.translated(data.decode(errors="replace"))
    assert sent.isascii()
    assert len(sent.split()) == 6
    assert len(cron.next_times(sent, datetime(2027, 1, 1, tzinfo=UTC))) == 3


def recipe(data, folder):
    (folder / "recipe.yaml").write_bytes(data)
    assert as_yaml(load_recipe(folder / "recipe.yaml"))


def override(data, folder):
    assert as_yaml(load_recipe(folder, [data.decode(errors="replace")]))


def image(data, _folder):
    picture = Picture(data, max_pixels=1_000_000)
    assert picture.decode()[0].mode == "RGB"


def archive(name):
    def read(data, folder):
        (folder / name).write_bytes(data)
        assert list_source(load_recipe(folder / name).data).items

    return read


def packed(kind):
    """An archive of two class folders, which is the same on every run."""
    buffer, names = io.BytesIO(), ("a/1.jpg", "b/2.jpg")
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as own:
            for name in names:
                own.writestr(zipfile.ZipInfo(name), "photo", zipfile.ZIP_DEFLATED)
        return buffer.getvalue()
    headers = (tarfile.TarInfo(name).tobuf() for name in (*names, f"a/{'é' * 60}.jpg"))
    plain = b"".join(headers) + bytes(1024)
    return gzip.compress(plain, mtime=0) if kind == "tgz" else plain


def saved(write):
    """The bytes of a small table, as one of pandas' writers saves it."""
    write(pd.DataFrame({"path": ["a/1.jpg", "b/2.jpg"], "label": ["x", "y"]}), out := io.BytesIO())
    return out.getvalue()


def yolo_settings(data, folder):
    (folder / "a/1.txt").write_text("0 0.5 0.5 0.2 0.2")
    listing("data.yaml", "yolo")(data, folder)


def corrected(data, folder):
    (folder / "fixes.csv").write_bytes(data)
    rows = corrections.load(str(folder / "fixes.csv"))
    assert all(row.path or row.digest for row in rows)


def tf_examples(data, folder):
    records.write(path := str(folder / "a.tfrecord"), [data])
    assert len(list(tfrecord.read(path, None))) == 1


def compressed_records(data, folder):
    (folder / "a.tfrecord").write_bytes(data)
    assert set(records.read_source(str(folder / "a.tfrecord"))) <= {b""}


def records_to_predict(data, folder):
    (folder / "new.json").write_bytes(data)
    for record in json_records(str(folder / "new.json"), Limits()):
        assert example_of(record, CARD).content


def request(data, _folder):
    body = bodies.parsed(data)
    for dtype in ("float32", "int64", "string"):
        with contextlib.suppress(InputError):
            assert bodies.tensor("x", body, dtype).dtype == dtype.replace("string", "object")
    assert box_of(body).xmax <= 1


CARD = ModelCard(
    kind="records",
    inputs={
        "x": Feature(dtype="float32", shape=(2,)),
        "rooms": Feature(dtype="int64", shape=(None, None)),
        "town": Feature(dtype="string", shape=()),
    },
    categories={"town": ["Ely"]},
)
RECORD = '{"x": [1.5, 2], "rooms": [[1], [2, 3]], "town": "Ely"}'
EMPTY_RECORD = bytes.fromhex("000000000000000029039807d8ea82a2")  # With its length and checksums.
RECIPE = """\
data: {path: ., split: {train: 0.8, val: 0.2}}
image: {size: &side 32}
augment: {crop: {area: [0.5, 1]}, mixup: 0.2}
outputs: {age: regression}
train: {<<: {epochs: *side}, optimizer: adam}
"""
FORMATS = "JPEG PNG GIF BMP WEBP TIFF PPM TGA".split()

READERS = {
    "annotations": (
        annotation,
        mutations(voc_xml(("cat", 8, 6, 40, 30), ("dog", 1.5, 2, 3e1, 47))),
    ),
    "lists": (listing("train.txt", "filelist"), mutations("a/1.jpg 0\nb/2.jpg 1\n", "a/1\nb/2\n")),
    "tables": (
        listing("labels.csv", "csv"),
        mutations(
            "path,label,split\na/1.jpg,cat,train\nb/2.jpg,dog,val\n",
            "filename;class;width;height;xmin;ymin;xmax;ymax\n1.jpg;cat;64;48;1;2;30,5;40\n",
        ),
    ),
    "tables of outputs": (
        listing("labels.csv", "csv", "outputs={age: regression, tags: multi_label}"),
        mutations('path,age,tags\na/1.jpg,3.5,"x;y"\nb/2.jpg,1e2,\n'),
    ),
    **{
        f"{layout} boxes": (
            listing(name, layout),
            mutations(WRITERS[layout]({"a/1.jpg": [("cat", 8, 6, 40, 30)]})[name]),
        )
        for layout, name in DOCUMENTS.items()
    },
    "YOLO's labels": (yolo_file, mutations("0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.9 0.1 0.5 0.9\n")),
    "tables of features": (features, mutations('x,town,y\n1.5,Ely,3\n,"a,b",4\n')),
    "augmentations": (
        augmentation,
        mutations("cutmix_mixup_randaugment_405", "mixup_0.2_autoaugment"),
    ),
    "recipes": (recipe, mutations(RECIPE)),
    "overrides": (override, mutations("train.optimizer.args={beta_1: 0.9}", "image.size=[32, 48]")),
    "images": (image, mutations(*(encoded(texture(0, (8, 6)), kind) for kind in FORMATS))),
    **{
        f"{kind} files": (archive(f"a.{kind}"), mutations(packed(kind)))
        for kind in ("zip", "tar", "tgz")
    },
    "workbooks": (listing("labels.xlsx", "csv"), mutations(saved(pd.DataFrame.to_excel))),
    "Parquet": (listing("labels.parquet", "csv"), mutations(saved(pd.DataFrame.to_parquet))),
    "tables in JSON": (
        listing("labels.json", "csv"),
        mutations(
            '{"a/1.jpg": "cat", "b/2.jpg": {"label": "dog"}}',
            '{"file_name": "a/1.jpg", "objects": {"bbox": [[1, 2, 9, 9]], "label": ["cat"]}}\n' * 2,
        ),
    ),
    "YOLO's settings": (yolo_settings, mutations("train: a\nval: [b]\nnames: {0: cat, 1: dog}\n")),
    "corrections": (
        corrected,
        mutations(
            "path,label,decision,box,note\na/1.jpg,dog,relabel,0 0 0.5 1,x\nb/2.jpg,,keep,,\n"
        ),
    ),
    "tf.Examples": (tf_examples, mutations(records.serialize({"x": [1.5], "n": [3], "s": ["a"]}))),
    "TFRecord files": (
        compressed_records,
        mutations(EMPTY_RECORD, gzip.compress(EMPTY_RECORD, mtime=0), zlib.compress(EMPTY_RECORD)),
    ),
    "records to predict": (records_to_predict, mutations(f"[{RECORD}]", f"{RECORD}\n{RECORD}\n")),
    "requests": (
        request,
        mutations("[0, 0.25, 0.5, 1]", '[{"b64": "YWJj"}, "a"]', "[[1, 2], [3, 4]]"),
    ),
    "cron": (schedule, mutations("0 3 * * *", "*/15 1-5 1,15 jan-mar mon-fri", "5/10 0 29 2 7")),
}


# A short run would miss these, so every run tries them.
RARE_INPUTS = {
    "Parquet": saved(pd.DataFrame.to_parquet).replace(b"2.jpg", b"2.\x80pg"),
    "tables in JSON": b'{"a/1.jpg": "cat", "\\ud800.jpg": "\\ud800"}',
    "requests": b"[0, 0, 1, " + b"9" * 400 + b"]",
}


@pytest.mark.parametrize("name", READERS)
def test_a_reader_answers_or_names_the_fault(name, tmp_path, own_cache):
    (read, inputs), folder = READERS[name], photos(tmp_path, "a/1.jpg", "b/2.jpg")
    minutes = float(os.getenv("CROPLINE_FUZZ_MINUTES", "0"))

    @settings(max_examples=2000 if minutes else 80, derandomize=not minutes)
    @given(inputs)
    def trial(data):
        with contextlib.suppress(InputError):
            read(data, folder)

    if name in RARE_INPUTS:
        trial = example(RARE_INPUTS[name])(trial)
    deadline = time.monotonic() + 60 * minutes
    trial()
    while time.monotonic() < deadline:
        trial()
