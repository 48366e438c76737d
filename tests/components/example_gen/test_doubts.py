"""Each file has a fate, and a doubtful reading stops a run with choices that settle it."""

import io
import json
import shlex
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.example_gen import fates
from components.example_gen.folder import globs
from components.example_gen.source import list_source, open_source
from cropline import first_recipe
from cropline.inspection import inspect
from pipelines.workspace import Workspace
from tests import box_sets
from tests.data_sets import (
    choices,
    column,
    doubts,
    encoded,
    inspected,
    photos,
    texture,
    voc_xml,
    write,
)

PETS = ["cat", "dog"] * 6
SORTED = {f"{label}/p{n}.jpg": b"x" for n, label in enumerate(PETS)}
FLAT = {f"images/p{n}.jpg": b"x" for n in range(12)}
SCENES = {path: [(label, 8, 6, 40, 30)] for path, label in zip(FLAT, PETS, strict=True)}


def under(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


def numbered(pattern, content=b"other", number=6):
    return {pattern.format(n): content for n in range(number)}


def table(header, *columns, paths=FLAT):
    rows = zip(paths, *columns, strict=False)
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def mask(seed, kind="PNG"):
    return encoded(texture(seed).convert("L").point(lambda value: 255 * (value > 140)), kind)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def source_of(root, *settings):
    return list_source(load_recipe(root, settings).data)


def stops(source):
    return [doubt for doubt in source.doubts if doubt.choices]


def reading(source):
    used = (item for item in source.listing.used if item.has_labels)
    return {i.path: (i.label, i.source_split, i.annotation, i.listed_objects) for i in used}


LABELS = {"labels.csv": table("path,label", PETS)}
KNOWN = {
    "folders": SORTED,
    "splits": under("train", SORTED) | under("val", SORTED),
    "filenames": {f"{label}_{n}.jpg": b"x" for n, label in enumerate(PETS)},
    "csv": FLAT | LABELS,
    **{name: FLAT | writer(SCENES) for name, writer in box_sets.WRITERS.items()},
}
ORDINARY = {
    "README.md": "# Pets\n![](cover.jpg) ![](img/how%20made.png) ![](cat/p0.jpg)",
    "LICENSE.txt": "p0.jpg, p1.jpg and p2.jpg are by Ann",
    "cover.jpg": b"cover",
    "docs/figure.png": b"figure",
    "requirements-dev.txt": "numpy\npillow",
    "labelling_guide.txt": "Call it a cat if it purrs.\nOtherwise, it is a dog.",
    "label_map.json": json.dumps({"0": "cat", "1": "dog"}),
    "train.py": "print()",
    ".git/config": "[core]",
    "Thumbs.db": b"\0",
    "runs/log.csv": "epoch,loss\n1,0.5\n2,0.4",
}
STRAYS = [
    *({path: content} for path, content in ORDINARY.items()),
    numbered("thumbnails/p{}.jpg"),
    numbered("cat/backup/p{}.jpg"),
    numbered("unlabeled/u{}.jpg"),
    numbered("loose{}.jpg"),
    numbered("cat/shot{}.nef"),
    numbered("notes/p{}.json", '{"marks": []}'),
    {"old/labels_2019.csv": table("path,label", PETS[::-1])},
    {"predictions.csv": table("path,label", PETS[::-1], paths=SORTED)},
    {"labels.mat": b"MATLAB"},
    {"test.zip": b"PK"},
]


@given(
    st.sampled_from(sorted(KNOWN)),
    st.lists(st.sampled_from(STRAYS), max_size=4),
    st.sampled_from(["set", "set/download"]),
)
def test_with_stray_files_the_counts_add_up_and_the_reading_is_unchanged_or_stops(
    layout, strays, folder
):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "set")
        write(scratch, under(folder, KNOWN[layout]))
        before = source_of(root)
        for files in strays:
            write(scratch, under(folder, files))
        after = source_of(root)
        assert len(reading(before)) >= 12
        assert not before.doubts
        assert stops(after) or reading(after) == reading(before)
        sizes = fates.count_files(after)
        assert sum(sizes.values()) == sum(path.is_file() for path in root.rglob("*"))
        assert sizes["used"] + sizes["left_out"] + sizes["quarantined"] >= len(
            [*root.rglob("*.jpg")]
        )


@pytest.mark.parametrize("layout", KNOWN)
@pytest.mark.parametrize("folder", [".", "download"])
def test_an_ordinary_folder_never_stops(tmp_path, layout, folder):
    before = reading(source_of(write(tmp_path, under(folder, KNOWN[layout]))))
    kept = {"img/how made.png": b"figure", "download.zip": zipped(KNOWN[layout])}
    after = source_of(write(tmp_path, under(folder, ORDINARY | kept)))
    assert (after.doubts, reading(after)) == ([], before)


BOXES = ["8,6,40,30"] * 12
DOUBTFUL = {
    "nested classes": (under("a", SORTED) | under("b", SORTED), "data.class_folders=last"),
    "places": (numbered("batch_1/{}.jpg") | numbered("batch_2/{}.jpg"), "class_folders=first"),
    "spellings": (SORTED | {"Cat/1.jpg": b"x"}, "data.rename={Cat: cat}"),
    "by-products": (SORTED | numbered("thumbs [x]/backup/{}.jpg"), "thumbs [[]x]/**"),
    "unread folder": (KNOWN["splits"] | numbered("more/cat/{}.jpg"), "more/**"),
    "unread pictures": (SORTED | numbered("cat/{}.cr2"), "cat/*.cr2"),
    "unread sidecars": (SORTED | numbered("dog/p{}.pts", "1 2", 12), "dog/*.pts"),
    "labelled test": (
        FLAT | LABELS | under("test", {f"cat/{n}.jpg": b"t" for n in range(6)}),
        "test/**",
    ),
    "few labels": (FLAT | {"t.csv": table("path,label", PETS[:4])}, "data.partly_labelled=true"),
    "good parts": (KNOWN["voc"] | numbered("good/{}.jpg"), "data.background=background"),
    "two tables": (KNOWN["csv"] | {"new.csv": table("path,label", PETS[::-1])}, "new.csv"),
    "two formats": (KNOWN["coco"] | box_sets.yolo(SCENES), "data.format=yolo"),
    "two columns": (FLAT | {"t.csv": table("path,kind,grade", PETS, "112" * 4)}, "label=grade"),
    "no header": (FLAT | {"t.csv": table("", "112" * 4, PETS)}, "data.columns.label='2'"),
    "other labels": (
        SORTED | {"meta.csv": table("path,age,sex", "123" * 4, "ffm" * 4, paths=SORTED)},
        "data.columns.label=sex",
    ),
    "tags": (FLAT | {"t.csv": table("path,label", ["a", "b", "a|b"] * 4)}, "multi_label"),
    "one box": (FLAT | {"t.csv": table("path,label,a.x1,a.y1,a.x2,a.y2", PETS, BOXES)}, "=boxes"),
    "odd box": (
        FLAT
        | {
            "t.csv": table("path,label,col_a,row_a,span_w,span_h", PETS, ["30,20,9,9"] * 12)
            + "\nimages/p0.jpg,dog,9,9,5,5"
        },
        "data.columns.box=[]",
    ),
    "blank labels": (FLAT | {"t.csv": table("path,label", ["a", "b", ""] * 4)}, "partly_labelled"),
    "renditions": (SORTED | numbered("cat/p{}_overlay.jpg", number=1), "cat/p0_overlay.jpg"),
    "splits in yaml": (SORTED | {"sets.yaml": "test: [p1.jpg, p2.jpg, p3.jpg]"}, "sets.yaml"),
    "labels by other names": (SORTED | numbered("set{0}/notes{0}/{0}.txt", "1 2", 12), "set0/**"),
    "a class of all images": (FLAT | numbered("marked/{}.jpg"), "class_folders=first"),
    "packed": (SORTED | {"fox.zip": zipped(numbered("fox/f{}.jpg"))}, "fox.zip"),
    "two versions": (FLAT | {"t.csv": table("path,label,label_2", PETS, PETS[::-1])}, "=label_2"),
    "repository": (
        under("images", KNOWN["splits"]) | numbered("notebooks/{}.jpg", number=3),
        "notebooks/**",
    ),
    "an inspector's results": (
        SORTED | {"results.csv": table("path,label", PETS[::-1], paths=SORTED)},
        "data.labels=",
    ),
    "bbox": (
        FLAT
        | {
            "t.jsonl": "\n".join(
                json.dumps({"file_name": p, "objects": {"bbox": [[8, 6, 40, 30]], "category": [1]}})
                for p in FLAT
            )
        },
        "data.bbox=xyxy",
    ),
}


@pytest.mark.parametrize("case", DOUBTFUL)
@pytest.mark.parametrize("folder", [".", "my set/v1"])
def test_a_doubt_stops_and_each_of_its_lines_settles_it_as_typed(tmp_path, case, folder):
    files, expected = DOUBTFUL[case]
    write(tmp_path, under(folder, files))
    with pytest.raises(InputError) as refusal:
        open_source(load_recipe(tmp_path).data)
    lines = refusal.value.lines
    typed = [shlex.split(line)[1::2] for line in lines if line.strip().startswith("--set")]
    outcomes = [line for line in lines if line.startswith("  For ")]
    assert any(expected in setting for settings in typed for setting in settings), lines
    for settings, outcome in zip(typed, outcomes, strict=True):
        data = load_recipe(tmp_path, settings).data
        used = [i for i in open_source(data).listing.used if i.has_labels or data.background]
        assert outcome.startswith(f"  For {len(used)} images")


def test_inspect_gives_the_reason_and_init_writes_the_likelier_choice(tmp_path):
    root = photos(tmp_path / "set", *SORTED, "Cat/a.jpg", *numbered("thumbnails/{}.jpg"))
    write(root, {"README.md": "Pets", ".DS_Store": b"\0", "dog/empty.jpg": b""})
    before = inspected(root, "audit.max_quarantined=1")
    assert before["would_stop"]
    assert "differ only in their spelling" in " ".join(before["reasons_to_stop"])
    recipe, settled = first_recipe.with_doubts_settled(str(root), [])
    facts = inspect(recipe, Workspace("no-workspace"))
    write(tmp_path, {"recipe.yaml": first_recipe.compose(facts, recipe, "set", settled)})
    data = load_recipe(tmp_path / "recipe.yaml").data
    assert (data.ignore, data.rename, len(settled)) == (("thumbnails/**",), {"Cat": "cat"}, 2)
    assert facts.files_line == "22 files: 13 used, 6 left out, 1 quarantined, 2 ignored."


@pytest.mark.parametrize(
    ("photo", "other", "kind"),
    [
        ("{k}/shot_{n}.jpg", "{k}/shot_{n}.png", "PNG"),
        ("{k}/shot_{n}.jpg", "{k}/shot_{n}_m.jpg", "JPEG"),
        ("{k}/S_D_{n}.jpg", "{k}/Umrisse/S_U_{n}.bmp", "BMP"),
        ("{k}/part{n}.jpg", "pixel_labels_dir/part{n}.tif", "TIFF"),
        ("test/{k}/{n}.jpg", "ground_truth/{k}/{n}_mask.png", "PNG"),
    ],
)
def test_masks_are_known_by_their_contents(tmp_path, photo, other, kind):
    paths = [photo.format(k=label, n=n) for n, label in enumerate(PETS)]
    masks = {other.format(k=k, n=n): mask(n, kind) for n, k in enumerate(PETS) if k == "cat"}
    good = ["train/dog/0.jpg"] * photo.startswith("test/")
    source = source_of(write(photos(tmp_path, *paths, *good), masks))
    assert (set(reading(source)), source.doubts) == ({*paths, *good}, [])


def test_flat_images_are_examples_unless_photos_of_their_size_make_them_doubtful(tmp_path):
    maps = {f"{label}/{n}.png": mask(n) for n, label in enumerate(PETS)}
    assert not source_of(write(tmp_path, maps)).doubts
    [doubt] = source_of(photos(tmp_path, *numbered("fox/a{}.jpg"))).doubts
    assert "may be masks" in doubt.message
    assert len(reading(source_of(tmp_path, *doubt.choices[-1].settings))) == 18


def test_a_part_on_a_black_background_is_no_mask(tmp_path):
    for n in range(6):
        canvas = np.zeros((48, 64, 3), np.uint8)
        canvas[:12, :16] = texture(n, (16, 12))
        write(tmp_path, {f"label/{n}.png": encoded(Image.fromarray(canvas), "PNG")})
    source = source_of(photos(tmp_path, *numbered("bare/a{}.jpg")))
    assert (len(reading(source)), source.doubts) == (12, [])


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("*.png", ["a.png", "set/scrap/b.png"]),
        ("**/*.png", ["a.png", "set/scrap/b.png"]),
        ("/*.png", ["a.png"]),
        ("scrap/**", ["set/scrap/b.png"]),
        ("scrap", ["set/scrap/b.png", "set/x/scrap/c.jpg"]),
        ("old [1]/", ["set/old [1]/d.jpg"]),
    ],
)
def test_a_glob_starts_at_the_top_or_in_a_wrapper(glob, matched):
    paths = ["a.png", "set/scrap/b.png", "set/x/scrap/c.jpg", "set/old [1]/d.jpg"]
    assert list(filter(globs.matcher([glob], ["set"]), paths)) == matched


@pytest.mark.parametrize("layout", ["csv", "coco", "voc"])
def test_an_ignored_image_takes_its_row_and_its_annotation_with_it(tmp_path, layout):
    source = source_of(write(tmp_path, KNOWN[layout]), "data.ignore=['p[0-4].jpg', gone]")
    assert {item.reason for item in source.listing.items} == {None, "matches data.ignore"}
    assert (len(reading(source)), [doubt.paths for doubt in source.doubts]) == (7, [["gone"]])


@pytest.mark.parametrize("layout", ["folders", "csv", "voc", "yolo", "coco"])
def test_rename_merges_classes_and_leaves_one_out(tmp_path, layout):
    names = {f"{name}/{name}.jpg": name for name in ("crack", "fray", "good", "blur")}
    scenes = {path: [(name, 8, 6, 40, 30)] for path, name in names.items()}
    files = box_sets.WRITERS[layout](scenes) if layout in box_sets.WRITERS else {}
    files |= {"t.csv": table("path,label", names.values(), paths=names)} if layout == "csv" else {}
    write(photos(tmp_path, *names), files)
    rename = "data.rename={crack: defect, fray: defect, blur: null}"
    inspection = inspected(tmp_path, f"data.format={layout}", rename, "data.background=good")
    assert (inspection["classes"], len(inspection["images"])) == (["defect", "good"], 3)
    assert list(column(inspection, "reason", "left_out")) == ["blur/blur.jpg"]


def test_rename_names_a_misspelt_class(tmp_path):
    with pytest.raises(InputError, match=r"no class Cat\. Did you mean cat"):
        source_of(write(tmp_path, SORTED), "data.rename={Cat: pet}")


def test_a_second_pair_of_voc_folders_is_read_with_its_split(tmp_path):
    xml = voc_xml(("cat", 8, 6, 40, 30))
    files = numbered("IMAGES/{}.jpg") | numbered("ANNOTATIONS/{}.xml", xml)
    files |= numbered("Val_Photos/{}.jpg") | numbered("Val_XML/{}.xml", xml)
    used = reading(source_of(write(tmp_path, files)))
    assert used["IMAGES/1.jpg"][1:3] == ("train", "ANNOTATIONS/1.xml")
    assert used["Val_Photos/1.jpg"][1:3] == ("val", "Val_XML/1.xml")


@pytest.mark.parametrize("labels", ["val.csv", "pets/val.csv"])
def test_a_file_of_labels_is_found_from_outside_its_wrapper_and_inside(tmp_path, labels):
    files = under("train", SORTED) | {"val/a.jpg": b"x", "val.csv": "file,label\na.jpg,dog"}
    used = reading(source_of(write(tmp_path, under("pets", files)), f"data.labels={labels}"))
    assert (len(used), used["pets/val/a.jpg"][:2]) == (13, ("dog", "val"))


def test_a_table_that_is_named_for_a_folder_is_about_that_one(tmp_path):
    files = numbered("Set 1/{:03}.bmp") | numbered("Set 2/{:03}.bmp")
    for name, labels in (("Labels of Set 1.csv", "ab" * 3), ("Labels of Set 2.csv", "ba" * 3)):
        files[name] = table("id,label", labels, paths=range(6))
    used = reading(source_of(write(tmp_path, files)))
    assert (len(used), used["Set 1/000.bmp"][0], used["Set 2/000.bmp"][0]) == (12, "a", "b")


def test_the_column_that_is_named_as_labels_are_is_the_first_choice(tmp_path):
    rows = table("path,sex,side,finding", "fm" * 6, "llr" * 4, PETS)
    [doubt] = source_of(write(tmp_path, FLAT | {"t.csv": rows})).doubts
    assert [choice.settings[0][19:] for choice in doubt.choices] == ["finding", "side", "sex"]


def test_corrections_may_lie_in_the_data_folder(tmp_path):
    write(tmp_path, SORTED | {"fixes.csv": "path,label\ncat/p0.jpg,dog"})
    source = source_of(tmp_path, f"data.corrections={tmp_path}/fixes.csv")
    assert (source.doubts, fates.count_files(source)["labels"]) == ([], 1)


@pytest.mark.parametrize("units", ["(file),-,kg", "text,category,number", ",,[mm]"])
def test_a_row_of_units_is_no_image(tmp_path, units):
    rows = table(f"path,label,weight\n{units}", PETS, range(12))
    listing = source_of(write(tmp_path, FLAT | {"t.csv": rows})).listing
    assert len(listing.items) == len(listing.used) == 12


@pytest.mark.parametrize(
    ("name", "size", "classes"),
    [("paper", 384, {"Defects", "NoDefects"}), ("coffee", 1685, set("01234"))],
)
def test_published_data_sets_need_only_the_first_choice(real_data, name, size, classes):
    [doubt] = source_of(real_data / name).doubts
    source = source_of(real_data / name, *doubt.choices[0].settings)
    assert (len(reading(source)), source.listing.classes, source.doubts) == (size, classes, [])


def test_naming_the_splits_does_not_choose_among_labels_as_naming_the_format_does(tmp_path):
    names = [f"{kind}/{kind}{n}.jpg" for kind in ("cat", "dog") for n in range(10)]
    files = {"a.txt": "\n".join(names[::2]), "b.txt": "\n".join(names[1::2])}
    files["labels.csv"] = "path,label\n" + "".join(f"{name},dog\n" for name in names[:3])
    write(photos(tmp_path, *names), files)
    splits = "data.source_splits={train: a.txt, val: b.txt}"
    assert "data.ignore=[labels.csv]" in choices(inspected(tmp_path, splits))
    named = inspected(tmp_path, splits, "data.format=filelist")
    assert not named["would_stop"]
    assert "labels.csv" in doubts(named)[0]
