import pytest

from components.core.artifacts.transformed import Transformed
from components.core.recipe import load_recipe
from components.core.registry.good_classes import good_classes
from tests.data_sets import inspected, photos, prepare, voc_xml, write


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("fine", [], None),
        ("no_defects", [], None),
        ("images", ["decision.good=images"], None),
        ("images", [], "named as a folder of all the photos"),
        ("dataset", [], "named as a folder of all the photos"),
        ("cracked", [], "named as a defect"),
        ("fine", ["decision.good=[]"], "decision.good must name it"),
    ],
)
def test_inspect_says_what_the_trainer_will_make_of_one_class(tmp_path, name, settings, reason):
    root = photos(tmp_path / "set", *(f"{name}/{n}.jpg" for n in range(8)))
    inspection = inspected(root, *settings)
    assert inspection["good_class"] == (None if reason else name)
    assert [str(reason) in line for line in inspection["reasons_to_stop"]] == [True] * bool(reason)
    data = Transformed.load(prepare(root, tmp_path, "image.size=32"))
    passing = good_classes(load_recipe(root, settings).training, data, str(tmp_path))
    assert (passing and passing.good[0]) == inspection["good_class"]


@pytest.mark.parametrize(
    ("setting", "need"),
    [("model.small=true", "model.small must be off"), ("model.freeze=false", "a frozen backbone")],
)
def test_one_class_stops_a_model_that_cannot_remember_good_parts(tmp_path, setting, need):
    photos(tmp_path, *(f"fine/{n}.jpg" for n in range(8)))
    [reason] = inspected(tmp_path, setting)["reasons_to_stop"]
    assert need in reason


def test_boxes_of_one_class_are_not_taken_for_good_parts(tmp_path):
    photos(tmp_path, *(f"{n}.jpg" for n in range(8)))
    write(tmp_path, {f"{n}.xml": voc_xml(("pit", 8, 6, 40, 30)) for n in range(8)})
    [reason] = inspected(tmp_path)["reasons_to_stop"]
    assert "only one class, pit. It is of boxes" in reason
