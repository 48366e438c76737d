"""No class or image is lost in silence, the first choice does no harm, and clutter never stops."""

import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from cropline import first_recipe
from cropline.inspection import inspect
from pipelines.workspace import Workspace
from tests.components.example_gen.test_doubts import mask, source_of, stops, table, zipped
from tests.data_sets import encoded, inspected, voc_xml, write


def six(pattern, content=None, first=0, number=6):
    """Numbered files. A function gives each its own content, and None a photo."""
    numbers = range(first, first + number)
    return {pattern.format(n): content(n) if callable(content) else content for n in numbers}


def classes(*names, pattern="p{}.jpg", content=b"x"):
    files = (six(f"{name}/{pattern}", content, 10 * n) for n, name in enumerate(names))
    return {path: own for some in files for path, own in some.items()}


def backlit(seed):
    canvas = np.full((48, 64), 255, np.uint8)
    canvas[9:23, 9:25] = np.random.default_rng(seed).integers(20, 120, (14, 16))
    return encoded(Image.fromarray(canvas), "PNG")


def jpeg_mask(seed):
    canvas = np.zeros((48, 64), np.uint8)
    canvas[8:24, 8 : 16 + 8 * (seed % 4)] = 255
    return encoded(Image.fromarray(canvas))


def outline(seed, size=(64, 48)):
    canvas = Image.new("L", size)
    canvas.paste(255, (8, 8, 20 + seed % 9, 24))
    return encoded(canvas, "PNG")


def labelme(shapes=0, flag=None):
    shape = {"label": "dent", "points": [[5, 5], [30, 30]], "shape_type": "rectangle"}
    return json.dumps({"flags": {flag: True} if flag else {}, "shapes": [shape] * shapes})


def sizes(source):
    return Counter(item.label for item in source.listing.used)


PARTS, PHOTOS = classes("ok", "ng"), classes("ok", "ng", content=None)
COUNTED = six("ok/{}.png") | six("ng/{}.png")
TWO = {"ok": 6, "ng": 6}
BOX = voc_xml(("dent", 8, 6, 40, 30))
LOG = "".join(f"2024-03-01 10:00:0{n} saved p{n}.jpg in 1{n} ms\n" for n in range(6))
GRADED = "\n".join(
    json.dumps({"source-ref": f"s3://line/{path}", "job-metadata": {"class-name": name}})
    for path, name in zip(PARTS, ["ok", "ng"] * 6, strict=True)
)

# The files, and the classes that the first choice gives.
ASKED = {
    "a defect inside a class": (COUNTED | six("ng/missing_label/{}.png"), {"ok": 6, "ng": 12}),
    "a folder called label": (COUNTED | six("ng/label/{}.png"), {"ok": 6, "ng": 12}),
    "backlit parts": (COUNTED | six("mask_void/{}.png", backlit), TWO | {"mask_void": 6}),
    "no_label": (PARTS | six("no_label/a{}.jpg"), TWO | {"no_label": 6}),
    "CVAT's untagged images": (classes("cat", "dog", "no_label"), {"cat": 6, "dog": 6}),
    "unsorted": (PARTS | six("unsorted/a{}.jpg"), TWO),
    "test images": (PARTS | six("test/a{}.jpg"), TWO),
    "a test group": (classes("control", "a", "test"), {"control": 6, "a": 6, "test": 6}),
    "sites": (classes("north/rust", "south/sound", "east/rust"), {"rust": 12, "sound": 6}),
    "lines": (classes("lineA/ok", "lineB/ok", "lineB/ng"), {"ok": 12, "ng": 6}),
    "sides": (classes("ok/top", "ok/end", "ng/top", "ng/end"), {"ok": 12, "ng": 12}),
    "JPEG masks": (PHOTOS | six("binary/p{}.jpg", jpeg_mask), TWO),
    "masks of another size": (PHOTOS | six("ng/m{}.png", lambda n: outline(n, (50, 50)), 50), TWO),
    "three masks": (PHOTOS | six("ng/outline_{}.png", outline, 50, 3), TWO),
    "one mask": (PHOTOS | {"ng/outline.png": outline(0)}, TWO),
    "empty fixtures": (COUNTED | six("missing/{}.png", outline), TWO | {"missing": 6}),
    "masks in a class of missing parts": (
        classes("ok", "missing", content=None) | six("missing/m{}.png", outline, 50),
        {"ok": 6, "missing": 6},
    ),
    "bands": (
        classes("ok", "ng", pattern="p{}_RED.tif") | classes("ok", "ng", pattern="p{}_NIR.tif"),
        TWO,
    ),
    "turned copies": (PARTS | six("rotated/p{}.jpg"), TWO),
    "turned copies in each class": (
        PARTS | six("ok/flipped/q{}.jpg", number=2) | six("ng/flipped/r{}.jpg", number=2),
        TWO,
    ),
    "an ending": (PARTS | six("ok/p{}_superpixels.png"), TWO),
    "another view": (PARTS | six("ok/p{}_side.jpg"), {"ok": 12, "ng": 6}),
    "exports": (PARTS | classes("ok", "ng", pattern="p{}.dcm"), TWO),
    "put aside": (PARTS | classes("_trash", "to_review", "old", pattern="q{}.jpg"), TWO),
    "depth maps": (PARTS | six("depth/p{}.png"), TWO),
    "training runs": (PARTS | six("runs/exp/batch{}.jpg"), TWO),
    "a copied folder": (PARTS | six("ok (2)/p{}.jpg"), TWO),
    "a full stop": (classes("dent", "dent.", "ok"), {"dent": 12, "ok": 6}),
    "wide letters": (classes("ok", "\uff4f\uff4b", "ng"), {"ok": 12, "ng": 6}),
    "a sign": (classes("T-5", "T5"), {"T-5": 6, "T5": 6}),
    "a second tree": (PARTS | classes("segmented/ok", "segmented/ng"), TWO),
    "a class in a README": (
        PARTS | {"burn/b.jpg": b"x", "README.md": "![](burn/b.jpg)"},
        TWO | {"burn": 1},
    ),
}


@pytest.mark.parametrize("case", ASKED)
@pytest.mark.parametrize("folder", [".", "set/v1"])
def test_the_first_choice_is_the_likeliest_and_each_settles_the_doubt(tmp_path, case, folder):
    files, expected = ASKED[case]
    write(tmp_path / folder, files)
    [doubt] = source_of(tmp_path).doubts
    settled = [source_of(tmp_path, *choice.settings) for choice in doubt.choices]
    assert sizes(settled[0]) == expected
    assert len(settled) > 1
    assert not any(source.doubts for source in settled)


@pytest.mark.parametrize(
    "names",
    [
        "ok crooked_label no_label",
        "label no_label",
        "sorted unsorted",
        "ok runs sags",
        "ok depth width",
        "ok rotated flipped missing",
        "original rotated",
        "young old",
        "glass paper trash",
        "Grade_(1) Grade_(2)",
    ],
)
def test_ordinary_classes_are_kept_without_a_question(tmp_path, names):
    names = [name.replace("_(", " (") for name in names.split()]
    source = source_of(write(tmp_path, classes(*names)))
    assert (sizes(source), source.doubts) == (dict.fromkeys(names, 6), [])


@pytest.mark.parametrize(
    ("files", "added"),
    [
        (six("#recycle/ok/z{}.jpg"), {}),
        (six("counts_2024-03-{:02}.csv", "hour,parts\n1,20\n", 1, 12), {}),
        ({"shifts.xls": b"\xd0\xcf\x11\xe0\0\0Monday"}, {}),
        ({"shifts.ods": zipped({"content.xml": "<p>Monday</p>"})}, {}),
        ({"camera.txt": LOG}, {}),
        (six("docs/fig{}.svg", "<svg/>"), {}),
        (six("ok/p{}_2.jpg") | six("ok/p{} (2).jpg"), {"ok": 18}),
        ({"burn/b.jpg": b"x", "README.md": "Only b.jpg shows a burn."}, {"burn": 1}),
        (six("with_mask/{}.jpg") | {"0.jpg": None}, {"with_mask": 6}),
        (six("ok/p{}.json", '{"exposure": 12, "gain": 1.5, "time": "10:00"}'), {}),
        ({"ok/thumbs/p0.jpg": b"small"}, {}),
        (dict.fromkeys(["ok/sample.jpg", "ok/soil_sample.jpg", "ok/more/a.jpg"]), {"ok": 9}),
        (six("ok/shirt{}_red.jpg") | six("ok/shirt{}_blue.jpg"), {"ok": 18}),
        (six("ok/eye{}_left.jpg") | six("ok/eye{}_right.jpg"), {"ok": 18}),
        (six("ng/rotated/q{}.jpg", number=2), {"ng": 8}),
    ],
    ids=range(15),
)
def test_harmless_files_stop_nothing(tmp_path, files, added):
    source = source_of(write(tmp_path, PARTS | files))
    assert (sizes(source), source.doubts) == (TWO | added, [])


@pytest.mark.parametrize(
    "files",
    [
        {"shifts.xls": b"\xd0\xcf\x11\xe0\x06" + "\x06".join(PARTS).encode("utf-16-le")},
        {"shifts.ods": zipped({"content.xml": "<p>p0</p><p>p1</p><p>p2</p>"})},
        {"camera.txt": LOG.replace("saved", "rejected", 2)},
        {"output.manifest": GRADED},
    ],
    ids=range(4),
)
def test_a_spreadsheet_or_a_log_that_may_hold_labels_stops(tmp_path, files):
    [doubt] = stops(source_of(write(tmp_path, PARTS | files)))
    assert doubt.paths == list(files)


@pytest.mark.parametrize("last", ['{"gain": 1, "grade": 2}', '{"size": "large"}', "[1]", "{"])
def test_one_file_that_may_hold_a_label_among_camera_settings_stops(tmp_path, last):
    write(tmp_path, PARTS | six("ok/p{}.json", '{"gain": 1}') | {"ok/p5.json": last})
    [doubt] = stops(source_of(tmp_path))
    assert "ok/p5.json" in doubt.paths


def test_the_index_that_pandas_writes_beside_the_paths_is_no_label(tmp_path):
    index = table(",images", PARTS, paths=[*range(3)] * 4)
    source = source_of(write(tmp_path, PARTS | {"list.csv": index}))
    assert (sizes(source), source.doubts) == (TWO, [])


def test_a_folder_named_as_the_data_set_is_first_offered_alone(tmp_path):
    data = classes("dataset/ok", "dataset/ng", "dataset/bent")
    write(tmp_path, data | dict.fromkeys(["shown/front/a.jpg", "shown/back/b.jpg"], b"x"))
    first = source_of(tmp_path).doubts[0].choices[0]
    assert sizes(source_of(tmp_path, *first.settings)) == TWO | {"bent": 6}


def test_one_glob_ignores_the_images_of_many_folders_and_leaves_their_texts(tmp_path):
    icons = six("icons/kind{}/icon.jpg", b"x") | six("icons/kind{}/about.txt", "A fruit.")
    write(tmp_path, PARTS | icons | {"labels.csv": table("path,label", "xy" * 6, paths=PARTS)})
    [doubt] = (own for own in stops(source_of(tmp_path)) if "icons/kind0/icon.jpg" in own.paths)
    assert doubt.choices[0].settings == ["data.ignore=[icons/**/*.jpg]"]


def test_turned_copies_with_boxes_stop_unless_they_are_grouped(tmp_path):
    for kind in ("orig", "rotated"):
        stem = f"blast/{kind}/blast_{kind}_{{}}"
        write(tmp_path, six(f"{stem}.jpg", b"x") | six(f"{stem}.xml", BOX))
    [doubt] = source_of(tmp_path).doubts
    without, kept = (source_of(tmp_path, *choice.settings) for choice in doubt.choices)
    assert {item.path for item in without.listing.used} == {*six("blast/orig/blast_orig_{}.jpg")}
    assert (len(kept.listing.used), kept.doubts, without.doubts) == (12, [], [])
    assert not source_of(tmp_path, r"data.group=_(\d+)").doubts


@pytest.mark.parametrize("empty", [{}, six("p{}.json", labelme(), 12, 10)], ids=["none", "empty"])
def test_many_images_with_no_box_may_be_the_good_parts(tmp_path, empty):
    write(tmp_path, six("p{}.jpg", b"x", number=22) | six("p{}.json", labelme(1), number=12))
    [doubt] = source_of(write(tmp_path, empty)).doubts
    offered = {choice.settings[0] for choice in doubt.choices}
    assert offered == {"data.background=background", "data.partly_labelled=true"}
    assert not source_of(tmp_path, "data.ignore=['p1[5-9].*', 'p2?.*']").doubts


@pytest.mark.parametrize(("name", "content"), [("missing_label", mask), ("unlabeled", None)])
def test_a_class_that_is_given_its_own_name_is_kept(tmp_path, name, content):
    write(tmp_path, COUNTED | six(name + "/{}.png", content))
    assert sizes(source_of(tmp_path)) == TWO
    source = source_of(tmp_path, f"data.rename={{{name}: {name}}}")
    assert (sizes(source), source.doubts) == (TWO | {name: 6}, [])


def test_renaming_a_class_keeps_neither_its_masks_nor_its_thumbnails(tmp_path):
    write(tmp_path, PHOTOS | six("ground_truth/ng/p{}_mask.png", mask, 10))
    rename = "data.rename={ok: ok, ng: bad}"
    assert sizes(source_of(tmp_path, rename)) == {"ok": 6, "bad": 6}
    write(tmp_path, six("ok/thumbs/p{}.jpg"))
    [doubt] = source_of(tmp_path, rename).doubts
    assert doubt.choices[1].settings == ["data.keep=[ok/thumbs/**]"]
    write(tmp_path, six("ok/p{}_overlay.jpg"))
    [later] = source_of(tmp_path, rename, *doubt.choices[1].settings).doubts
    assert later.paths[0] == "ok/p0_overlay.jpg"


def test_a_new_name_may_be_merged_with_its_other_spelling_or_kept_apart(tmp_path):
    write(tmp_path, classes("crack", "split", "ok"))
    [doubt] = source_of(tmp_path, "data.rename={split: OK}").doubts
    merged, apart = (source_of(tmp_path, *choice.settings) for choice in doubt.choices)
    assert (sizes(merged), merged.doubts) == ({"crack": 6, "OK": 12}, [])
    assert (sizes(apart), apart.doubts) == ({"crack": 6, "OK": 6, "ok": 6}, [])


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (six("p{}.json", lambda n: labelme(n < 2, "ab"[n % 2]), 0, 12), {"a": 6, "b": 6}),
        (six("p{}.json", lambda n: labelme(n < 2), 0, 12), {None: 2, "background": 10}),
        (six("p{}.xml", lambda n: BOX if n < 2 else voc_xml(), 0, 12), {None: 2, "background": 10}),
        (
            six("p{}.txt", lambda n: "0 .5 .5 .2 .2" * (n < 2), 0, 12) | {"classes.txt": "dent"},
            {None: 2, "background": 10},
        ),
    ],
    ids=["flags", "labelme", "voc", "yolo"],
)
def test_a_set_of_boxes_in_which_most_images_have_none_stops(tmp_path, files, labels):
    write(tmp_path, six("p{}.jpg", number=12) | files)
    [doubt] = source_of(tmp_path).doubts
    first, last = (choice.settings for choice in doubt.choices)
    assert Counter(row["label"] for row in inspected(tmp_path, *first)["images"]) == labels
    assert (last, len(source_of(tmp_path, *last).listing.used)) == (
        ["data.partly_labelled=true"],
        2,
    )


@pytest.mark.parametrize(("suffix", "content"), [("xml", BOX), ("json", labelme(1))])
def test_class_folders_are_offered_where_only_one_has_boxes(tmp_path, suffix, content):
    write(tmp_path, PARTS | six("ng/p{}." + suffix, content, 10) | {"ng/x.jpg": b"x"})
    write(tmp_path, {f"ng/x.{suffix}": content})
    [doubt] = source_of(tmp_path).doubts
    offered = [choice.settings[0] for choice in doubt.choices]
    assert offered == ["data.background=background", "data.format=folders", "data.ignore=[ok/**]"]


@pytest.mark.parametrize("folder", ["a/", ""])
@pytest.mark.parametrize(("twins", "glob"), [("scrap/{}.jpg", "scrap"), ("a/{}.png", "'*.png'")])
def test_an_ignored_file_of_the_same_name_hides_no_missing_one(tmp_path, folder, twins, glob):
    rows = table("file,label", "xy" * 5, paths=six(folder + "{}.jpg", number=10))
    write(tmp_path, six("a/{}.jpg") | six(twins, number=10) | {"t.csv": rows})
    items = source_of(tmp_path, f"data.ignore=[{glob}]").listing.items
    missing = [item.path for item in items if item.status == "quarantined"]
    assert missing == [f"{folder}{n}.jpg" for n in range(6, 10)]


def test_an_ignored_folder_takes_the_rows_that_name_its_images_by_their_stems(tmp_path):
    rows = table("id,label", "xy" * 6, paths=six("p{}", number=12))
    write(tmp_path, six("a/p{}.jpg") | six("b/p{}.jpg", first=6) | {"t.csv": rows})
    items = source_of(tmp_path, "data.ignore=[b]").listing.items
    assert Counter(item.status for item in items) == {"used": 6, "left_out": 6}


def test_a_first_recipe_stops_for_a_later_table_that_contradicts_the_folders(tmp_path):
    root = write(tmp_path / "set", PHOTOS)
    recipe, _ = first_recipe.with_doubts_settled(str(root), [])
    facts = inspect(recipe, Workspace("no-workspace"))
    write(tmp_path, {"recipe.yaml": first_recipe.compose(facts, recipe, "set")})
    write(root, {"relabelled.csv": table("file,label", ["ok", "ng"] * 6, paths=PHOTOS)})
    [doubt] = stops(source_of(tmp_path / "recipe.yaml"))
    assert "6 images another label" in doubt.message
