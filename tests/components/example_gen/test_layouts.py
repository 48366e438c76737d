import os
from collections import Counter
from unittest import mock

import pytest

from components.core.errors import CroplineError, InputError
from components.core.recipe import load_recipe
from components.core.recipe.data import FORMATS
from components.example_gen.feature_records import listing
from components.example_gen.layouts import LAYOUTS
from cropline.inspection import inspect
from pipelines.workspace import Workspace
from tests.data_sets import column, doubts, inspected, list_source, photos, voc_xml, write

BOX = (16, 12, 48, 36)


def labels_and_splits(found):
    return {row["path"]: (row["label"], row["split"]) for row in found["images"]}


def test_split_folders_are_the_splits(tmp_path):
    photos(
        tmp_path,
        "Train/cat/a/1.jpg",
        "Train/dog/1.jpg",
        "valid/cat/1.jpg",
        "test/dog/1.jpg",
        "test/2.jpg",
    )
    found = inspected(tmp_path)
    assert found["format"] == "folders"
    assert labels_and_splits(found) == {
        "Train/cat/a/1.jpg": ("cat", "train"),
        "Train/dog/1.jpg": ("dog", "train"),
        "valid/cat/1.jpg": ("cat", "val"),
        "test/dog/1.jpg": ("dog", "test"),
    }
    assert column(found, "reason", "left_out") == {"test/2.jpg": "is in no class folder"}


def test_a_class_may_be_called_train(tmp_path):
    assert inspected(photos(tmp_path, "train/1.jpg", "bus/1.jpg"))["classes"] == ["bus", "train"]


def test_a_flat_val_folder_needs_a_table_of_labels(tmp_path):
    photos(tmp_path, "train/cat/1.jpg", "train/dog/2.jpg", "val/3.jpg", "val/4.jpg")
    with pytest.raises(InputError, match="val has 2 images and no class folders"):
        inspected(tmp_path)
    write(tmp_path, {"val.csv": "file,label\n3.jpg,dog\nval/4.jpg,cat\n"})
    found = labels_and_splits(inspected(tmp_path, "data.labels=val.csv"))
    assert (found["val/3.jpg"], found["val/4.jpg"]) == (("dog", "val"), ("cat", "val"))


def test_file_names_are_labels_and_pets_lists_are_splits(tmp_path):
    photos(
        tmp_path,
        "images/pit_bull_1.jpg",
        "images/pit_bull_2.jpg",
        "images/Mau_1.jpg",
        "annotations/trimaps/Mau_1.png",
    )
    write(
        tmp_path,
        {
            "annotations/trainval.txt": "pit_bull_1 1 2 1\nMau_1 2 1 1\n",
            "annotations/test.txt": "pit_bull_2 1 2 1",
        },
    )
    found = inspected(tmp_path, "data.split.val=0")
    assert found["format"] == "filenames"
    assert labels_and_splits(found) == {
        "images/pit_bull_1.jpg": ("pit_bull", "train"),
        "images/Mau_1.jpg": ("Mau", "train"),
        "images/pit_bull_2.jpg": ("pit_bull", "test"),
    }


def test_a_pattern_finds_the_label_elsewhere_in_a_name(tmp_path):
    photos(tmp_path, "01-ok.jpg", "02-ok.jpg", "03-bad.jpg")
    assert inspected(tmp_path, r"data.pattern=\d+-(\w+)")["classes"] == ["bad", "ok"]


def test_a_cameras_file_names_are_no_labels(tmp_path):
    with pytest.raises(InputError, match="3 images and no class folders"):
        inspected(photos(tmp_path, "IMG_1.jpg", "IMG_2.jpg", "DSC_1.jpg"))


LIST = "set/cat/1.jpg\nset/dög/2 b.jpg\n"


@pytest.mark.parametrize(
    "content",
    [
        LIST,
        LIST.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LIST.encode("utf-16"),
        LIST.encode("cp1252"),
        LIST.replace("set/", ".\\set/").replace("/", "\\"),
        LIST.replace("set/", "C:/Users/me/set/").upper(),
        "Training images, May\n# path and index\n" + LIST.replace("\n", " 7\n"),
        '"set/cat/1.jpg";\n"set/dög/2 b.jpg";\n',
        LIST + LIST,
    ],
    ids=range(9),
)
def test_a_list_as_people_save_it_is_the_clean_one(tmp_path, content):
    photos(tmp_path, "set/cat/1.jpg", "set/dög/2 b.jpg", "set/cat/3.jpg", "set/cat/unlisted.jpg")
    found = inspected(
        write(tmp_path, {"train.txt": content, "val.txt": f"{tmp_path}/set/cat/3.jpg"})
    )
    assert (found["format"], found["quarantined"]) == ("filelist", [])
    assert labels_and_splits(found) == {
        "set/cat/1.jpg": ("cat", "train"),
        "set/dög/2 b.jpg": ("dög", "train"),
        "set/cat/3.jpg": ("cat", "val"),
    }


def test_a_list_takes_boxes_from_the_tree_beside_data(tmp_path):
    root = photos(tmp_path / "Data" / "x", "Data/cat/1.jpg", "Data/dog/2.jpg")
    write(
        root,
        {
            "train.txt": "Data/cat/1.jpg\nData/dog/2.jpg\nData/dog/3.jpg",
            "Annotations/cat/1.xml": voc_xml(("x", *BOX)),
        },
    )
    found = inspected(root)
    box = {"label": "cat", "xmin": 0.25, "ymin": 0.25, "xmax": 0.75, "ymax": 0.75}
    assert column(found, "boxes") == {"Data/cat/1.jpg": [box], "Data/dog/2.jpg": []}
    assert column(found, "reason", "quarantined") == {
        "Data/dog/3.jpg": "is named in train.txt, line 3, but doesn't exist"
    }
    assert list_source(load_recipe(root).data).cuts_boxes


TABLE = "path,label,split\nimg/1.jpg,NA,train\nimg/2.jpg,Bär,val\nimg/3.jpg,007,test\n"


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace(",", ";").encode("cp1252"),
        "sep=;\n" + TABLE.replace(",", ";"),
        "Labels, as of May,,\n,,\n" + TABLE.replace("\n", ",\n\n") + "Checked by QA,,\n",
        TABLE.replace("path,label,split", "File Name , CLASS,Split")
        .replace("/", "\\")
        .replace("val", "Validation"),
        TABLE.replace("path,label", "photo,species"),
        TABLE.replace("img/", "").replace(".jpg", ""),
        "\n".join(
            f'{n},"' + line.replace(",", '", "') + '"'
            for n, line in zip(["", 0, 1, 2], TABLE.split(), strict=True)
        ),
        TABLE + TABLE,
    ],
    ids=range(11),
)
def test_a_table_as_spreadsheets_save_it_is_the_clean_one(tmp_path, content):
    write(photos(tmp_path, "img/1.jpg", "img/2.jpg", "img/3.jpg"), {"labels.csv": content})
    found = inspected(tmp_path)
    assert (found["format"], found["quarantined"]) == ("csv", [])
    assert labels_and_splits(found) == {
        "img/1.jpg": ("NA", "train"),
        "img/2.jpg": ("Bär", "val"),
        "img/3.jpg": ("007", "test"),
    }
    assert inspected(tmp_path / "labels.csv") == found


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label,split\n1.jpg,a,later\n", "line 2, has the split 'later'"),
        ("path,label\n1.jpg,a,b\n", "line 2, has more cells than the header"),
        (
            'path,label\n1.jpg,"a\n2.jpg,b\n',
            "line 2, can't be read as a table: a quote is never closed",
        ),
        ("file,class,b_ymin,b_xmax,b_ymax\n1.jpg,a,3,4,5\n", "has a row per box"),
        ("filename,class,xmin\n1.jpg,a,3\n", "has a row per box"),
        ("path,label\n2.jpg,a\n", "line 2: 2.jpg could be any of a/2.jpg, b/2.jpg"),
    ],
)
def test_an_ambiguous_table_is_not_guessed_at(tmp_path, content, message):
    write(photos(tmp_path, "1.jpg", "a/2.jpg", "b/2.jpg"), {"t.csv": content})
    with pytest.raises(InputError, match=message):
        inspected(tmp_path / "t.csv")


@pytest.mark.parametrize("group", ["part", r"(p\d+)_"])
def test_a_group_is_a_column_or_a_pattern(tmp_path, group):
    rows = [(f"p{n // 4}_{n}.jpg", "ab"[n % 2], f"p{n // 4}") for n in range(60)]
    write(
        photos(tmp_path, *(row[0] for row in rows)),
        {"t.csv": "\n".join(map(",".join, [("path", "label", "part"), *rows]))},
    )
    found = inspected(tmp_path / "t.csv", f"data.group={group}")["images"]
    assert len({(row["group"], row["split"]) for row in found}) == 15
    assert {row["split"] for row in found} == {"train", "val"}


def test_kaggles_ilsvrc_download_is_read_as_it_unpacks(tmp_path):
    data, xml = "ILSVRC/Data/CLS-LOC", "ILSVRC/Annotations/CLS-LOC"
    photos(
        tmp_path,
        *(f"{data}/{p}.JPEG" for p in ("train/n01/a", "train/n02/b", "val/c", "val/d", "test/e")),
    )
    write(
        tmp_path,
        {
            f"{xml}/train/n01/a.xml": voc_xml(("tench", *BOX)),
            f"{xml}/val/c.xml": voc_xml(("n02", *BOX)),
            "LOC_val_solution.csv": "ImageId,PredictionString\nd,n01 0 0 32 48 n01 32 0 64 48 \n",
            "LOC_sample_submission.csv": "ImageId,PredictionString\ne,n01 1 1 2 2\n",
            "LOC_synset_mapping.txt": "n01 tench, Tinca tinca\nn02 great white shark\nn03 other\n",
        },
    )
    for target in (tmp_path, tmp_path / "ILSVRC"):
        found = inspected(target)
        assert not doubts(found)
        assert (found["format"], found["class_names"]) == (
            "ilsvrc",
            {"n01": "tench", "n02": "great white shark"},
        )
        assert [
            (i["label"], i["split"], [(b["label"], b["xmax"]) for b in i["boxes"]])
            for i in found["images"]
        ] == [
            ("n01", "train", [("n01", 0.75)]),
            ("n02", "train", []),
            ("n02", "val", [("n02", 0.75)]),
            ("n01", "val", [("n01", 0.5), ("n01", 1.0)]),
        ]
    # So `predict` counts the corners of such files from 0 too.
    assert inspect(load_recipe(tmp_path), Workspace("none")).manifest.overview.voc_origin == 0


def test_an_ilsvrc_val_folder_without_labels_is_an_error(tmp_path):
    with pytest.raises(InputError, match="val has 1 image and no class folders"):
        inspected(photos(tmp_path, "Data/CLS-LOC/train/n01/a.JPEG", "Data/CLS-LOC/val/c.JPEG"))


def test_xml_beside_its_image_is_paired_by_stem_whatever_it_says(tmp_path):
    photos(
        tmp_path,
        "train/0AF.jpg",
        "valid/b.png",
        "train/bare.jpg",
        "train/empty.jpg",
        "train/bad.jpg",
    )
    misnamed = voc_xml(("cat", *BOX), ("dog", *BOX)).replace(
        "<size>", "<filename>%s</filename><size>"
    )
    write(
        tmp_path,
        {
            "train/0af.XML": misnamed,
            "valid/b.xml": voc_xml(("cat", *BOX)),
            "train/empty.xml": voc_xml(),
            "train/bad.xml": "<a",
        },
    )
    found = inspected(tmp_path)
    assert (found["format"], found["classes"]) == ("voc", ["cat", "dog"])
    assert labels_and_splits(found) == {
        "train/0AF.jpg": (None, "train"),
        "valid/b.png": (None, "val"),
    }
    assert column(found, "reason", "left_out") == {
        "train/bare.jpg": "has no XML",
        "train/empty.jpg": "has no object",
    }
    assert (
        "train/bad.xml is malformed XML" in column(found, "reason", "quarantined")["train/bad.jpg"]
    )
    labels = column(inspected(tmp_path, "data.background=nothing"), "label")
    assert labels["train/bare.jpg"] == labels["train/empty.jpg"] == "nothing"


def test_the_classic_voc_tree_is_found_below_its_wrapper_and_beside_its_masks(tmp_path):
    voc = "VOCdevkit/VOC2012"
    photos(
        tmp_path, *(f"{voc}/JPEGImages/{n}.jpg" for n in "abc"), f"{voc}/SegmentationClass/a.png"
    )
    write(tmp_path, {f"{voc}/Annotations/{n}.xml": voc_xml((n, *BOX)) for n in "abc"})
    write(
        tmp_path,
        {f"{voc}/ImageSets/Main/trainval.txt": "a\r\nb\r\n", f"{voc}/ImageSets/Main/val.txt": "b"},
    )
    found = inspected(tmp_path)
    assert list(column(found, "split").values()) == ["train", "val"]
    assert list(column(found, "reason", "left_out").values()) == [
        "is in no split's list",
        "is the mask of another image",
    ]


def in_splits(pattern, train="train", test="test"):
    return {
        pattern.format(split=s, label=c, n=n): None
        for s in (train, test)
        for c in ("cat", "dog")
        for n in (1, 2)
    }


def with_xml(files, place=lambda path: path[:-4]):
    return files | {
        f"{place(p)}.xml": voc_xml(("cat" if "cat" in p else "dog", *BOX)) for p in files
    }


def table_of(paths, header="path,label", name=lambda path: path):
    return header + "".join(f"\n{name(p)},{'cat' if 'cat' in p else 'dog'}" for p in paths)


FLAT = in_splits("{split}/{n}{label}.jpg")
CVAT = with_xml(in_splits("JPEGImages/{split}{label}{n}.jpg"), lambda p: f"Annotations/{p[11:-4]}")


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        ("folders", in_splits("{split}/{split}/{label}/{n}.jpg", "seg_train", "seg_test")),
        ("folders", in_splits("{split}/{label}/{n}.jpg", "training_set", "test1")),
        ("filenames", in_splits("{split}/{label}.{n}.jpg")),
        ("voc", with_xml(in_splits("images/{split}/{n}{label}.jpg"))),
        ("voc", with_xml(FLAT, lambda path: path)),
        (
            "voc",
            with_xml(
                in_splits("images/{split}/{n}{label}.jpg"), lambda p: f"annotations/{p[7:-4]}"
            ),
        ),
        (
            "voc",
            CVAT
            | {
                f"ImageSets/Main/{name}.txt": "\n".join(
                    f"{split}{c}{n}" for c in ("cat", "dog") for n in (1, 2)
                )
                for name, split in (("Training", "train"), ("Test", "test"))
            },
        ),
        ("csv", FLAT | {"all.csv": table_of(FLAT)}),
        (
            "csv",
            FLAT
            | {
                f"{s}.csv": table_of([p for p in FLAT if s in p], "code,kind", lambda p: p[-8:-4])
                for s in ("train", "test")
            },
        ),
    ],
    ids=range(9),
)
def test_a_downloads_own_test_images_are_never_trained_on(tmp_path, layout, files):
    found = inspected(write(tmp_path, files), "data.split.val=0")
    assert (found["format"], found["classes"], len(found["images"])) == (layout, ["cat", "dog"], 8)
    assert all(
        ("test" in path) == (split == "test") for path, split in column(found, "split").items()
    )


def test_a_competitions_test_table_gives_no_labels(tmp_path):
    tables = {
        "train.csv": table_of([p for p in FLAT if "train" in p]),
        "test.csv": "path,width\ntest/1cat.jpg,64",
    }
    found = inspected(write(tmp_path, FLAT | tables))
    assert (found["classes"], len(found["left_out"])) == (["cat", "dog"], 4)


def test_a_val_split_that_shares_no_class_with_train_stops_a_run(tmp_path):
    assert inspected(photos(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/images/1.jpg"))[
        "would_stop"
    ]


@pytest.mark.parametrize(
    ("labels", "layout", "classes"),
    [
        ({"labels/a/1.txt": "0 0.5 0.5 1 1"}, "yolo", ["0"]),
        (
            {"train.txt": "".join(f"images/a/{n}.jpg {n % 2}\n" for n in range(4))},
            "filelist",
            ["0", "1"],
        ),
    ],
)
def test_labels_beside_a_folder_of_images_are_not_passed_over(tmp_path, labels, layout, classes):
    found = inspected(write(photos(tmp_path, *(f"images/a/{n}.jpg" for n in range(4))), labels))
    assert (found["format"], found["classes"]) == (layout, classes)


def test_where_two_layouts_fit_both_are_named(tmp_path):
    write(photos(tmp_path, "cat/1.jpg", "dog/2.jpg"), {"cat/1.xml": voc_xml(("cat", *BOX))})
    [doubt] = doubts(inspected(tmp_path))
    assert "cat/1.xml" in doubt
    assert "data.format=voc" in doubt
    assert inspected(tmp_path, "data.format=folders")["classes"] == ["cat", "dog"]


def test_an_artifact_of_weights_and_biases_is_downloaded_and_read(shape_photos, monkeypatch):
    """The service isn't reached: the client is replaced by a mock with its real signatures."""
    import wandb

    api, artifact = (
        mock.create_autospec(wandb.Api),
        mock.create_autospec(wandb.Artifact, instance=True),
    )
    artifact.digest, artifact.download.return_value = "abc", str(shape_photos)
    api.return_value.artifact.return_value = artifact
    monkeypatch.setattr(wandb, "Api", api)
    assert inspected("wandb://team/project/shapes:v1") == inspected(shape_photos)
    api.return_value.artifact.assert_called_with("team/project/shapes:v1")
    api.return_value.artifact.side_effect = wandb.errors.CommError("not found")
    with pytest.raises(CroplineError, match="team/project/x:v1 can't be fetched: not found"):
        inspected("wandb://team/project/x:v1")


@pytest.mark.parametrize(
    "change",
    [
        lambda root: photos(root, "Data/CLS-LOC/train/a/new.jpg"),
        lambda root: (root / "Data/CLS-LOC/train/b/2.jpg").unlink(),
        lambda root: (root / "Data/CLS-LOC/train/b/2.jpg").rename(
            root / "Data/CLS-LOC/train/b/3.jpg"
        ),
        lambda root: (root / "Data/CLS-LOC/train/b/2.jpg").rename(
            root / "Data/CLS-LOC/train/a/2.jpg"
        ),
        lambda root: os.utime(root / "Data/CLS-LOC/train/b/2.jpg", (1, 1)),
        lambda root: os.utime(root / "Annotations/CLS-LOC/train/a/1.xml", (1, 1)),
        lambda root: (root / "Annotations/CLS-LOC/train/a/1.xml").unlink(),
    ],
    ids=["added", "removed", "renamed", "relabelled", "changed", "xml changed", "xml removed"],
)
def test_the_fingerprint_sees_every_change_of_the_data_and_no_other(tmp_path, change):
    def fingerprint(root):
        return list_source(load_recipe(root).data).fingerprint()

    root = photos(tmp_path / "x", "Data/CLS-LOC/train/a/1.jpg", "Data/CLS-LOC/train/b/2.jpg")
    before = fingerprint(write(root, {"Annotations/CLS-LOC/train/a/1.xml": voc_xml(("a", *BOX))}))
    root = write(root.rename(tmp_path / "moved"), {"notes.md": "x"})
    assert fingerprint(root) == before
    change(root)
    assert fingerprint(root) != before


def test_flowers_gives_its_known_answers(real_data):
    found = inspected(real_data / "flowers")
    assert (len(found["images"]), len(found["classes"]), found["would_stop"]) == (999, 5, False)
    assert sorted(row["path"].split("/")[0] for row in found["quarantined"]) == ["roses", "tulips"]
    [pairs] = [finding["cases"] for finding in found["findings"] if finding["kind"] == "duplicates"]
    assert [[path.split("/")[0] for path in pair] for pair in pairs] == [["sunflowers"] * 2] * 2
    assert all(len({column(found, "split")[path] for path in pair}) == 1 for pair in pairs)


def test_bccd_gives_its_known_answers(real_data):
    found = inspected(real_data / "bccd")
    assert Counter(column(found, "split").values()) == {"train": 205, "val": 87, "test": 72}
    boxes = Counter(box["label"] for row in found["images"] for box in row["boxes"])
    assert boxes == {"RBC": 4153, "WBC": 372, "Platelets": 361}
    assert (list(found["repairs"].values()), found["would_stop"]) == ([2], False)


def test_pets_gives_its_known_answers(real_data):
    found = inspected(real_data / "pets")
    assert (len(found["images"]), len(found["classes"]), found["quarantined"]) == (57, 7, [])
    assert column(found, "label")["images/Abyssinian_34.jpg"] == "Abyssinian"
    assert "american_pit_bull_terrier" in found["classes"]
    assert not found["would_stop"]
    assert not list_source(load_recipe(real_data / "pets").data).cuts_boxes


def test_the_recipe_names_exactly_the_formats_that_have_a_reader():
    assert sorted(FORMATS) == sorted([*LAYOUTS, *listing.FORMATS])
