import os

import pytest

from components.core.errors import CroplineError
from components.core.recipe import load_recipe
from components.core.stage.workers import Workers
from components.example_gen import ingestion
from components.example_gen.assignments import Assignments
from tests.data_sets import (
    column,
    distance,
    encoded,
    exif,
    inspected,
    list_source,
    photos,
    prepare,
    stored,
    texture,
    voc_xml,
    write,
)

PHOTO = encoded(texture(0))


def test_a_file_is_read_by_its_content_whatever_its_name(tmp_path):
    kinds = {
        "a/png.jpg": "PNG",
        "a/gif.jpg": "GIF",
        "a/bmp.JPG": "BMP",
        "b/webp.jpeg": "WEBP",
        "b/x.tif": "TIFF",
    }
    pictures = {path: texture(n).quantize().convert("RGB") for n, path in enumerate(kinds)}
    root = write(
        tmp_path / "x",
        {path: encoded(pictures[path], kind, lossless=True) for path, kind in kinds.items()},
    )
    found = {path: pixels for path, _, pixels in stored(prepare(root, tmp_path))}
    assert found.keys() == kinds.keys()
    assert all(distance(found[path], pictures[path]) < 5 for path in kinds)
    assert inspected(root)["repairs"]["files read as another format than their name says"] == 4


def test_sizes_are_those_of_the_upright_image(tmp_path):
    [row] = inspected(write(tmp_path, {"a/1.jpg": encoded(texture(0), exif=exif(6))}))["images"]
    assert (row["width"], row["height"]) == (48, 64)


def test_what_cannot_be_read_is_quarantined_with_its_reason(tmp_path):
    write(
        tmp_path,
        {
            "a/good.jpg": None,
            "b/cut.jpg": PHOTO[:1200],
            "b/empty.jpg": b"",
            "b/text.jpg": "Not Found",
        },
    )
    (tmp_path / "b/link.jpg").symlink_to("gone.jpg")
    os.mkfifo(tmp_path / "b/pipe.jpg")
    found = inspected(tmp_path)
    assert list(column(found, "label")) == ["a/good.jpg"]
    assert {
        path: reason.split(":")[0]
        for path, reason in column(found, "reason", "quarantined").items()
    } == {
        "b/cut.jpg": "is truncated",
        "b/empty.jpg": "is empty",
        "b/link.jpg": "is a broken link, or not a regular file",
        "b/pipe.jpg": "is a broken link, or not a regular file",
        "b/text.jpg": "is not an image",
    }


def test_litter_is_neither_image_nor_class(tmp_path):
    photos(
        tmp_path,
        "a/1.jpg",
        "b/1.jpg",
        "a/._1.jpg",
        "__MACOSX/a/1.jpg",
        ".ipynb_checkpoints/1.jpg",
        "a/.ipynb_checkpoints/1.jpg",
    )
    write(
        tmp_path,
        dict.fromkeys([".DS_Store", "a/Thumbs.db", "README", "docs/README.md", "b/1.mat"], "x"),
    )
    found = inspected(tmp_path)
    assert (column(found, "label"), found["quarantined"], found["left_out"]) == (
        {"a/1.jpg": "a", "b/1.jpg": "b"},
        [],
        [],
    )


@pytest.mark.parametrize("parent", ["Data", "JPEGImages", "[a]* 100%"])
def test_odd_names_have_no_effect(tmp_path, parent):
    names = {
        "two words/[1].jpg": "two words",
        "猫/*.jpg": "猫",
        "50%/%s é.jpg": "50%",
        "cafe\u0301/1.jpg": "café",
        "café/2.jpg": "café",
    }
    root = photos(tmp_path / parent / "set", *names)
    assert column(inspected(root), "label") == names
    assert {path: label for path, label, _ in stored(prepare(root, tmp_path / parent))} == names


def test_a_name_that_is_not_utf_8_is_read_and_shown_with_escapes(tmp_path):
    root = photos(tmp_path / "x", os.fsdecode(b"a/caf\xe9.jpg"), "b/1.jpg")
    assert sorted(path for path, _, _ in stored(prepare(root, tmp_path, "data.split.val=0"))) == [
        "a/caf\\xe9.jpg",
        "b/1.jpg",
    ]


def test_linked_folders_are_followed_and_loops_are_not(tmp_path):
    root = photos(tmp_path / "set", "a/1.jpg")
    (root / "b").symlink_to(photos(tmp_path / "elsewhere", "2.jpg"))
    for link, target in (("a/self", "."), ("a/up", ".."), ("a/above", "../.."), ("a/knot", "knot")):
        (root / link).symlink_to(target)
    assert column(inspected(root), "label") == {"a/1.jpg": "a", "b/2.jpg": "b"}


def test_numbered_class_folders_stay_the_labels(tmp_path):
    found = inspected(photos(tmp_path, "0/a.jpg", "1/a.jpg", "10/a.jpg", "2/a.jpg"))
    assert found["classes"] == ["0", "1", "10", "2"]
    assert all(path == f"{label}/a.jpg" for path, label in column(found, "label").items())


def test_the_same_bytes_under_two_labels_name_each_other(tmp_path):
    reasons = column(
        inspected(write(tmp_path, {"a/1.jpg": PHOTO, "b/2.jpg": PHOTO})), "reason", "quarantined"
    )
    assert "b/2.jpg, which is labelled b" in reasons["a/1.jpg"]
    assert "a/1.jpg, which is labelled a" in reasons["b/2.jpg"]


def test_the_same_bytes_with_boxes_of_other_classes_are_a_conflict(tmp_path):
    xml = {f"{name}.xml": voc_xml((name, 1, 1, 9, 9)) for name in "ab"}
    found = inspected(write(tmp_path, {"a.jpg": PHOTO, "b.jpg": PHOTO, **xml}))
    assert "b.jpg, which is labelled b" in column(found, "reason", "quarantined")["a.jpg"]


def test_a_sources_own_held_out_images_always_stay(tmp_path):
    write(tmp_path, dict.fromkeys(["train/a/1.jpg", "val/b/2.jpg", "test/a/3.jpg"], PHOTO))
    found = inspected(photos(tmp_path, "train/b/4.jpg"))
    assert column(found, "split") == {
        "test/a/3.jpg": "test",
        "train/b/4.jpg": "train",
        "val/b/2.jpg": "val",
    }
    assert list(column(found, "reason", "quarantined")) == ["train/a/1.jpg"]


def test_a_picture_in_train_and_val_is_reported_and_left_out_of_train(tmp_path):
    found = inspected(
        write(tmp_path, {"train/a/1.jpg": PHOTO, "val/a/2.jpg": PHOTO, "train/b/3.jpg": None})
    )
    assert list(column(found, "split")) == ["train/b/3.jpg", "val/a/2.jpg"]
    [leak] = [finding for finding in found["findings"] if finding["kind"] == "leaks"]
    assert leak["cases"] == [["train/a/1.jpg: has the same bytes as val/a/2.jpg in val"]]


@pytest.mark.parametrize(
    ("name", "limit"), [("huge.jpg", "image_bytes"), ("huge.xml", "xml_bytes")]
)
def test_a_file_past_its_limit_is_set_aside_unread(tmp_path, name, limit):
    write(tmp_path, {"huge.jpg": None, "huge.xml": voc_xml(("a", 1, 1, 9, 9))})
    os.truncate(tmp_path / name, 1 << 40)  # Sparse, and more than any memory.
    assert f"past data.limits.{limit}" in inspected(tmp_path)["quarantined"][0]["reason"]


def test_a_workspace_inside_the_data_is_not_data(tmp_path):
    photos(tmp_path, "a/1.jpg", "b/1.jpg", "out/demo/c/1.jpg", "a/deep/out/2.jpg")
    write(
        tmp_path,
        dict.fromkeys(["out/cropline-workspace.json", "a/deep/out/cropline-workspace.json"], "{}"),
    )
    assert list(column(inspected(tmp_path), "label")) == ["a/1.jpg", "b/1.jpg"]


def test_a_file_that_changes_between_its_check_and_its_record_is_named(tmp_path):
    data = load_recipe(photos(tmp_path / "x", "a/1.jpg", "b/1.jpg")).data
    listing = list_source(data)
    overview = ingestion.survey(listing, data, Assignments(), Workers())
    write(tmp_path / "x", {"b/1.jpg": PHOTO})
    with pytest.raises(CroplineError, match=r"b/1.jpg changed or vanished"):
        ingestion.store(listing, data, overview, str(tmp_path / "out"), Workers())
