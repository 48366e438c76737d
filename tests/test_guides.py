"""Runs the commands of the tutorial, and of each guide that needs no cluster, on drawn photos.

The tutorial and the guide to parts train the default model. The others take a tiny backbone.
"""

import re
import shutil

import pandas as pd
import pytest
from PIL import Image, ImageEnhance

from tests.command import cropline, sets
from tests.data_sets import FROZEN, encoded, photos, shapes, voc_xml, washer, write
from tests.guide import DOCS, Guide
from tests.record_sets import houses

pytestmark = pytest.mark.slow
long = pytest.mark.long


def waste(folder, per_class, first=0):
    shapes(folder, per_class, first)
    for colour, name in {"red": "glass", "green": "metal", "blue": "paper"}.items():
        (folder / colour).rename(folder / name)
    return folder


def unsorted(folder, per_class, brightness=1):
    drawn = sorted(shapes(folder.with_name("drawn"), per_class, first=100).glob("*/*"))
    pictures = (ImageEnhance.Brightness(Image.open(path)).enhance(brightness) for path in drawn)
    write(folder, {f"{n}.jpg": encoded(picture) for n, picture in enumerate(pictures)})


def relabelled(question, label):
    return [{"id": question["id"], "decision": "relabel", "label": label}]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides")
    waste(folder / "photos", 40)
    shutil.copy(waste(folder / "last-week", 5, first=50) / "glass/50.jpg", folder / "photo.jpg")
    cropline("run", "photos", *sets(*FROZEN), cwd=folder)
    return folder


@pytest.fixture
def trained(first_run, tmp_path):
    """A folder with `photos`, a workspace that has their model, `last-week` and `photo.jpg`."""
    return shutil.copytree(first_run, tmp_path / "trained")


def test_each_page_with_commands_to_follow_is_followed():
    followed = re.findall(r'Guide\("(\w+)"', (DOCS.parent / "tests/test_guides.py").read_text())
    pages = {page.stem for page in DOCS.glob("*.md") if "\n$ " in page.read_text()}
    assert pages - {"performance"} == set(followed)


def test_the_tutorial_goes_from_a_folder_to_a_served_model(tmp_path):
    def take_the_first_suggestion(queue):
        assert queue[0]["path"] == "blue/mislabelled.jpg"
        return relabelled(queue[0], queue[0]["suggested"])

    shapes(tmp_path / "flowers", per_class=20)
    (tmp_path / "flowers/red/0.jpg").rename(tmp_path / "flowers/blue/mislabelled.jpg")
    shutil.copy(shapes(tmp_path / "new", 1, first=50) / "red/50.jpg", tmp_path / "photo.jpg")
    guide = Guide("tutorial", tmp_path, on_review=take_the_first_suggestion)
    assert [reply["label"] for reply in guide.replies] == ["red"]
    assert guide.shows("Pushed as version 1", "to look at", "Next: cropline run", "as version 2")


@long
def test_good_parts_give_a_served_pass_or_fail(tmp_path):
    def label_the_failed_part(queue):
        [part] = queue
        return relabelled(part, "scratch")

    def send_a_good_part(client):
        [good] = client.post("/predict", content=encoded(washer(101), "PNG")).json()
        assert good["passed"] is True

    write(tmp_path, {f"parts/good/{n}.png": encoded(washer(n), "PNG") for n in range(60)})
    write(tmp_path, {"part.png": encoded(washer(100, "scratch"), "PNG")})
    guide = Guide("parts", tmp_path, on_review=label_the_failed_part, on_serve=send_a_good_part)
    assert [(reply["label"], reply["passed"]) for reply in guide.replies] == [(None, False)]
    assert (tmp_path / "reasons/index.html").exists()
    assert guide.shows("Remembering 8,192", "catch rate is unmeasured", "Pushed as version 2")
    assert "doesn't give the" not in guide.printed


def test_data_is_inspected_and_a_doubt_is_settled(tmp_path):
    photos(tmp_path, *(f"bccd/JPEGImages/{n}.jpg" for n in range(6)))
    cells = voc_xml(("RBC", 2, 2, 30, 30), ("WBC", 32, 10, 60, 40))
    write(tmp_path, {f"bccd/Annotations/{n}.xml": cells for n in range(6)})
    folders = [
        f"paper/{a}/{b}" for a in ("PA_BDP01_TL", "PA_GLA01_TL") for b in ("Defects", "Good")
    ]
    folders += [f"tiles/{name}" for name in ("Crack", "Fray", "Blurred", "Free", "scrap")]
    photos(tmp_path, *(f"{folder}/{n}.jpg" for folder in folders for n in range(6)))
    guide = Guide("data", tmp_path)
    assert guide.shows("read as voc", "may be the true classes", "--set data.class_folders=last")
    assert guide.shows("Wrote recipe.yaml. Next: cropline run recipe.yaml")
    assert "18 images in 2 classes" in guide.printed


@long
def test_photos_are_sorted_by_the_targets(trained):
    photos(trained, "whale.jpg")
    shutil.copytree(trained / "last-week/metal", trained / "mistakes")
    guide = Guide("sorting", trained, FROZEN)
    assert guide.shows('"decision": null', '"abstained": "unknown"')
    assert "for a target of" in guide.printed
    assert (trained / "reasons/index.html").exists()


@long
def test_labels_are_reviewed_and_new_photos_are_added(trained):
    def label_a_new_photo(queue):
        new = [question for question in queue if question["kind"] == "new"]
        return relabelled(new[0], "glass") if new else []

    unsorted(trained / "inbox", 2)
    Guide("review", trained, FROZEN, on_review=label_a_new_photo)
    assert len(list((trained / "workspace/added").iterdir())) == 1


@long
def test_a_tuned_recipe_runs_and_an_experiment_publishes_nothing(tmp_path):
    waste(tmp_path / "photos", 20)
    guide = Guide("training", tmp_path, [*FROZEN, "tune.trials=2"])
    assert guide.shows("The fastest that is within chance of the best")
    assert "not pushed, as asked" in guide.printed


@long
def test_the_gate_applies_the_conditions(trained):
    guide = Guide("gate", trained, FROZEN)
    report = (trained / guide.printed.splitlines()[-1]).read_text()
    assert "meets gate.min.accuracy" in report


def test_a_model_is_served(trained):
    guide = Guide("serving", trained)
    assert [reply["label"] for reply in guide.replies] == ["glass"]
    assert "last-week/metal/50.jpg,,,,,metal," in guide.printed


def test_darker_photos_have_drifted(trained):
    unsorted(trained / "monday", 15, brightness=0.4)
    assert Guide("monitoring", trained).shows("Drifted:  Yes", "The photos are darker")


@long
def test_a_model_is_exported(trained):
    Guide("exporting", trained)
    assert {"model.onnx.input.txt", "model.tflite"} <= {path.name for path in trained.iterdir()}


@long
def test_a_retrained_model_is_rolled_back(trained):
    shutil.copytree(trained / "last-week", trained / "photos", dirs_exist_ok=True)
    guide = Guide("retraining", trained, FROZEN)
    assert guide.shows("The model of version 1 is in service again, as version 3.")


@long
def test_a_table_gives_a_regression(tmp_path):
    table = pd.DataFrame(houses(300))[["id", "area/m2", "town", "price"]]
    table.to_csv(tmp_path / "houses.csv", index=False)
    table.drop(columns="price")[:3].to_csv(tmp_path / "new-houses.csv", index=False)
    assert Guide("records", tmp_path).printed.count("new-houses.csv") == 3


def test_a_script_reads_a_prediction(trained):
    assert '"label": "glass"' in Guide("scripting", trained).printed
