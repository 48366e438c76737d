import re

from components.evaluator.evaluation import Evaluation
from components.recipe import load_recipe
from components.report import page
from components.trainer.input import preview
from components.trainer.input.batches import ImageInput
from components.trainer.summary import TrainingSummary
from components.transform.transformed import Transformed
from pipelines.inspection import inspect
from pipelines.workspace import Workspace
from tests.data_sets import TINY, photos, write


def test_names_stay_text(tmp_path):
    write(photos(tmp_path, "<script>alert(1)/1.jpg", "b/1.jpg"), {'b/"><img src=x>.jpg': b""})
    html = page.render(inspect(load_recipe(tmp_path), Workspace("none")).audit)
    assert "Stopped by the data audit" in html
    assert "&lt;script&gt;alert(1)" in html
    assert "&lt;img src=x&gt;.jpg: is empty" in html
    assert not re.search("<script|<img", html)


def test_the_grid_shows_augmented_images_with_their_mixed_labels(shape_examples):
    settings = load_recipe("x", [*TINY, "augment=cutmix_mixup_1"]).training
    samples = preview.samples(
        ImageInput(shape_examples, Transformed.load(shape_examples), settings)
    )
    history = [{"epoch": 1, "loss": 1.0, "accuracy": 0.5}]
    training = TrainingSummary(
        history=history, monitor="accuracy", best_epoch=1, stopped_early=False, samples=samples
    )
    untested = Evaluation(
        split=None, counts="images", examples=0, metrics={}, per_class={}, checks=[]
    )
    html = page.render(None, untested, training)
    assert html.count("data:image/jpeg;base64,/9j/") == 16
    mixed = next(sample for sample in samples if len(sample.labels) == 2)
    assert sum(mixed.labels.values()) == 1
    assert all(f"{share:.0%} {name}" in html for name, share in mixed.labels.items())
    assert not re.search(r'(src|href)="(?!data:)', html)
