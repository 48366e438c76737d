import pytest

from components import files
from components.pusher import serving
from components.recipe.data import Image
from components.trainer.export.card import ModelCard
from tests.data_sets import write


def model(folder, name):
    facts = {
        "classes": [],
        "class_names": {},
        "short_side": 1,
        "cuts_boxes": False,
        "training_examples": {},
    }
    ModelCard(id=name, image=Image(), **facts).save(str(folder / name))
    return str(write(folder / name, {"saved_model.pb": name}))


def test_a_model_becomes_the_highest_version_unless_it_is_in_service(tmp_path):
    folder = str(write(tmp_path / "serving", {"9/saved_model.pb": "someone else's", "notes/x": ""}))
    pushes = [serving.publish(model(tmp_path, name), folder) for name in "aaba"]
    assert pushes == [(10, True), (10, False), (11, True), (12, True)]
    assert files.read(f"{serving.model_in_service(folder)}/saved_model.pb") == b"a"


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
