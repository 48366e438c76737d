"""Whatever our readers get, they answer or say what is wrong. `make fuzz` goes on longer."""

import contextlib
import os
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.core.stage.workers import Workers
from components.example_gen import annotations, yolo_labels
from components.example_gen.source import open_source
from pipelines.kubeflow import cron
from tests.box_sets import DOCUMENTS, WRITERS
from tests.data_sets import list_source, photos, voc_xml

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


def mutations(*samples):
    """A sample with a few stretches replaced."""
    piece = st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=3)
    edit = st.tuples(st.floats(0, 1), st.integers(0, 8), piece)

    def edited(sample, edits):
        data = sample.encode()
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
    "cron": (schedule, mutations("0 3 * * *", "*/15 1-5 1,15 jan-mar mon-fri", "5/10 0 29 2 7")),
}


@pytest.mark.parametrize("name", READERS)
def test_a_reader_answers_or_names_the_fault(name, tmp_path):
    (read, inputs), folder = READERS[name], photos(tmp_path, "a/1.jpg", "b/2.jpg")
    minutes = float(os.getenv("CROPLINE_FUZZ_MINUTES", "0"))

    @settings(max_examples=2000 if minutes else 200, derandomize=not minutes)
    @given(inputs)
    def trial(data):
        with contextlib.suppress(InputError):
            read(data, folder)

    deadline = time.monotonic() + 60 * minutes
    trial()
    while time.monotonic() < deadline:
        trial()
