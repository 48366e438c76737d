"""Which folders `evaluate` takes for photos without labels."""

import pytest

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.recipe import load_recipe
from cropline.keeping import Keeper
from cropline.unlabelled import evaluate, has_no_labels
from pipelines.workspace import Workspace
from tests.data_sets import encoded, photos, plain_head, texture, write

CARD = ModelCard(heads=[plain_head(["good", "crack"])])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("1.jpg 2.jpg", True),
        ("cam1_01.jpg cam1_02.jpg cam2_01.jpg cam2_02.jpg", True),
        ("2026-03-01/1.jpg 2026-03-02/1.jpg", True),
        ("images/1.jpg images/2.jpg", True),
        ("unlabelled/1.jpg unlabelled/2.jpg", True),
        ("good_1.jpg good_2.jpg crack_1.jpg crack_2.jpg", False),
        ("good/1.jpg good/2.jpg", False),
        ("stain/1.jpg stain/2.jpg", False),
        ("train/good/1.jpg train/crack/1.jpg val/1.jpg", False),
    ],
)
def test_names_are_labels_only_where_they_may_be_classes(tmp_path, names, expected):
    assert has_no_labels(load_recipe(photos(tmp_path, *names.split())), CARD) == expected


def test_the_photos_that_a_server_kept_are_no_sample_for_drift(tmp_path):
    Keeper(f"{tmp_path}/inbox", 1).keep(encoded(texture(0)), "unknown")
    CARD.save(model := f"{tmp_path}/model")
    with pytest.raises(InputError, match="kept by `serve --keep`"):
        evaluate(load_recipe(tmp_path / "inbox"), Workspace(tmp_path), model, "report.html")


def test_a_table_labels_a_flat_folder(tmp_path):
    write(tmp_path, {"1.jpg": None, "2.jpg": None, "labels.csv": "file,label\n1.jpg,a\n2.jpg,b\n"})
    assert not has_no_labels(load_recipe(tmp_path), CARD)
