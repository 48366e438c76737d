import pytest
from PIL import ImageDraw

from components.core import digests
from components.core.artifacts.card import ModelCard
from components.core.artifacts.label_audit import Question
from components.core.errors import InputError
from components.core.images.geometry import Box
from components.core.recipe import load_recipe
from components.example_gen import corrections
from components.example_gen.item import Correction
from components.validator.labels import audit
from cropline import evaluating
from cropline.inspection import inspect
from pipelines.workspace import Workspace
from tests.data_sets import column, doubts, encoded, inspected, photos, texture, voc_xml, write


@pytest.fixture
def data(tmp_path):
    return photos(tmp_path / "data", *(f"{c}/{n}.jpg" for c in ("cat", "dog") for n in range(4)))


def corrected(data, table, *settings):
    path = write(data.parent, {"fixes.csv": table}) / "fixes.csv"
    return inspected(data, f"data.corrections={path}", *settings)


@pytest.mark.parametrize(
    "table",
    [
        "path,label,decision\ncat/1.jpg,chèvre,\ncat/2.jpg,,leave_out\n",
        "Path;Label;Decision\r\n./cat/1.jpg;chèvre;Relabel\r\n\r\ncat\\2.jpg;;Leave out\r\n",
        "path\tlabel\tdecision\ncat/1.jpg\tchèvre\t\ncat/2.jpg\t\tleave_out\n".encode("utf-16"),
    ],
    ids=["plain", "spreadsheet", "unicode-text"],
)
def test_a_table_written_by_hand_relabels_and_leaves_out(data, table):
    result = corrected(data, table)
    assert column(result, "label")["cat/1.jpg"] == "chèvre"
    assert column(result, "reason", "left_out") == {"cat/2.jpg": "is left out by the corrections"}


def test_a_correction_follows_its_image_and_not_the_file_that_takes_its_name(data):
    digest = digests.of_bytes((data / "cat/1.jpg").read_bytes())
    (data / "cat/1.jpg").rename(data / "cat/renamed.jpg")
    write(data, {"cat/1.jpg": encoded(texture(99))})
    labels = column(corrected(data, f"path,label,digest\ncat/1.jpg,dog,{digest}\n"), "label")
    assert (labels["cat/renamed.jpg"], labels["cat/1.jpg"]) == ("dog", "cat")


def test_a_row_that_fits_nothing_or_is_overtaken_by_the_source_is_named(data):
    result = corrected(data, "path,label,was\ncat/9.jpg,dog,\ncat/1.jpg,fox,bird\n")
    assert column(result, "label")["cat/1.jpg"] == "cat"
    assert doubts(result) == [
        "Not applied, since no usable image or box matches: 1 correction. cat/9.jpg",
        "Not applied, since the label has changed again: 1 correction. cat/1.jpg",
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,label,decision\ncat/1.jpg,dog,relable\n", "has the decision 'relable'"),
        ("path,label\ncat/1.jpg,\n", "has no label"),
        ("path,label,box\ncat/1.jpg,dog,1 2 30 40\n", "as fractions from 0 to 1"),
        ("path,label\ncat/1.jpg,dog,small\n", "more cells than the header"),
        ("cat/1.jpg,dog\n", "needs a header row"),
    ],
)
def test_a_row_in_doubt_is_refused_with_its_file(data, table, message):
    with pytest.raises(InputError, match=f"fixes.csv.*{message}"):
        corrected(data, table)


def test_one_box_is_relabelled_and_another_left_out(tmp_path):
    boxes = voc_xml(("a", 0, 0, 32, 24), ("a", 32, 24, 64, 48), ("b", 0, 24, 32, 48))
    data = write(tmp_path / "data", {"JPEGImages/1.jpg": None, "Annotations/1.xml": boxes})
    rows = "JPEGImages/1.jpg,c,0 0 0.5 0.5,\nJPEGImages/1.jpg,,0.5 0.5 1 1,leave_out\n"
    [image] = corrected(data, f"path,label,box,decision\n{rows}", "data.voc_origin=0")["images"]
    assert [(box["label"], box["ymin"]) for box in image["boxes"]] == [("c", 0), ("b", 0.5)]


@pytest.mark.parametrize("size", [(64, 48), (640, 480)], ids=["as-drawn", "enlarged"])
@pytest.mark.parametrize(("then", "now"), [(0, 1), (1, 0)])
def test_a_boxs_correction_outlasts_a_change_of_the_origin(tmp_path, size, then, now):
    boxes = voc_xml(("a", 8, 6, 32, 24), ("a", 16, 12, 32, 24), ("b", 40, 6, 60, 24))
    photo = encoded(texture(1, size))
    data = write(tmp_path / "data", {"JPEGImages/1.jpg": photo, "Annotations/1.xml": boxes})

    def row(origin, number, label):
        [image] = inspected(data, f"data.voc_origin={origin}")["images"]
        box = Box(**image["boxes"][number])
        return f"JPEGImages/1.jpg,{label},{box.text},{box.label}\n"

    # Of two rows about the last box, the later counts.
    rows = row(then, 0, "c") + row(then, 2, "d") + row(now, 2, "e")
    result = corrected(data, f"path,label,box,was\n{rows}", f"data.voc_origin={now}")
    assert [box["label"] for box in result["images"][0]["boxes"]] == ["c", "a", "e"]
    assert doubts(result) == []


def test_the_correction_of_a_box_that_was_drawn_anew_is_reported(tmp_path):
    contents = {"JPEGImages/1.jpg": None, "Annotations/1.xml": voc_xml(("a", 17, 13, 32, 24))}
    data = write(tmp_path / "data", contents)
    result = corrected(data, "path,label,box\nJPEGImages/1.jpg,c,0.125 0.125 0.5 0.5\n")
    assert "no usable image or box matches" in doubts(result)[0]


def test_tags_are_replaced(data):
    write(data, {"t.csv": "path,tags\ncat/0.jpg,a;b\ncat/1.jpg,b\n"})
    result = corrected(data, "path,label\ncat/0.jpg,c;a\n", "outputs.tags=multi_label")
    assert column(result, "targets")["cat/0.jpg"] == {"tags": ["a", "c"]}


def test_rename_reaches_each_tag_of_an_earlier_correction(data):
    write(data, {"t.csv": "path,tags\ncat/0.jpg,a;b\ncat/1.jpg,b\ncat/2.jpg,c\ncat/3.jpg,b\n"})
    rows = "cat/0.jpg,a;d,a;b,\ncat/1.jpg,a;b;c,b,\ncat/2.jpg,c,c,keep\n"
    settings = "outputs.tags=multi_label", "data.rename={a: z, c: null}"
    result = corrected(data, f"path,label,was,decision\n{rows}", *settings)
    tags = [own["tags"] for own in column(result, "targets").values()]
    assert tags == [["d", "z"], ["b", "z"], [], ["b"]]


def test_evaluate_renames_earlier_corrections_as_a_run_does(data, tmp_path):
    digest = digests.of_bytes((data / "cat/1.jpg").read_bytes())
    write(tmp_path, {"work/corrections.csv": f"path,label,was,digest\n,dog,cat,{digest}\n"})
    ModelCard(rename={"cat": "tabby", "dog": "hound"}).save(model := f"{tmp_path}/model")
    given = load_recipe(data), Workspace(tmp_path / "work"), model, f"{tmp_path}/examples"
    manifest, _ = evaluating._ingest(*given)
    assert {"path": "cat/1.jpg", "label": "hound"} in manifest.rows("used", ["path", "label"])


def test_checking_one_outputs_label_leaves_the_doubt_of_another_in_the_queue(data, tmp_path):
    write(data, {"t.csv": "path,kind,tags\ncat/0.jpg,x,a;b\ncat/1.jpg,y,b\n"})
    rows = "cat/0.jpg,x,keep,kind\ncat/1.jpg,y,keep,\n"
    write(tmp_path, {"work/corrections.csv": f"path,label,decision,column\n{rows}"})
    recipe = load_recipe(data, ["outputs.kind=classification", "outputs.tags=multi_label"])
    manifest = inspect(recipe, Workspace(tmp_path / "work")).manifest
    questions = [
        Question(**image, kind="suspect_label", column=name, score=0.9)
        for image in manifest.rows("used", ["path", "digest"])
        for name in ("kind", "tags")
    ]
    queue = audit._once_each(questions, set(manifest.overview.reviewed))
    assert [(question.path, question.column) for question in queue] == [("cat/0.jpg", "tags")]


def test_names_stay_text_in_a_spreadsheet_and_peoples_own_columns_are_kept(tmp_path):
    rows = [Correction("=1+1.jpg", "@cat", "relabel", "'-x", "", "", "", (("why", "+ears"),))]
    corrections.save(path := str(tmp_path / "c.csv"), rows)
    assert "'=1+1.jpg,'@cat,relabel,''-x,,,,'+ears" in (tmp_path / "c.csv").read_text()
    assert corrections.load(path) == rows


def test_near_copies_share_a_split(tmp_path):
    for n in range(60):
        sizes = {f"{n % 2}/{n}-{side}.jpg": (side, side * 3 // 4) for side in (64, 96)}
        write(tmp_path, {name: encoded(texture(n, size)) for name, size in sizes.items()})

    def divided(groups):
        splits = column(inspected(tmp_path, f"data.group_near_copies={groups}"), "split")
        return sum(
            splits[f"{n % 2}/{n}-64.jpg"] != splits[f"{n % 2}/{n}-96.jpg"] for n in range(60)
        )

    assert (divided(False) > 10, divided(True)) == (True, 0)


def test_the_frames_of_a_fixed_camera_are_neither_copies_nor_one_group(tmp_path):
    for n in range(200):
        frame = texture(0, (160, 120))
        x, y = 5 + n % 20 * 7, 5 + n // 20 * 10
        ImageDraw.Draw(frame).rectangle((x, y, x + 4, y + 4), ("red", "blue")[n % 2])
        write(tmp_path, {f"{n % 2}/{n}.jpg": encoded(frame)})
    result = inspected(tmp_path)
    assert 25 <= list(column(result, "split").values()).count("val") <= 55
    assert [finding["kind"] for finding in result["findings"]] == ["same_scene"]
