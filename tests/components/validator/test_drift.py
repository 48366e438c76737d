import shutil

import pytest
from PIL import Image

from components.core.artifacts.card import ModelCard, extra
from components.core.recipe import load_recipe
from components.core.registry import seen, serving
from components.core.registry.serving import Release, Version
from components.core.stage.workers import Workers
from components.example_gen.source import open_source
from components.validator.audit import audit
from cropline.inspection import inspect
from pipelines.workspace import Workspace


def remove(paths):
    for path in paths:
        path.unlink()


def swap(data):
    for old, new in (("red", "x"), ("blue", "red"), ("x", "blue")):
        (data / old).rename(data / new)


def redraw(data, change):
    for path in data.glob("*/*"):
        change(Image.open(path)).save(path)


CHANGES = {
    "vanished": (lambda data: remove(data.glob("*/1?.jpg")), True),
    "vanished_classes": (lambda data: shutil.rmtree(data / "red"), True),
    "relabelled": (swap, True),
    "class_shift": (
        lambda data: remove([*data.glob("red/1?.jpg"), *data.glob("red/[2-5].jpg")]),
        False,
    ),
    "size_shift": (lambda data: redraw(data, lambda p: p.resize((200, 150))), False),
    "brightness_shift": (lambda data: redraw(data, lambda p: p.point(lambda v: v // 2)), False),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_each_change_is_found_and_losses_and_swaps_stop_the_run(shape_photos, tmp_path, kind):
    data, (change, stops) = shutil.copytree(shape_photos, tmp_path / "data"), CHANGES[kind]
    recipe = load_recipe(data)

    def manifest():
        return open_source(recipe.data).ingest(None, str(tmp_path), Workers())

    seen.save_files(extra(str(tmp_path)), manifest())
    version = Version(1, str(tmp_path), ModelCard(), Release())
    assert not any(f.is_change for f in audit(manifest(), recipe.audit, None, version).findings)
    change(data)
    result = audit(manifest(), recipe.audit, None, version)
    assert kind in [finding.kind for finding in result.findings if finding.is_change]
    assert bool(result.reasons_to_stop) == stops
    strict = load_recipe(data, [f"audit.max_{kind}={1 if kind == 'size_shift' else 0}"]).audit
    assert f"past audit.max_{kind}" in str(audit(manifest(), strict, None, version).reasons_to_stop)


def test_inspect_passes_over_a_damaged_version_as_a_run_does(shape_photos, tmp_path):
    data, workspace = shutil.copytree(shape_photos, tmp_path / "data"), Workspace(tmp_path / "work")
    for name in ("first", "second"):
        ModelCard(id=name).save(model := str(tmp_path / name))
        seen.save_files(extra(model), inspect(load_recipe(data), workspace).manifest)
        serving.publish(model, workspace.serving)
    (tmp_path / "work/serving/2/assets.extra" / seen.FILES).write_bytes(b"")
    shutil.rmtree(data / "red")
    assert "Gone since version 1" in str(
        inspect(load_recipe(data), workspace).audit.reasons_to_stop
    )
