"""A cell means what its writer meant, or the run stops and says what is in doubt."""

import json

import pytest

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.features.values import Feature
from components.core.recipe.data import BoxReading
from tests.components.example_gen import test_columns
from tests.components.example_gen.test_boxes import predicted_box
from tests.components.example_gen.test_doubts import FLAT, PETS, source_of, stops, table
from tests.components.example_gen.test_likeliest_readings import sizes
from tests.components.example_gen.test_misreadings import workbook
from tests.data_sets import inspected, photos, write

WEIGHT = "outputs.weight=regression"


def labelled(root, content, *settings, name="labels.csv"):
    return source_of(write(root, FLAT | {name: content}), *settings)


def semicolons(header, *rows):
    return table(header, rows).replace(".jpg,", ".jpg;")


def corners(source):
    return [own.corners for item in source.listing.used for own in item.listed_objects]


@pytest.mark.parametrize("mark", ["NA", "#N/A", "n/a", "nan", "NULL", "?", "#REF!"])
def test_a_mark_for_a_missing_value_is_no_class_unless_the_recipe_says_so(tmp_path, mark):
    [doubt] = stops(labelled(tmp_path, table("path,label", [*PETS[:10], mark, mark])))
    without, kept = (source_of(tmp_path, *choice.settings) for choice in doubt.choices)
    assert (sizes(without), without.doubts) == ({"cat": 5, "dog": 5}, [])
    assert (sizes(kept), kept.doubts) == ({"cat": 5, "dog": 5, mark: 2}, [])


@pytest.mark.parametrize("names", [("None", "dent"), ("-", "+"), ("Na", "K")])
def test_classes_that_only_resemble_such_marks_stop_nothing(tmp_path, names):
    source = labelled(tmp_path, table("path,label", names * 6))
    assert (sizes(source), source.doubts) == (dict.fromkeys(names, 6), [])


def test_a_class_of_boxes_that_is_written_as_a_float_too_is_asked_about(tmp_path):
    rows = [f"{name},1,2,30,40" for name in ("1", "1", "1.0", "2")]
    [doubt] = stops(labelled(tmp_path, table("path,label,xmin,ymin,xmax,ymax", rows * 3)))
    assert source_of(tmp_path, *doubt.choices[0].settings).listing.classes == {"1", "2"}


@pytest.mark.parametrize(
    "cells",
    [
        ["('a', 'b')", "('a',)", "()"],
        ["{'b', 'a'}", "{'a'}", "set()"],
        ["{a,b}", "{a}", "{}"],
    ],
    ids=["tuple", "set", "PostgreSQL"],
)
def test_tags_may_be_in_any_brackets(tmp_path, cells):
    content = table("path,tags", [f'"{cell}"' for cell in cells] * 4)
    first = labelled(tmp_path, content, "outputs.tags=multi_label").listing.used[:2]
    every = source_of(tmp_path, "outputs.tags=multi_label").listing.used
    assert [item.targets["tags"] for item in first] == [["a", "b"], ["a"]]
    assert {tag for item in every for tag in item.targets["tags"]} == {"a", "b"}
    assert "may be several tags" in stops(source_of(tmp_path))[0].message


@pytest.mark.parametrize("flags", ["NY", "ft", ("nein", "ja"), ("Non", "Oui")])
def test_a_split_may_be_flagged_in_other_words(tmp_path, flags):
    content = table("path,label,is_test", PETS, [flags[n > 8] for n in range(12)])
    used = labelled(tmp_path, content).listing.used
    assert sorted(item.source_split for item in used) == ["test"] * 3 + ["train"] * 9


def test_a_row_of_totals_is_no_missing_image(tmp_path):
    source = labelled(tmp_path, table("path,weight", range(12)) + "\nTotal,66", WEIGHT)
    assert {item.path for item in source.listing.items} == set(FLAT)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (semicolons("path;weight", "950", "1.250"), [WEIGHT]),
        (semicolons("path;weight;length", "2.100;0,5", "1.250;7"), [WEIGHT]),
        (semicolons("path;class;width;height;xmin;ymin;xmax;ymax", "a;2.000;1.500;1,5;2;9;9"), []),
    ],
    ids=["among hundreds", "beside commas", "a size"],
)
def test_a_point_that_may_mark_thousands_is_not_taken_for_a_decimal_one(
    tmp_path, content, settings
):
    with pytest.raises(InputError, match=r"line \d, has \d\.\d{3} under .* thousands"):
        labelled(tmp_path, content, *settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", table("path,weight,length", [95, 1.125], [0.5, 7])),
        ("labels.xlsx", workbook([["path", "weight"], *zip(FLAT, [95, 1.125], strict=False)])),
        (
            "labels.json",
            json.dumps([{"path": "p0", "weight": 95}, {"path": "p1", "weight": 1.125}]),
        ),
    ],
    ids=["beside points", "workbook", "JSON"],
)
def test_three_decimals_are_read_where_the_table_leaves_no_doubt(tmp_path, name, content):
    used = labelled(tmp_path, content, WEIGHT, f"data.labels={name}", name=name).listing.used
    assert [item.targets["weight"] for item in used] == [[95], [1.125]]


def test_a_model_that_keeps_no_marks_goes_by_those_of_the_column(tmp_path):
    card = ModelCard(kind="records", inputs={"x": Feature(dtype="float32", shape=())})

    def asked(*cells):
        return test_columns.asked(card, test_columns.table(tmp_path, x=cells))

    assert asked("1.250", "7,5") == [1250, 7.5]
    assert asked("1,250", "7.5") == [1250, 7.5]
    assert asked("1.250", "75") == [1.25, 75]
    assert "thousands mark" in asked("1,250", "75")[0]


def test_a_table_with_no_header_keeps_the_rows_that_equal_its_first(tmp_path):
    write(tmp_path, {"bare.csv": "1.5,2\n2.5,3\n1.5,2\n"})
    assert sum(inspected(tmp_path, "outputs.column_2=regression")["examples"].values()) == 3


def test_a_workbook_of_records_may_have_a_sheet_of_notes(tmp_path):
    notes, rows = [["by", "Ann"], ["on", "Monday"]], [["x", "label"], [1.5, "a"], [2, "b"]]
    write(tmp_path, {"book.xlsx": workbook(notes, rows), "two.xlsx": workbook(rows, rows)})
    stored, card = test_columns.read(tmp_path / "book.xlsx")
    assert stored == test_columns.asked(card, tmp_path / "book.xlsx") == [1.5, 2]
    with pytest.raises(InputError, match="holds 2 tables"):
        inspected(tmp_path / "two.xlsx", test_columns.LABEL)


@pytest.mark.parametrize("header", ["x1,y1,x2,y2,x3,y3,x4,y4", "x0,y0,x1,y1,x2,y2,x3,y3"])
def test_four_points_give_the_box_around_them(tmp_path, header):
    content = table(f"path,{header},kind", ["10,5,40,8,38,30,8,27"] * 12, PETS)
    source = labelled(tmp_path, content, "crop.mode=boxes")
    assert (set(corners(source)), source.listing.classes) == ({(8, 5, 40, 30)}, {"cat", "dog"})


def test_x_and_y_are_asked_about_where_only_centres_fit_the_image(tmp_path):
    content = table("path,label,x,y,w,h", PETS, ["0.75,0.5,0.5,0.25"] * 12)
    [doubt] = stops(labelled(tmp_path, content, "crop.mode=boxes"))
    centred, cornered = (source_of(tmp_path, "crop.mode=boxes", *c.settings) for c in doubt.choices)
    assert (set(corners(centred)), centred.doubts) == ({(0.5, 0.375, 1, 0.625)}, [])
    assert (set(corners(cornered)), cornered.doubts) == ({(0.75, 0.5, 1.25, 0.75)}, [])


def test_x_and_y_are_centres_in_new_tables_if_they_were_in_the_models_own(tmp_path):
    write(photos(tmp_path, "a.jpg"), {"t.csv": "path,label,x,y,w,h\na.jpg,cat,24,18,32,24\n"})
    centred = ModelCard(cuts_boxes=True, box_reading=BoxReading(form="cxcywh"))
    assert predicted_box(tmp_path, centred) == (8, 6, 40, 30)
    assert predicted_box(tmp_path, ModelCard(cuts_boxes=True)) == (24, 18, 56, 42)


def via(name, label):
    shape = {"name": "rect", "x": 8, "y": 6, "width": 32, "height": 24}
    region = {"shape_attributes": shape, "region_attributes": {"kind": label}}
    return {"filename": name, "regions": [] if label is None else [region]}


def studio(name, label):
    box = {"x": 10, "y": 10, "width": 50, "height": 50, "rectanglelabels": [label] * bool(label)}
    results = [] if label is None else [{"value": box}]
    return {"data": {"image": name}, "annotations": [{"result": results}]}


@pytest.mark.parametrize("entry", [via, studio])
def test_an_image_whose_box_lacks_its_class_is_no_background(tmp_path, entry):
    labels = {"a.jpg": "dent", "b.jpg": "", "c.jpg": None}
    write(photos(tmp_path, *labels), {"all.json": json.dumps([entry(*e) for e in labels.items()])})
    rows = inspected(tmp_path, "data.background=good")["images"]
    assert [row["path"] for row in rows if row["label"] == "good"] == ["c.jpg"]


def test_a_broken_export_of_uploaded_images_does_not_leave_the_labels_to_the_folders(tmp_path):
    tasks = [studio(f"/data/upload/1/0a1b2c3d-p{n}.jpg", "dent") for n in range(12)]
    write(tmp_path, {f"{('north', 'south')[n % 2]}/p{n}.jpg": b"x" for n in range(12)})
    [doubt] = stops(source_of(write(tmp_path, {"export.json": json.dumps(tasks)[:-9]})))
    assert "export.json is not valid JSON" in doubt.message
