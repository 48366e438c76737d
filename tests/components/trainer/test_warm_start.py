import shutil

import pytest

from components.core.recipe import load_recipe
from components.core.registry import serving
from components.core.stage.workers import Workers
from components.example_gen.executor import ingest
from components.trainer import warm_start
from components.trainer.jobs import open_job
from components.transform.executor import transform
from tests.data_sets import QUICK, photos, prepare
from tests.record_sets import houses, write_records

pytestmark = pytest.mark.slow


def job_for(examples, folder, *settings):
    recipe = load_recipe("x", [*QUICK, "train.epochs=1", "retrain.warm_start=true", *settings])
    return open_job(examples, recipe.training, recipe.running(), str(folder))


@pytest.fixture(scope="module")
def in_service(shape_examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    job = job_for(shape_examples, folder)
    job.publish(job.train(), f"{folder}/model", f"{folder}/run")
    serving.publish(f"{folder}/model", f"{folder}/serving")
    return folder, job.built


def test_each_class_keeps_its_weights_by_name_as_classes_come_and_go(
    in_service, shape_photos, tmp_path
):
    folder, old = in_service
    data = shutil.copytree(shape_photos, tmp_path / "data", ignore=shutil.ignore_patterns("green"))
    photos(data, *(f"{name}/{n}.jpg" for name in ("amber", "azure") for n in range(6)))
    job = job_for(prepare(data, tmp_path, "image.size=32"), folder)
    new = job.built
    warm_start.take_weights(new.model, new.dense, job.heads, job.parent.folder)
    assert job.heads[0].classes == ["amber", "azure", "blue", "red"]
    for now, then in zip(
        new.dense["label"].get_weights(), old.dense["label"].get_weights(), strict=True
    ):
        assert (now[..., [2, 3]] == then[..., [0, 2]]).all()
    for now, then in zip(new.backbone.get_weights(), old.backbone.get_weights(), strict=True):
        assert (now == then).all()


def test_the_loop_validates_on_nothing_that_an_earlier_model_learnt_from(tmp_path):
    settings = "outputs.kind=classification", "inputs=[area/m2]", "retrain.warm_start=true"
    recipe = load_recipe(tmp_path / "d", [*settings, "train.epochs=1"])

    def job_on(size):
        write_records(tmp_path / "d/houses.tfrecord", houses(size))
        source, cut = f"{tmp_path}/source{size}", f"{tmp_path}/cut{size}"
        if not (tmp_path / f"cut{size}").exists():
            ingest(recipe.data, source, str(tmp_path), Workers())
            transform(source, cut, recipe.cutting, Workers())
        return open_job(cut, recipe.training, recipe.running(), str(tmp_path))

    def parts(job):
        return [set(job.describe(job.loop_data, split).digest) for split in ("train", "val")]

    learnt = set()
    for size in (300, 400):
        train, val = parts(job := job_on(size))
        assert not val & learnt
        assert len(train) / len(val) == pytest.approx(6, abs=0.5)
        learnt |= train
        job.publish(job.train(), f"{tmp_path}/model{size}", f"{tmp_path}/run")
        serving.publish(f"{tmp_path}/model{size}", f"{tmp_path}/serving")
    assert job.parent.number == 1
    # It takes up its checkpoints again, as it does when only the decisions have changed.
    assert parts(job_on(400)) == [train, val]
    assert not parts(job_on(500))[1] & learnt


def test_another_architecture_starts_afresh_and_says_so(in_service, shape_examples, caplog):
    assert job_for(shape_examples, in_service[0], "model.args.width=6").parent is None
    assert "architecture is not that of version 1" in caplog.text
