import pytest

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.fast_engine import FastEngine
from components.core.errors import InputError
from components.core.registry import serving
from components.core.storage import files
from tests.data_sets import write


def model(folder, name):
    ModelCard(id=name).save(str(folder / name))
    return str(write(folder / name, {"saved_model.pb": name}))


def test_a_model_becomes_the_highest_version_unless_it_is_in_service(tmp_path):
    folder = str(write(tmp_path / "serving", {"9/saved_model.pb": "someone else's", "notes/x": ""}))
    pushes = [serving.publish(model(tmp_path, name), folder) for name in "aaba"]
    assert pushes == [(10, True), (10, False), (11, True), (12, True)]
    assert files.read(f"{serving.model_in_service(folder)}/saved_model.pb") == b"a"


def test_the_model_in_service_is_published_again_in_another_engine_and_stays_held(tmp_path, caplog):
    folder, fast = str(tmp_path / "serving"), model(tmp_path, "a")
    FastEngine(precision="int8", digest="", groups=[], patches=0, grids=[]).save(extra(fast))
    assert [serving.publish(fast, folder) for _ in range(2)] == [(1, True), (1, False)]
    assert "a small install can't serve it" not in caplog.text
    serving.publish(model(tmp_path, "b"), folder)
    serving.roll_back(folder)
    refused = serving.Release(engine="tensorflow")
    assert [serving.publish(fast, folder, refused) for _ in range(2)] == [(4, True), (4, False)]
    assert (FastEngine.of_model(f"{folder}/4"), serving.held(folder).number) == (None, 4)
    assert "Version 4 runs only in TensorFlow, so a small install can't serve it" in caplog.text


def test_a_push_that_fails_half_way_leaves_the_old_model_in_service(tmp_path, monkeypatch):
    folder = str(tmp_path / "serving")
    serving.publish(model(tmp_path, "a"), folder)
    write(tmp_path / "b", {"extra": "x"})
    with monkeypatch.context() as patch:
        patch.setattr(serving.sealing, "seal", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            serving.publish(model(tmp_path, "b"), folder)
    assert serving.id_of(serving.model_in_service(folder)) == "a"
    assert serving.publish(model(tmp_path, "c"), folder) == (2, True)
    assert "extra" not in files.names(f"{folder}/2")


def test_a_rollback_is_the_highest_version_and_holds_until_it_is_released(tmp_path):
    folder = str(tmp_path / "serving")
    for name in "abc":
        serving.publish(model(tmp_path, name), folder)
    assert serving.roll_back(folder).number == 4
    assert files.read(f"{serving.model_in_service(folder)}/saved_model.pb") == b"b"
    assert "holds version 4" in serving.obstacle("d", folder)
    assert serving.roll_back(folder).card.id == "a"
    with pytest.raises(InputError, match="no whole earlier version"):
        serving.roll_back(folder)
    assert (serving.release_hold(folder).number, serving.obstacle("d", folder)) == (5, None)
    serving.publish(model(tmp_path, "d"), folder)
    assert [version.card.id for version in serving.not_withdrawn(folder)] == ["d", "a", "a"]
    assert serving.obstacle("c", folder) == "this model was rolled back"
    assert serving.roll_back(folder, 3).release.withdrawn == ["b", "d"]


def test_a_damaged_model_in_service_is_no_baseline(tmp_path):
    folder = str(tmp_path / "serving")
    for name in "ab":
        serving.publish(model(tmp_path, name), folder)
    write(folder, {"2/saved_model.pb": "x"})
    assert serving.baseline(folder).number == 1


@pytest.mark.parametrize("name", ["cropline.json", "release.json"])
def test_a_version_whose_notes_are_damaged_is_the_one_that_is_rolled_back(tmp_path, name):
    folder = str(tmp_path / "serving")
    for letter in "abc":
        serving.publish(model(tmp_path, letter), folder)
    write(folder, {f"3/assets.extra/{name}": "{"})
    assert serving.roll_back(folder).card.id == "b"


def test_a_new_rollback_holds_although_one_of_its_number_was_released(tmp_path):
    folder = str(tmp_path / "serving")
    for name in "ab":
        serving.publish(model(tmp_path, name), folder)
    serving.roll_back(folder)
    serving.remove(serving.release_hold(folder).folder)
    assert serving.roll_back(folder) == serving.held(folder)
