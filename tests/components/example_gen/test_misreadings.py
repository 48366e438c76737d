"""Each kind of data set that is easy to misread gives its right reading, or a `layout` finding."""

import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from components.core.errors import InputError
from components.core.recipe import load_recipe
from tests import box_sets
from tests.command import cropline
from tests.data_sets import (
    column,
    doubts,
    encoded,
    inspected,
    list_source,
    photos,
    prepare,
    stored,
    texture,
    write,
)

PETS = ["cat", "dog"] * 3
TAGS = "outputs.tags=multi_label"


def listing_of(root, files, *settings):
    """The files are listed and not decoded, so an image may be any bytes."""
    write(root, {path: b"x" if content is None else content for path, content in files.items()})
    return list_source(load_recipe(root, settings).data)


def labels(listing):
    return {item.path: item.label for item in listing.used}


def splits(listing):
    return {item.path: item.source_split for item in listing.used}


def told(listing):
    return " ".join(" ".join([doubt.message, *doubt.paths]) for doubt in listing.doubts)


def lines(*rows):
    return "\n".join(rows)


def images(*paths):
    return dict.fromkeys(paths)


def workbook(*sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, row_group_size=2)
    return buffer.getvalue()


# Label files and names

BY_SITE = {f"{('north', 'south')[n // 3]}/p{n}.jpg": label for n, label in enumerate(PETS)}
ROWS = [{"file_name": path, "label": label} for path, label in BY_SITE.items()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", lines("file_name,label", *map(",".join, BY_SITE.items()))),
        ("meta/pets.tsv", lines("photo\tkind", *map("\t".join, BY_SITE.items()))),
        ("truth.txt", lines(*map(" ".join, BY_SITE.items()))),
        ("metadata.jsonl", lines(*map(json.dumps, ROWS), "")),
        ("rows.json", json.dumps(ROWS)),
        ("by_name.json", json.dumps(BY_SITE)),
        ("labels.json", json.dumps({"classes": None, "labels": BY_SITE})),
        ("metadata.parquet", parquet(pa.Table.from_pylist(ROWS))),
        ("Pets.xlsx", workbook([["notes"]], [["Pets"], [], ["File", "Class"], *BY_SITE.items()])),
        (
            "export.json",
            json.dumps(
                [
                    {
                        "data": {"image": f"/data/local-files/?d=set%20one/{path}"},
                        "annotations": [{"result": [{"value": {"choices": [label]}}]}],
                    }
                    for path, label in BY_SITE.items()
                ]
            ),
        ),
        (
            "predicted.csv",
            lines(
                "path,xmin,ymin,xmax,ymax,label,score,error",
                *(f"new/{path},,,,,{label},0.9," for path, label in BY_SITE.items()),
            ),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_label_file_outranks_folders_that_look_like_classes(tmp_path, name, content):
    listing = listing_of(tmp_path, images(*BY_SITE) | {name: content})
    assert (labels(listing), listing.labels_from) == (BY_SITE, name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "north/ages.tsv",
            lines("file\tage\tsex", *(f"p{n}.jpg\t{n % 3}\t{n % 2}" for n in range(6))),
        ),
        ("labels.mat", "MATLAB"),
        ("notes.ods", "PK"),
        ("north/p1.json", '{"marks": []}'),
        ("odd.json", json.dumps({"cat": ["p0.jpg", "p2.jpg"], "dog": ["p1.jpg"]})),
    ],
)
def test_a_file_that_looks_like_labels_and_is_not_used_is_named(tmp_path, name, content):
    write(photos(tmp_path / "sorted", *BY_SITE), {name: content})
    inspection = inspected(tmp_path / "sorted")
    assert (inspection["classes"], name in doubts(inspection)[0]) == (["north", "south"], True)
    name = name.replace("north/", "more/")
    try:
        said = told(
            listing_of(tmp_path / "flat", images(*(p[6:] for p in BY_SITE)) | {name: content})
        )
    except InputError as error:
        said = str(error)
    assert name in said


def test_files_that_add_nothing_leave_the_fingerprint_of_class_folders(tmp_path):
    before = listing_of(tmp_path, images(*BY_SITE)).fingerprint()
    same = lines("file,label", *(f"{path},{path[:5]}" for path in BY_SITE))
    others = {
        "meta/same.csv": same.replace(",north", ",0").replace(",south", ",1"),
        "meta/sizes.tsv": lines("file\tmd5", *(f"p{n}.jpg\tab{n}c" for n in range(6))),
        "LICENSE.txt": lines(*(f"{p} by Ann" for p in BY_SITE)),
    }
    listing = listing_of(tmp_path, others | {"runs/log.csv": "epoch,loss\n1,0.5"})
    assert (listing.fingerprint(), listing.doubts) == (before, [])


def test_a_table_that_contradicts_class_folders_is_named_unless_a_model_wrote_it(tmp_path):
    table = lines("path,label", *(f"{path},north" for path in BY_SITE))
    listing = listing_of(tmp_path / "a", images(*BY_SITE) | {"out/predictions.csv": table})
    assert (listing.classes, listing.doubts) == ({"north", "south"}, [])
    assert listing.unused_files == ["out/predictions.csv"]
    listing = listing_of(tmp_path / "b", images(*BY_SITE) | {"fixed.csv": table})
    assert (listing.classes, "3 images another label" in told(listing)) == ({"north"}, True)


def test_two_files_that_label_the_same_images_are_not_chosen_between(tmp_path):
    table = lines("path,label", *map(",".join, BY_SITE.items()))
    files = images(*BY_SITE) | {"labels_v1.csv": table, "labels_v2.csv": table}
    assert not listing_of(tmp_path, files).doubts  # They agree, so it makes no difference.
    changed = {"labels_v2.csv": table.replace("cat", "dog", 1)}
    assert "files of labels: labels_v1.csv, labels_v2.csv" in told(listing_of(tmp_path, changed))
    assert "labels_v1.csv" in told(listing_of(tmp_path, {}, "data.labels=labels_v2.csv"))


# Rows and files


@pytest.mark.parametrize(
    ("table", "written", "ours", "twins"),
    [
        ("train.csv", "{}", "train", "test"),
        ("labels.csv", "{}.png", "train", "test"),
        ("labels.csv", "{}.png", "train/train", "test/test"),
        ("labels.csv", "D:/set/train/{}.png", "train", "test"),
        ("labels.csv", "/old/photos/{}.png", "data/photos", "data/small"),
        ("a/labels.csv", "{}.png", "a", "b"),
        ("labels.csv", "sub/{}.png", "sub", "."),
    ],
)
def test_a_row_whose_file_is_gone_takes_no_other(tmp_path, table, written, ours, twins):
    files = images(
        *(f"{ours}/{n}.png" for n in (1, 2, 3, 5)), *(f"{twins}/{n}.png" for n in range(9))
    )
    rows = (f"{written.format(n)},{PETS[n]}" for n in range(1, 6))
    listing = listing_of(tmp_path, files | {table: lines("id,label", *rows)}, "data.format=csv")
    assert labels(listing) == {f"{ours}/{n}.png": PETS[n] for n in (1, 2, 3, 5)}
    [gone] = [item.reason for item in listing.items if item.status == "quarantined"]
    assert gone == f"is named in {table}, line 5, but doesn't exist"


def test_a_list_takes_no_twin_either_and_rows_may_lie_in_several_folders(tmp_path):
    files = images(*(f"{s}/{n}.png" for s in ("train", "test") for n in range(6)))
    del files["train/4.png"]
    files["train.txt"] = lines(*(f"{n}.png {n % 2}" for n in range(6)))
    assert "test/4.png" not in labels(listing_of(tmp_path / "a", files))
    table = lines("id,label", *(f"{path[6:-4]},{label}" for path, label in BY_SITE.items()))
    assert labels(listing_of(tmp_path / "b", images(*BY_SITE) | {"t.csv": table})) == BY_SITE


def test_ids_that_lost_their_zeros_and_labels_that_gained_a_point_are_mended(tmp_path):
    tables = {"train.csv": "id,label\n7,1.0\n8.0,2.0", "val.csv": "id,label\n9,1"}
    listing = listing_of(tmp_path, images("007.jpg", "008.jpg", "009.jpg") | tables)
    assert labels(listing) == {"007.jpg": "1", "008.jpg": "2", "009.jpg": "1"}


# Tags and flags


@pytest.mark.parametrize(
    "table",
    [
        lines("path,tags", "1.jpg,red", "1.jpg,round", "2.jpg,red", "3.jpg,round"),
        lines("path,tags", "1.jpg,round red", "2.jpg,red", "3.jpg,round"),
        lines("path,tags", "1.jpg,red|round", "2.jpg,red", "3.jpg,round"),
        lines("path,tags", "1.jpg,['red' 'round']", "2.jpg,['red']", "3.jpg,['round']"),
        lines("filename, red, round", "1.jpg, 1, 1", "2.jpg, 1, 0", "3.jpg, 0, 1"),
    ],
)
def test_tags_in_any_form_are_all_kept_and_never_taken_for_classes_in_silence(tmp_path, table):
    write(photos(tmp_path, "1.jpg", "2.jpg", "3.jpg"), {"t.csv": table})
    inspection = inspected(tmp_path, TAGS)
    assert [row["targets"]["tags"] for row in inspection["images"]] == [
        ["red", "round"],
        ["red"],
        ["round"],
    ]
    assert inspection["tags"] == {"tags": ["red", "round"]}
    try:
        [message] = doubts(inspected(tmp_path))
    except InputError as error:
        message = str(error)
    assert "multi_label" in message


def test_names_of_several_words_are_no_tags(tmp_path):
    breeds = "golden retriever", "labrador retriever", "pug"
    table = lines("path,tags", *(f"{n}.jpg,{name}" for n, name in enumerate(breeds)))
    assert not listing_of(tmp_path, images("0.jpg", "1.jpg", "2.jpg") | {"t.csv": table}).doubts
    assert listing_of(tmp_path, {}, TAGS).items[0].targets == {"tags": ["golden retriever"]}


def test_one_hot_columns_give_a_class_even_where_one_is_called_train(tmp_path):
    table = lines("id,bus,train,car", "a,1.0,0,0", "b,0,1,0", "c,0,0,True")
    listing = listing_of(tmp_path, images("a.jpg", "b.jpg", "c.jpg") | {"t.csv": table})
    assert list(labels(listing).values()) == ["bus", "train", "car"]


def test_two_numbers_for_one_image_are_not_chosen_between(tmp_path):
    files = images("a.jpg") | {"t.csv": "path,age\na.jpg,3\na.jpg,4"}
    [item] = listing_of(tmp_path, files, "outputs.age=regression").items
    assert (item.status, item.reason) == ("quarantined", "has two values under age: 3.0 and 4.0")


# The source's own splits

SORTED = [f"{label}/p{n}.jpg" for n, label in enumerate(PETS)]
OWN = ["train"] * 4 + ["test"] * 2


def with_column(name, train, test):
    rows = (
        f"{p},{p[:3]},{train if s == 'train' else test}" for p, s in zip(SORTED, OWN, strict=True)
    )
    return {"all.csv": lines(f"path,label,{name}", *rows)}


@pytest.mark.parametrize(
    "files",
    [
        with_column("is_test", "False", "True"),
        with_column("is_training_image", 1, 0),
        with_column("Usage", "Training", "PublicTest"),
        {
            "meta/train.txt": lines(*(p[:-4] for p in SORTED[:4])),
            "meta/test.txt": lines(*SORTED[4:]),
        },
        {"TrainImages.txt": lines(*SORTED[:4]), "TestImages.txt": lines(*SORTED[4:])},
        {"splits/test_list.txt": "p4\np5"},
        {"lists/cat_test.txt": "p4.jpg", "lists/dog_test.txt": "p5.jpg"},
        {"split.json": json.dumps({"train": SORTED[:4], "test": SORTED[4:]})},
        {"split.csv": lines("file,set", *map(",".join, zip(SORTED, OWN, strict=True)))},
        {
            "images.txt": lines(*(f"{n} {path}" for n, path in enumerate(SORTED))),
            "train_test_split.txt": lines(*(f"{n} {int(n < 4)}" for n in range(6))),
        },
    ],
    ids=range(10),
)
@pytest.mark.parametrize("folder", ["", "images/"])
def test_splits_in_columns_lists_and_tables_are_kept(tmp_path, files, folder):
    listing = listing_of(tmp_path, images(*(folder + path for path in SORTED)) | files)
    assert [splits(listing)[folder + path] for path in SORTED] == OWN
    assert ([labels(listing)[folder + path] for path in SORTED], listing.doubts) == (PETS, [])
    assert any(name in listing.splits_from for name in files)


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{split}/{n}.jpg",
        "{label}/{split}ing_set/{n}.jpg",
        "{label}/{split}_{n}.jpg",
        "x/y/{split}set/{label}/{n}.jpg",
    ],
)
def test_splits_in_folders_are_kept_wherever_they_lie(tmp_path, pattern):
    paths = [pattern.format(label=PETS[n], split=split, n=n) for n, split in enumerate(OWN)]
    listing = listing_of(tmp_path, images(*paths))
    assert [(labels(listing)[p], splits(listing)[p]) for p in paths] == [
        *zip(PETS, OWN, strict=True)
    ]
    assert not listing.doubts


def test_a_test_folder_among_the_classes_is_a_split(tmp_path):
    listing = listing_of(tmp_path, images("cat/1.jpg", "dog/2.jpg", "test/cat/3.jpg"))
    assert [(item.label, item.source_split) for item in listing.used] == [
        ("cat", "train"),
        ("dog", "train"),
        ("cat", "test"),
    ]


def test_the_lists_of_several_folds_are_not_joined(tmp_path):
    halves = lines(*SORTED[:3]), lines(*SORTED[3:])
    lists = {
        f"folds/{s}{n + 1}.txt": halves[(n + k) % 2] for n in (0, 1) for k, s in enumerate(OWN[3:5])
    }
    assert "data.source_splits" in told(listing_of(tmp_path, images(*SORTED) | lists))
    chosen = "data.source_splits={train: folds/train2.txt, test: folds/test2.txt}"
    assert splits(listing_of(tmp_path, {}, chosen))[SORTED[0]] == "test"


# Nested classes, masks and dummy folders


def test_nested_classes_are_not_merged_in_silence(tmp_path):
    files = images("plant/oak/1.jpg", "plant/elm/1.jpg", "animal/cat/1.jpg")
    assert "data.class_folders" in told(listing_of(tmp_path, files))
    for rule, expected in (("first", "plant"), ("last", "oak"), ("all", "plant/oak")):
        listing = listing_of(tmp_path, {}, f"data.class_folders={rule}")
        assert (labels(listing)["plant/oak/1.jpg"], listing.doubts) == (expected, [])


def test_classes_under_their_initials_or_numbered_in_a_list_keep_their_names(tmp_path):
    names = "b/bar", "b/barn/inside", "p/pub/inside"
    files = images(*(f"{name}/{n}.jpg" for name in names for n in (1, 2)))
    expected = {name[2:] for name in names}
    assert set(labels(listing_of(tmp_path, files)).values()) == expected
    numbered = lines(*(f"/{path} {names.index(path[:-6])}" for path in files))
    assert set(labels(listing_of(tmp_path, {"train.txt": numbered})).values()) == expected


@pytest.mark.parametrize(
    ("photo", "other"),
    [
        ("{}/images/1.jpg", "{}/masks/1.png"),
        ("images/{}/1.jpg", "segmentations/{}/1.png"),
        ("{}/1.png", "{}/1_mask.png"),
        ("{}/1.png", "unlabeled/{}.png"),
        ("{}/1.png", "test/{}.png"),
        ("train/{}/1.png", "test/unknown/{}.png"),
    ],
)
def test_masks_and_unlabelled_folders_are_left_out(tmp_path, photo, other):
    listing = listing_of(tmp_path, images(*(p.format(k) for p in (photo, other) for k in PETS[:2])))
    assert labels(listing) == {photo.format(label): label for label in PETS[:2]}
    assert [item.status for item in listing.items].count("left_out") == 2


def test_a_class_may_be_called_mask(tmp_path):
    assert len(listing_of(tmp_path, images("mask/1.jpg", "no_mask/1.jpg")).used) == 2


# Copies, suffixes, and what `inspect` says


def test_roboflows_copies_of_a_photo_share_a_split(tmp_path):
    paths = (f"{PETS[n % 2]}/{n}_jpg.rf.{n}{k}{'a' * 30}.jpg" for n in range(14) for k in range(3))
    rows = inspected(photos(tmp_path, *paths))["images"]
    assert len({(row["path"].partition("_")[0], row["split"]) for row in rows}) == 14
    assert {row["split"] for row in rows} == {"train", "val"}


def test_a_file_that_pillow_decodes_is_read_whatever_its_suffix(tmp_path):
    kinds = {"a/1.MPO": "JPEG", "a/2.pnm": "PPM", "a/3.j2k": "JPEG2000", "b/4.tga": "TGA"}
    kinds |= {"b/download": "PNG", "b/5.jpg_large": "JPEG"}
    files = {path: encoded(texture(n), kind) for n, (path, kind) in enumerate(kinds.items())}
    inspection = inspected(write(tmp_path, files | {"b/README": "text", "b/6.dng": "raw"}))
    assert column(inspection, "label").keys() == kinds.keys()
    assert "b/6.dng" in doubts(inspection)[0]


def test_hugging_faces_parquet_gives_its_images_names_and_splits(tmp_path, own_cache):
    described = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["dog", "cat"]}}}}
    for split, numbers in (("train", [0, 1, 1]), ("validation", [1]), ("test", [-1])):
        pictures = [encoded(texture([len(split), n])) for n in range(len(numbers))]
        table = pa.table({"image": [{"bytes": p, "path": "x"} for p in pictures], "label": numbers})
        table = table.replace_schema_metadata({"huggingface": json.dumps(described)})
        write(tmp_path / "set", {f"data/{split}-00000-of-00001.parquet": parquet(table)})
    examples = prepare(tmp_path / "set", tmp_path)
    assert sorted((path[-1], label) for path, label, _ in stored(examples, "train")) == [
        ("0", "dog"),
        ("1", "cat"),
        ("2", "cat"),
    ]
    assert [label for _, label, _ in stored(examples, "val")] == ["cat"]


def test_inspect_says_what_gave_the_labels_and_the_splits_and_lists_the_tags(tmp_path):
    scenes = {path: [(path[:3], 1, 1, 9, 9), ("paw", 2, 2, 8, 8)] for path in SORTED}
    write(photos(tmp_path, *SORTED), box_sets.coco(scenes) | {"val.txt": SORTED[0]})
    printed = cropline("inspect", ".", "--set", TAGS, cwd=tmp_path).stdout.splitlines()
    assert printed[1] == "Labels from instances.json; splits from val.txt."
    assert ["paw", "5", "1"] in [line.split() for line in printed]
