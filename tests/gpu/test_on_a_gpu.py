"""`make test-gpu` runs these on real GPUs, and `make test` on logical CPU devices."""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

from components.core.models import gpu_diagnosis
from tests.command import FORKS
from tests.data_sets import FROZEN, TINY
from tests.gpu import scenarios

pytestmark = pytest.mark.slow

IS_REAL = bool(os.environ.get("CROPLINE_REAL_GPUS"))
# Plain SGD, with which a difference in rounding stays small.
STEADY = [*TINY, "augment=none", "train={epochs: 3, batch_size: 8, optimizer: sgd}"]
STEADY += ["train.learning_rate=0.05", "tracking.tensorboard=false"]
ONE = "resources.gpus=1"


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1, FORKS) as pool:
        yield lambda function, *given, **named: pool.submit(function, *given, **named).result()


@pytest.fixture(scope="module")
def gpus(process):
    """The names of two devices. A machine with one GPU has it cut in two."""
    started = process(scenarios.start, IS_REAL)
    if not started:
        machine = gpu_diagnosis.survey()
        (pytest.fail if machine.gpus else pytest.skip)(gpu_diagnosis.why_unused(machine))
    return list(map(scenarios.place, started))


@pytest.fixture(scope="module")
def train(process, gpus, shape_examples, tmp_path_factory):
    def run(*settings, folder=None, **options):
        folder = folder or tmp_path_factory.mktemp("training")
        return process(scenarios.train, shape_examples, folder, [*STEADY, *settings], **options)

    return run


@pytest.fixture(scope="module")
def in_float32(train):
    return train(ONE)


def print_speed(what, trained):
    print(f"\n{what} on {trained.device}: {trained.history[-1]['images_per_second']:,.0f} images/s")


def losses(trained):
    return [logs["loss"] for logs in trained.history]


def assert_learns_like(trained, reference, tolerance):
    assert losses(trained)[-1] < 0.8 * losses(trained)[0]
    np.testing.assert_allclose(losses(trained), losses(reference), atol=tolerance)


# First, since TensorFlow keeps the cuDNN algorithms that it has chosen for as long as it runs.
def test_with_op_determinism_a_stopped_training_resumes_to_the_same_bits(train, tmp_path):
    run = partial(
        train,
        *(ONE, "resources.deterministic=true", "model.dropout=0.3", "augment={flip: true}"),
        f"train.callbacks=['{scenarios.__name__}:Stop']",
    )
    unbroken = run()
    print_speed("resources.deterministic", unbroken)
    assert run(folder=tmp_path, stop_at=10) is None
    resumed = run(folder=tmp_path)
    assert (resumed.weights == unbroken.weights).all()
    assert losses(resumed) == losses(unbroken)


def test_one_gpu_holds_the_model_and_the_next_batch_and_trains_as_the_cpu_does(
    train, in_float32, gpus
):
    on_the_cpu = train("resources.gpus=0")
    print_speed("float32", on_the_cpu)
    print_speed("float32", in_float32)
    assert (on_the_cpu.variables_on, on_the_cpu.batches_on) == (["CPU:0"], ["CPU:0"])
    assert (in_float32.variables_on, in_float32.batches_on) == (gpus[:1], gpus[:1])
    assert_learns_like(in_float32, on_the_cpu, 0.03)


@pytest.mark.parametrize("xla", [False, True])
def test_mixed_precision_trains_as_float32_does_also_under_xla(train, in_float32, xla):
    trained = train(ONE, "train.precision=mixed_float16", f"train.xla={xla}")
    print_speed("mixed_float16" + " with XLA" * xla, trained)
    assert_learns_like(trained, in_float32, 0.1)


def test_two_devices_train_as_one_does(train, gpus):
    plain = f"model={{backbone: '{os.path.dirname(__file__)}/../pipelines/faults.py:plain'}}"
    settings = plain, "train.precision=mixed_float16", "train.clip_norm=0.5"
    one, two = (train(*settings, "train.learning_rate=0.3", *more) for more in ([ONE], []))
    print_speed("mixed_float16, clipped,", two)
    assert (two.variables_on, two.batches_on) == (gpus, gpus)
    assert_learns_like(two, one, 0.02)
    np.testing.assert_allclose(two.weights, one.weights, atol=0.02)


def test_the_embedder_gives_the_cpus_embeddings_on_two_devices(
    process, gpus, shape_examples, tmp_path
):
    def embed(name, *settings):
        started, settings = time.perf_counter(), [*FROZEN, *settings]
        vectors, places = process(scenarios.embed, shape_examples, tmp_path / name, settings)
        rate = len(vectors) / (time.perf_counter() - started)
        print(
            f"\nThe Embedder on {', '.join(places) or 'CPU'}, with its start: {rate:,.0f} images/s"
        )
        return vectors, places

    on_the_cpu, on_two = embed("cpu", "resources.gpus=0"), embed("two")
    assert (on_the_cpu[1], on_two[1]) == ([], gpus)  # On a CPU it runs in LiteRT.
    assert on_the_cpu[0].std() > 0
    np.testing.assert_allclose(on_two[0], on_the_cpu[0], rtol=1e-3, atol=1e-5)
