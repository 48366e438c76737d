import numpy as np
import pytest

from components.core.artifacts import unlabelled
from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.trainer.jobs import open_job
from components.trainer.teaching import imitation, views
from tests.data_sets import encoded, photos, prepare, texture


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("model.freeze=false", "model.freeze: false"),
        ("model.train_blocks=2", "model.train_blocks"),
        ("model.embeddings=none", "model.embeddings: none"),
        ("model.backbone=small_cnn", "model.freeze: true"),
        ("augment=mixup", "Remove augment"),
        ("decision.good=ok", "decision.good"),
    ],
)
def test_what_a_small_model_cannot_do_is_refused_by_its_keys(tmp_path, setting, named):
    with pytest.raises(InputError, match=rf"model\.small.*{named}"):
        load_recipe(tmp_path, ["model.small=true", setting])


def test_the_keras_loop_does_not_train_the_teacher_in_its_place(tmp_path, shape_examples):
    recipe = load_recipe(tmp_path, ["model.small=true"])
    with pytest.raises(InputError, match=r"model\.small is for images, and only `cropline run`"):
        open_job(shape_examples, recipe.training, recipe.running(), str(tmp_path))


def test_the_teacher_shares_the_default_models_embeddings(tmp_path):
    assert load_recipe(tmp_path, ["model.small=true"]).embedding == load_recipe(tmp_path).embedding


@pytest.mark.parametrize(
    ("small", "kept"), [("true", ["train/unlabelled/p9_1.jpg"]), ("false", [])]
)
def test_no_unlabelled_image_of_a_held_out_split_or_group_is_kept(tmp_path, small, kept):
    labelled = ["train/a/p1_1.jpg", "train/b/p2_1.jpg", "val/a/p3_1.jpg", "val/b/p4_1.jpg"]
    others = [f"train/unlabelled/{name}.jpg" for name in ("p9_1", "p3_2", "p8_ignored")]
    photos(tmp_path / "photos", *labelled, *others, "test/p7_1.jpg")
    settings = r"data.group=(p\d)_", "data.ignore=['**/*ignored.jpg']", f"model.small={small}"
    prepare(tmp_path / "photos", tmp_path, *settings)
    assert [image.path for image in unlabelled.read(f"{tmp_path}/source")] == kept


def test_each_image_gets_each_kind_of_view_and_the_seed_decides_them():
    jpegs = [encoded(texture(n)) for n in range(4)]
    first, second = (list(views.augmented(jpegs, 12, (24, 40), seed=1)) for _ in range(2))
    assert {view.pixels.shape for view in first} == {(24, 40, 3)}
    assert np.bincount([view.sources[0] for view in first]).tolist() == [3] * 4
    assert any(len(set(view.sources)) == 2 for view in first)
    assert all((a.pixels == b.pixels).all() for a, b in zip(first, second, strict=True))


def solved(misleading):
    """Returns the error on new inputs, and the solution, for 40 plain and 400 augmented views."""
    random = np.random.default_rng(0)
    inputs, kernel = 10 * random.normal(size=(540, 20)).astype("f"), random.normal(size=(20, 2))
    logits = (inputs @ kernel + 5).astype("f")
    logits[:40] += random.normal(0, 10, (40, 2))
    logits[40:440] *= -1 if misleading else 1
    rows = np.arange(440)
    folds = [imitation.Fold(rows[n:40:4], rows % 4 != n, logits[:440]) for n in range(3)]
    solution = imitation.solve(inputs[:440], logits[:440], 40, folds)
    misses = inputs[440:] @ solution.kernel + solution.bias - logits[440:]
    return misses.std() / logits.std(), solution


def test_augmented_views_count_as_far_as_they_help_on_unseen_examples():
    (helped, solution), (misled, _) = solved(misleading=False), solved(misleading=True)
    assert helped < 0.1  # The plain ones alone would leave 0.2.
    assert misled < 1.1  # With their full weight, it would be nearly 2.
    has_logits = ~np.isnan(solution.out_of_fold).any(axis=1)
    assert np.flatnonzero(has_logits).tolist() == [n for n in range(40) if n % 4 != 3]
