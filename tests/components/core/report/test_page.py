"""Reports of real runs, in headless Chromium."""

from pathlib import Path

import numpy as np
import pytest

import cropline
from components.core.artifacts.card import ModelCard
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.report import page
from components.core.stage import sealing
from components.core.stage.workers import Workers
from components.evaluator import gate
from components.example_gen.source import open_source
from components.validator.audit import audit
from tests import command
from tests.browser import chromium
from tests.data_sets import FROZEN, QUICK, encoded, photos, plain_head, shapes, texture, write
from tests.record_sets import houses, write_records

pytestmark = pytest.mark.slow

CLASS = "<img src=x onerror=alert(1)>"
FILE = '"><script>document.title=1<script>{{7*7}}.jpg'


@pytest.fixture(scope="module")
def show():
    """Gives the page's text, having checked what must hold for every page."""
    with chromium() as browser:

        def shown(path):
            browser.get(Path(path).as_uri())
            value = lambda script: browser.execute_script(f"return {script}")  # noqa: E731
            for width in (1280, 360):
                screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
                browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
                assert value("document.documentElement.scrollWidth") <= width
            assert value(
                "[...document.images].every(i => i.naturalWidth && i.src.startsWith('data:'))"
            )
            assert (
                value("performance.getEntriesByType('resource').length + document.scripts.length")
                == 0
            )
            assert browser.get_log("browser") == []  # A blocked request would be in it.
            return value("document.body.innerText")

        yield shown


def test_a_report_has_every_part_and_names_stay_text(show, tmp_path):
    data = shapes(tmp_path / "data", per_class=20)
    (data / "green").rename(data / CLASS)
    write(data, {f"red/{FILE}": b"", "red/copy.jpg": (data / "red/1.jpg").read_bytes()})
    for n in range(10):
        write(
            data,
            {
                f"blue/wrong{n}.jpg": encoded(
                    texture(n).convert("L").convert("RGB").point(lambda v: v // 9)
                )
            },
        )
        write(data, {f"red/wrong{n}.jpg": encoded(texture(n + 50).point(lambda v: v // 9))})
    cropline.run(cropline.load_recipe(data, FROZEN), tmp_path / "w")
    settings = [*QUICK, "augment=mixup_1", "gate.min.accuracy=1.1"]
    text = show(cropline.run(cropline.load_recipe(data, settings), tmp_path / "w").report)
    parts = ["Not published", "The gate refused", "is below gate.min.accuracy", "new to it"]
    parts += ["The weakest class", "Worst mistakes", "/wrong", "version 1 (in service)", "By class"]
    parts += ["Confusion matrix", "Most confused", "Calibration", "What the model sees", "% red"]
    parts += [f"red/{FILE}: is empty", "red/copy.jpg"]
    parts += ["Time by stage", "tensorflow", "backbone: small_cnn"]
    position = 0
    for part in parts:
        assert part in text[position:]
        position = text.index(part, position)
    assert CLASS in text


def test_the_first_lines_follow_a_push_an_acceptance_and_a_rollback(show, tmp_path):
    recipe = cropline.load_recipe(shapes(tmp_path / "data"), FROZEN)
    other = [*FROZEN, "model.regularization=50", "gate.min.accuracy=1.1"]
    other, workspace = cropline.load_recipe(tmp_path / "data", other), tmp_path / "workspace"

    def status(result):
        return " ".join(show(result.report).partition("Next:")[0].split())

    first = cropline.run(recipe, workspace, until="evaluator")
    assert status(first).startswith("Not published It passed the gate, but")
    assert cropline.run(recipe, workspace).report == first.report
    assert status(first) == "In service as version 1 It passed the gate."
    second = cropline.run(other, workspace)
    assert status(second) == "Not published The gate refused this model."
    cropline.run(other, workspace, accept=CLASS)
    assert status(second).startswith("In service as version 2 The gate refused it, and a person")
    assert CLASS in status(second)
    assert status(first) == "No longer in service It was version 1, until version 2 replaced it."
    command.cropline("rollback", cwd=tmp_path)
    assert status(first).startswith("In service as version 3")
    assert status(second).startswith("No longer in service It was version 2, and was rolled back.")
    assert all(sealing.is_intact(str(Path(own.report).parent)) for own in (first, second))


def test_a_run_that_the_validator_stopped_has_a_report(show, tmp_path):
    write(photos(tmp_path / "data", f"{CLASS}/1.jpg", "b/1.jpg"), {f"b/{FILE}": b""})
    with pytest.raises(cropline.InputError) as raised:
        cropline.run(cropline.load_recipe(tmp_path / "data"), tmp_path / "w")
    text = show(str(raised.value).rpartition("Report: ")[2])
    assert text.startswith("Stopped by the data audit")
    assert f"b/{FILE}: is empty" in text


def test_numbers_and_tags_have_their_own_results(show, tmp_path):
    rows = (row | {"tags": [row["town"], row["kind"]]} for row in houses(300))
    write_records(tmp_path / "d/a.tfrecord", rows)
    settings = ["outputs={price: regression, tags: multi_label}", "train.epochs=2"]
    text = show(cropline.run(cropline.load_recipe(tmp_path / "d", settings), tmp_path / "w").report)
    assert all(
        part in text for part in ("Results: price", "Predicted against actual", "AUC", "Ürümqi")
    )


def test_a_thousand_classes_stay_under_5_mb(show, tmp_path):
    """Real records and a real audit, with random predictions."""
    classes = [f"n{n:08d} with a name as long as a synset's" for n in range(1000)]
    data = photos(tmp_path / "data", *(f"{s}/{c}/1.jpg" for s in ("train", "val") for c in classes))
    recipe = cropline.load_recipe(data)
    manifest = open_source(recipe.data).ingest(f"{tmp_path}/source", str(tmp_path), Workers())
    head, truths = plain_head(classes), classes * 20
    scores = np.random.default_rng(0).dirichlet(np.full(1000, 0.01), len(truths))
    table = TASKS["classification"].table(head, truths, scores)
    table = table.assign(example=range(len(table)), path=[f"val/{c}/1.jpg" for c in truths])
    table = table.assign(
        xmin=0, ymin=0, xmax=1, ymax=1, digest=table.path, group=table.path, trained_on=False
    )
    scored = Scored(ModelCard(heads=[head]), {head.name: table})
    evaluation = gate.judge(scored, "val", recipe.gate)
    run = page.Run(
        f"{tmp_path}/source", manifest, audit(manifest, recipe.audit), evaluation, scored
    )
    path = write(tmp_path, {"r.html": page.render(run)}) / "r.html"
    assert path.stat().st_size < 2_000_000
    assert "A row for each of 1,000 classes" in show(path)
