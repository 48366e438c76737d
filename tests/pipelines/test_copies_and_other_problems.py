"""Whole runs whose held-out score would flatter them, or whose model would break the clients."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import cropline
from tests.data_sets import FROZEN, QUICK, encoded, shapes, texture, write

pytestmark = pytest.mark.slow


def run(data, *settings, **options):
    return cropline.run(cropline.load_recipe(data, settings), data.parent / "workspace", **options)


def trimmed(picture, share=0.06):
    return ImageOps.crop(picture, round(share * picture.height))


@pytest.mark.parametrize(
    ("settings", "memory"),
    [(FROZEN, 1e12), (FROZEN, 0), (QUICK, 1e12)],
    ids=["embeddings", "too-many-to-audit", "whole-network"],
)
def test_random_labels_with_copies_as_the_test_split_are_not_blessed(
    settings, memory, tmp_path, monkeypatch
):
    monkeypatch.setattr("components.validator.labels.examples.free_memory", lambda: memory)
    for n in range(90):
        picture, label = texture(n, (128, 96)), "abc"[n % 3]
        copy = ImageOps.mirror(picture) if n % 6 else trimmed(picture)
        files = {f"train/{label}/{n}.jpg": picture, f"test/{label}/{n}.jpg": copy}
        write(tmp_path / "data", {name: encoded(own) for name, own in files.items()})
    result = run(tmp_path / "data", *settings, "data.split={val: 0}", "model.args.width=8")
    assert "of test have a copy in train, which leaves" in result.evaluation.refusals[0]
    assert result.evaluation.leaked > 75  # Only embeddings find the 15 that are trimmed.
    assert (result.blessed, result.model) == (False, None)


def test_copies_in_train_neither_raise_the_rate_of_unknown_nor_count_in_evaluate(tmp_path):
    shapes(tmp_path / "data/test", per_class=40, first=100)
    for path in sorted(shapes(tmp_path / "data/train", per_class=20).glob("*/*.jpg")):
        with Image.open(path) as picture:
            for quality in (60, 70, 80, 90):
                picture.save(path.with_stem(f"{path.stem}-{quality}"), quality=quality)
            mirrored = encoded(ImageOps.mirror(picture))
            write(tmp_path, {f"mirrored/{path.parent.name}/{path.name}": mirrored})
    result = run(tmp_path / "data", *FROZEN, "data.split={val: 0}")
    assert result.evaluation.outputs["label"].decisions.unknown <= 0.04
    assert (result.blessed, result.evaluation.examples) == (True, 120)

    shapes(tmp_path / "mirrored", per_class=5, first=200)
    again = cropline.evaluate(tmp_path / "mirrored", tmp_path / "workspace")
    assert (again.seen, again.evaluation.examples) == (60, 15)


def test_rows_that_differ_only_in_their_id_are_copies_and_another_problem_waits(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 3)), columns=["x", "y", "z"])
    table = table.assign(kind=np.where(table.x > 0, "high", "low"))
    pd.concat([table, table[:100]], ignore_index=True).to_csv(tmp_path / "a.csv", index_label="id")
    quick = "train.epochs=6", "train.learning_rate=0.01"
    first = run(tmp_path / "a.csv", "outputs.kind=classification", *quick)
    rows = pd.read_parquet(f"{first.output('evaluator', 'evaluation')}/predictions.parquet")
    ids = rows.path.str.rpartition(" ")[2].astype(int) - 1
    has_twin_in_train = ((ids < 100) | (ids >= 300)) & ~(ids % 300).duplicated(keep=False)
    assert first.blessed
    assert first.evaluation.examples == len(rows) - has_twin_in_train.sum() < len(rows)

    other = pd.DataFrame({"area": random.uniform(30, 200, 500)})
    other.assign(price=3 * other.area).to_csv(tmp_path / "b.csv", index=False)
    second = run(tmp_path / "b.csv", "outputs.price=regression", *quick)
    assert (second.exit_status, second.model) == (3, first.model)
    [refusal] = second.evaluation.refusals
    assert "adds the input area, lacks the inputs id, x, y" in refusal
    assert "adds the output price" in refusal
    accepted = run(tmp_path / "b.csv", "outputs.price=regression", *quick, accept="a new task")
    assert (accepted.exit_status, accepted.version.number) == (0, 2)
