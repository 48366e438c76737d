"""Folders as a line's cameras write them give the parts' own classes, or a question."""

from collections import Counter
from itertools import product

import pytest
from PIL import Image, ImageDraw

from tests.data_sets import doubts, encoded, inspected, photos, write


def laid_out(root, form, *names):
    return photos(root, *(form.format(*own, n=n) for own in product(*names) for n in range(3)))


def classes(found):
    return Counter(row["label"] for row in found["images"])


def first_choice(root):
    found = inspected(root)
    assert found["would_stop"]
    [finding] = [finding for finding in found["findings"] if finding["kind"] == "layout"]
    found = inspected(root, *finding["choices"][0]["settings"])
    assert not doubts(found)
    return classes(found)


@pytest.mark.parametrize(
    ("form", "folders", "verdicts"),
    [
        ("{}/{n}_{}.jpg", ["bracket", "housing"], ["OK", "NG"]),
        ("export/{}/{}_{n}.jpg", ["CAM1", "CAM2"], ["IO", "NIO"]),
        ("press/{}-{n}-{}.jpg", ["7", "8"], ["Pass", "Fail"]),
        ("{0}/{0}/{1}/{n}.jpg", ["large", "small"], ["ok_front", "def_front"]),
    ],
)
def test_the_verdict_is_offered_first(tmp_path, form, folders, verdicts):
    assert first_choice(laid_out(tmp_path, form, folders, verdicts)) == dict.fromkeys(verdicts, 6)


def test_sorted_folders_outrank_the_cameras_verdict(tmp_path):
    found = inspected(laid_out(tmp_path, "{}/{n}_{}.jpg", ["good", "dent"], ["OK", "NG"]))
    assert not doubts(found)
    assert classes(found) == {"good": 6, "dent": 6}


@pytest.mark.parametrize(
    "folders",
    [
        ["01.03.2024", "02.03.2024"],
        ["2024年3月1日", "2024年3月2日"],
        ["240301_101500", "240302_091500"],
        ["2024/03/01", "2024/03/02"],
        ["2024/03/31", "2024/04/01"],
        ["Kamera 1", "Kamera 2"],
        ["Shift_A", "Shift_B"],
        ["Frühschicht", "Nachtschicht"],
        ["SN1001", "SN1002"],
    ],
)
def test_days_shifts_and_cameras_are_asked_about(tmp_path, folders):
    [doubt] = doubts(inspected(laid_out(tmp_path, "{}/{n}.jpg", folders)))
    assert "places to keep files" in doubt


@pytest.mark.parametrize(
    "folders", [["shift", "dent"], ["100234", "100235"], ["ab01", "ab02"], ["2024/01", "2024/02"]]
)
def test_classes_that_resemble_those_are_read(tmp_path, folders):
    found = inspected(laid_out(tmp_path, "{}/{n}.jpg", folders))
    assert not doubts(found)
    assert len(classes(found)) == 2


@pytest.mark.parametrize(("word", "is_asked"), [("item", True), ("grade", False)])
def test_numbered_parts_that_masks_label_are_asked_about(tmp_path, word, is_asked):
    laid_out(tmp_path, word + "{}/{n}.jpg", "12")
    ImageDraw.Draw(mask := Image.new("L", (64, 48))).ellipse((9, 9, 30, 30), 255)
    names = (f"{word}{part}/{n}_label.png" for part in "12" for n in range(3))
    write(tmp_path, dict.fromkeys(names, encoded(mask, "PNG")))
    assert bool(doubts(inspected(tmp_path))) == is_asked


@pytest.mark.parametrize(
    ("form", "names"),
    [("OK/{}/{n}.jpg", ["20240301", "20240302"]), ("OK/{}_{n}.jpg", ["top", "side"])],
)
def test_a_lone_folder_of_good_parts_is_the_class(tmp_path, form, names):
    found = inspected(laid_out(tmp_path, form, names))
    assert not doubts(found)
    assert classes(found) == {"OK": 6}


def test_views_of_good_parts_are_first_offered_as_one_class(tmp_path):
    assert first_choice(laid_out(tmp_path, "good/{}/{n}.jpg", ["top", "side"])) == {"good": 6}


@pytest.mark.parametrize("stray", ["Unsortiert", "未分类", "Neuer Ordner", "NG - 副本"])
def test_stray_folders_are_known_in_other_languages(tmp_path, stray):
    assert first_choice(laid_out(tmp_path, "{}/{n}.jpg", ["OK", "NG", stray])) == {"OK": 3, "NG": 3}


@pytest.mark.parametrize("splits", [["训练集", "测试集"], ["学習", "テスト"]])
def test_splits_are_known_in_other_languages(tmp_path, splits):
    found = inspected(laid_out(tmp_path, "{}/{}/{n}.jpg", splits, ["良品", "不良品"]))
    assert classes(found) == {"良品": 6, "不良品": 6}
    tested = {row["path"].split("/")[0] for row in found["images"] if row["split"] == "test"}
    assert tested == {splits[1]}
