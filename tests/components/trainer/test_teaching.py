import numpy as np
import pytest

from components.core import digests
from components.core.artifacts import unlabelled
from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.trainer.jobs import open_job
from components.trainer.teaching import imitation, views
from tests.data_sets import photos, prepare, texture, write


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


def test_what_was_decided_in_review_holds_for_unlabelled_images(tmp_path):
    labelled = ["train/a/p1_1.jpg", "train/b/p2_1.jpg", "val/a/p3_1.jpg", "val/b/p4_1.jpg"]
    others = [f"train/unlabelled/{name}.jpg" for name in ("p5_1", "p5_2", "p6_1", "p7_1")]
    root = tmp_path / "photos"
    photos(root, *labelled, *others)
    # Like a photo that was labelled in review, this copy has no group.
    (root / "val/a/added.jpg").write_bytes((root / others[0]).read_bytes())
    digest = digests.of_bytes((root / others[2]).read_bytes())
    rows = f"path,label,decision,digest\nworkspace:added/x.jpg,,leave_out,{digest}\n"
    write(tmp_path / "ingested", {"corrections.csv": rows.encode()})
    prepare(root, tmp_path, r"data.group=(p\d)_", "model.small=true")
    assert [image.path for image in unlabelled.read(f"{tmp_path}/source")] == others[3:]


def test_each_image_gets_its_share_of_views_and_the_seed_decides_them():
    pictures = [np.asarray(texture(n)) for n in range(4)]
    first, second = (list(views.augmented(pictures, 3, (24, 40), seed=1)) for _ in range(2))
    assert {view.pixels.shape for view in first} == {(24, 40, 3)}
    assert [view.sources for view in first[3:6]] == [(1, 1), (1, 1), (1, 0)]
    assert all((a.pixels == b.pixels).all() for a, b in zip(first, second, strict=True))
    assert [view.sources[0] for view in views.augmented(pictures, 0.5, (8, 8), 1)] == [1, 3]


def test_augmented_views_teach_what_a_few_plain_ones_cannot():
    random = np.random.default_rng(0)
    inputs, kernel = random.normal(0, 5, (400, 20)).astype("f"), random.normal(size=(20, 2))
    logits, is_plain = inputs @ kernel + 5, np.arange(400) < 8
    wanted = np.vstack([kernel, [5, 5]])
    assert imitation.solve(inputs, logits, is_plain) == pytest.approx(wanted, abs=0.1)
    assert imitation.solve(inputs[:8], logits[:8], is_plain[:8]) != pytest.approx(wanted, abs=0.5)
