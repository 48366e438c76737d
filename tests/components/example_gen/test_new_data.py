"""ExampleGen and Transform, with the artifacts of the run before."""

import os
from pathlib import Path

import pytest
from PIL import Image

from components.core.artifacts.transformed import Transformed
from components.core.images.picture import Picture
from components.core.recipe import load_recipe
from components.core.stage import sealing
from components.core.stage.workers import Workers
from components.core.storage import records
from components.example_gen import checking
from components.example_gen.source import open_source
from components.transform import images
from components.transform.executor import transform
from tests.data_sets import encoded, photos, shapes, texture, write
from tests.record_sets import houses, write_records


class Runs:
    def __init__(self, root, *settings):
        self.root, self._settings, self._number = root, ["image.size=16", *settings], 0

    def next(self, from_nothing=False):
        """The manifest, Transform's summary and its records."""
        self._number += 1
        recipe = load_recipe(self.root / "data", self._settings)
        source, cut = (f"{self.root}/{name}/{self._number}" for name in ("source", "cut"))
        before = [
            None if from_nothing else next(sealing.SealedArtifact.beside(f), None)
            for f in (source, cut)
        ]
        manifest = open_source(recipe.data).ingest(source, str(self.root), Workers(), before[0])
        transform(source, cut, recipe.cutting, Workers(), before[1])
        summary = Transformed.load(cut)
        sealing.seal(source)
        sealing.seal(cut)
        shards = Path(cut).glob("Split-*/*")
        return (
            manifest,
            summary,
            sorted((s.parent.name, r) for s in shards for r in records.read(str(s))),
        )


@pytest.fixture
def work_done(monkeypatch):
    found = {"read": set(), "cut": set()}
    read_file, cut = checking.read_file, images._cut

    def reading(path, *rest):
        found["read"].add(path.partition("/data/")[2])
        return read_file(path, *rest)

    def cutting(image, *rest):
        found["cut"].add(image.path)
        return cut(image, *rest)

    monkeypatch.setattr(checking, "read_file", reading)
    monkeypatch.setattr(images, "_cut", cutting)
    return found


def test_only_what_changed_is_read_and_the_outcome_is_that_of_a_run_from_nothing(
    tmp_path, work_done
):
    data, runs = shapes(tmp_path / "data", per_class=60), Runs(tmp_path)
    runs.next()
    photos(data, "red/new.jpg", "green/3.jpg")
    (data / "blue/4.jpg").unlink()
    (data / "blue/5.jpg").rename(data / "red/was-blue.jpg")
    for paths in work_done.values():
        paths.clear()
    manifest, summary, examples = runs.next()
    changed = {"red/new.jpg", "green/3.jpg", "red/was-blue.jpg"}
    assert work_done == {"read": changed, "cut": changed}
    assert any(shard.stat().st_nlink == 2 for shard in tmp_path.glob("cut/2/Split-*/*"))
    labels = {row["path"]: row["label"] for row in manifest.rows("used", ["path", "label"])}
    assert ("blue/4.jpg" in labels, labels["red/was-blue.jpg"], len(labels)) == (False, "red", 180)
    afresh = runs.next(from_nothing=True)
    assert (manifest.digest, examples) == (afresh[0].digest, afresh[2])
    assert (summary.statistics, summary.class_counts) == (
        afresh[1].statistics,
        afresh[1].class_counts,
    )


def test_shards_do_not_splinter_over_hundreds_of_additions(tmp_path):
    data, runs = shapes(tmp_path / "data", per_class=5), Runs(tmp_path)
    for n in range(200):
        photos(data, f"red/day{n}.jpg")
        manifest = runs.next()[0]
    assert len(manifest.shards("train")) <= 215 / 16 + 8
    assert sum(manifest.shard_sizes.values()) == 215


def test_a_file_that_was_still_being_copied_is_taken_by_the_next_run(tmp_path):
    data, runs, whole = shapes(tmp_path / "data", per_class=5), Runs(tmp_path), encoded(texture(9))
    # Windows gives a copy its full size, and its source's time, before its contents.
    for content, used in ((whole[:700], 15), (bytes(len(whole)), 15), (whole, 16)):
        write(data, {"red/coming.jpg": content})
        os.utime(data / "red/coming.jpg", ns=(0, 0))
        assert len(runs.next()[0].rows("used", ["path"])) == used


def test_a_large_photo_is_decoded_once_and_gives_the_examples_of_a_second_decoding(
    tmp_path, monkeypatch
):
    data, runs = shapes(tmp_path / "data", per_class=5), Runs(tmp_path)
    grain = Image.effect_noise((2051, 2300), 40)
    for name, orientation in (("upright", 1), ("turned", 6)):
        (exif := Image.Exif())[0x0112] = orientation
        photo = Image.merge("RGB", [grain, grain.rotate(180), grain.point(lambda v: v // 2)])
        photo.save(data / f"red/{name}.jpg", exif=exif, comment=name, xmp=b"<x/>")
    large, decode = [], Picture.decode

    def counting(picture, scale=1.0):
        large.extend([picture.size] * (min(picture.size) > 2000))
        return decode(picture, scale)

    monkeypatch.setattr(Picture, "decode", counting)
    examples = runs.next()[2]
    assert sorted(large) == [(2051, 2300), (2300, 2051)]
    damaged, gone = tmp_path.glob("source/1/previews/*")
    damaged.write_bytes(damaged.read_bytes()[:-9] + bytes(9))
    gone.unlink()
    cutting = load_recipe(data, ["image.size=16"]).cutting
    transform(f"{tmp_path}/source/1", f"{tmp_path}/again", cutting, Workers())
    shards = tmp_path.glob("again/Split-*/*")
    assert sorted((s.parent.name, r) for s in shards for r in records.read(str(s))) == examples
    assert len(large) == 4


def test_a_damaged_earlier_shard_is_not_taken_over(tmp_path):
    shapes(tmp_path / "data")
    runs = Runs(tmp_path)
    examples = runs.next()[2]
    for stage in ("source", "cut"):
        next(tmp_path.glob(f"{stage}/1/Split-train/*")).write_bytes(b"short")
    assert runs.next()[2] == examples


def test_new_files_of_records_are_added_to_the_old_ones(tmp_path):
    runs = Runs(tmp_path, "outputs.price=regression")
    for n in range(3):
        write_records(tmp_path / f"data/{n}.tfrecord", houses(50, seed=n))
        _, summary, examples = runs.next()
    afresh = runs.next(from_nothing=True)
    assert (len(examples), examples, summary.ranges) == (150, afresh[2], afresh[1].ranges)


def test_mending_a_files_permissions_is_a_change(shape_photos, monkeypatch):
    data = load_recipe(shape_photos).data
    with monkeypatch.context() as patch:  # Root may read anything.
        patch.setattr(os, "access", lambda path, _: not path.endswith("red/1.jpg"))
        before = open_source(data).fingerprint()
    assert open_source(data).fingerprint() != before
