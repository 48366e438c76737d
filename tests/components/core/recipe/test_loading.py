import pytest

from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.core.recipe.augment import NO_AUGMENT

CLEAN = """\
data:
  path: blüten
  format: auto
  split: {train: 0.8, val: 0.2}
crop:
  mode: auto
image:
  size: 224
augment: cutmix_mixup_randaugment_405
model:
  backbone: hf://timm/resnet50.a1_in1k
  freeze: false
train:
  epochs: 10
  batch_size: 64
  learning_rate: 0.001
gate:
  min: {accuracy: 0.8}
  max: {}
kubeflow:
  image: example.com/cropline:1.0
  volume: cropline-work
  gpus: 1
"""


def loaded(folder, content, *overrides):
    path = folder / "recipe.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_recipe(path, overrides)


def test_a_path_is_relative_to_the_recipe_and_an_override_to_the_working_directory(
    tmp_path, monkeypatch
):
    monkeypatch.chdir("/")
    assert loaded(tmp_path, CLEAN).data.path == str(tmp_path / "blüten")
    assert loaded(tmp_path, CLEAN, "data.path=2024-05-01").data.path == "/2024-05-01"
    assert loaded(tmp_path, "data: {path: 'a\\b'}").data.path == str(tmp_path / "a/b")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN + "audit:\n  # max_leaks: 0\n",
    ],
)
def test_a_recipe_as_editors_save_it_is_the_clean_one(tmp_path, content):
    assert loaded(tmp_path, content) == loaded(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("epochs", "epoch"), "train.epoch is not a recipe key. Did you mean epochs?"),
        (CLEAN.replace("model:", "modle:"), "modle is not a recipe key. Did you mean model?"),
        (CLEAN.replace("10", "ten"), "train.epochs should be a valid integer"),
        (CLEAN.replace("0.001", "0,001"), "train.learning_rate should be a valid number"),
        (CLEAN.replace("224", "-1"), "image.size should be greater than or equal to 8, but is -1."),
        (CLEAN.replace("0.2", "0.5"), "data.split must add up to 1"),
        (
            CLEAN.replace("accuracy", "acuracy"),
            "gate.min has no metric acuracy. Did you mean accuracy?",
        ),
        (CLEAN.replace("format: auto", "format: folder"), "Did you mean folders?"),
        (CLEAN.replace("_405", "_x"), "augment can't be 'cutmix_mixup_randaugment_x'"),
        (CLEAN + "train: {}\n", "line 24, is not valid YAML: train stands twice"),
        (CLEAN.replace("  mode", "\tmode"), "Indent with spaces"),
        ("image: {size: 32}", "data.path is missing."),
        ("", "must hold keys and values"),
    ],
)
def test_an_error_names_the_file_and_the_key(tmp_path, content, message):
    with pytest.raises(InputError) as raised:
        loaded(tmp_path, content)
    assert message in str(raised.value)
    assert "recipe.yaml" in str(raised.value)


def test_an_override_changes_a_part_of_a_short_form(tmp_path):
    augment = loaded(tmp_path, CLEAN, "augment.flip=true", "augment.randaugment.layers=3").augment
    assert (augment.flip, augment.cutmix, augment.mixup) == (True, True, 0.2)
    assert (augment.randaugment.layers, augment.randaugment.magnitude) == (3, 5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cutmix", {"cutmix": True}),
        ("mixup", {"mixup": 0.2}),
        ("mixup_0.4_cutmix", {"mixup": 0.4, "cutmix": True}),
        ("autoaugment_mixup_1", {"autoaugment": True, "mixup": 1.0}),
        ("randaugment_15", {"randaugment": {"magnitude": 15}}),
        ("randaugment_410_cutmix", {"randaugment": {"layers": 4, "magnitude": 10}, "cutmix": True}),
    ],
)
def test_a_short_name_is_its_mapping(name, expected):
    augment = load_recipe("x", [f"augment={name}"]).augment
    assert augment.model_dump(exclude_defaults=True) == expected


@pytest.mark.parametrize(
    "name",
    [
        "cutmix_cutmix",
        "cutmixmixup",
        "randaugment",
        "mixup_",
        "mixup_0",
        "flip",
        "autoaugment_randaugment_5",
    ],
)
def test_anything_else_in_a_short_name_is_an_error(name):
    with pytest.raises(InputError, match=r"^augment"):
        load_recipe("x", [f"augment={name}"])


def test_a_frozen_backbone_is_not_augmented_unless_asked():
    assert load_recipe("x", ["model.freeze=true"]).training.augment == NO_AUGMENT
    assert load_recipe("x", ["model.freeze=true"]).training.has_fixed_features
    assert not load_recipe("x", ["model.freeze=true", "augment=mixup"]).training.has_fixed_features
    from_scratch = load_recipe("x", ["model.backbone=small_cnn"]).training
    assert not from_scratch.model.frozen
    assert from_scratch.augment.crops
    assert not from_scratch.augment.mixes


@pytest.mark.parametrize(
    ("setting", "side"),
    [
        ("image.size=224", 256),
        ("image.size=[64, 128]", 147),
        ("crop.stored_size=300", 300),
        ("crop.stored_size=full", None),
    ],
)
def test_the_stored_size_follows_the_image_size(setting, side):
    assert load_recipe("x", [setting]).cutting.short_side == side
