import csv
import os
import shutil
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from components.core.errors import CroplineError, InputError
from components.core.models import internals
from components.core.recipe import load_recipe
from components.core.recipe.training import Loss, Resources
from components.trainer.fit import Output, Running, Train, fit
from components.trainer.loop import devices, failures, fitting, optimizers
from components.trainer.loop.interruption import TrainingInterruptedError
from components.trainer.loop.steps import Progress, Steps

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(50, 4)).astype("float32")
Y = (X[:, 0] > 0).astype("int32") + (X[:, 1] > 0.5)
HERE = __file__


def network(dropout=0.0):
    inputs = keras.Input([4])
    hidden = keras.layers.Dropout(dropout)(keras.layers.Dense(8, "tanh")(inputs))
    return keras.Model(inputs, keras.layers.Dense(3)(hidden))


def batches(size=8, targets=Y):
    return tf.data.Dataset.from_tensor_slices((X, targets)).batch(size)


def fitted(folder, build=network, data=None, val=True, running=None, outputs=None, **train):
    train = Train(**{"epochs": 3, "learning_rate": 0.05, "schedule": "constant", **train})
    running = Running.model_validate({"tracking": {"tensorboard": False}, **(running or {})})
    data = batches() if data is None else data
    return fit(
        build,
        data,
        data if val is True else val,
        checkpoints=str(folder),
        train=train,
        running=running,
        outputs=outputs,
    )


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def column(result, name):
    return [logs[name] for logs in result.history]


class Signal(keras.callbacks.Callback):
    """Sends the signal that the environment names, at every 10th step."""

    steps = 0

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        if self.steps % 10 == 0 and "SEND" in os.environ:
            os.kill(os.getpid(), int(os.environ["SEND"]))


class Enough(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.model.stop_training = int(self.model.optimizer.iterations) == 10


class Poison(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            self.model.optimizer.learning_rate = 1e38


def halving():
    return keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)


def largest_logit(targets, logits, scale=1.0):
    return scale * tf.reduce_max(logits, axis=-1)


@pytest.fixture(scope="module")
def first_training(tmp_path_factory):
    return (folder := tmp_path_factory.mktemp("plain")), fitted(folder)


@pytest.fixture
def plain(first_training):
    """The result of `fitted` with no settings."""
    return first_training[1]


@pytest.fixture
def checkpoints(first_training, tmp_path):
    """A copy of that training's folder."""
    return shutil.copytree(first_training[0], tmp_path / "checkpoints")


def test_the_loop_trains_as_keras_fit_does(tmp_path):
    even = batches().take(6)
    ours = fitted(tmp_path, data=even, val=None, monitor="loss")
    keras.utils.set_random_seed(42)
    theirs = network()
    theirs.compile(
        keras.optimizers.Adam(0.05),
        keras.losses.SparseCategoricalCrossentropy(True),
        metrics=["accuracy"],
    )
    history = theirs.fit(even, epochs=3, verbose=0).history
    np.testing.assert_allclose(flat(ours.model), flat(theirs), atol=1e-5)
    assert column(ours, "loss") == pytest.approx(history["loss"], abs=1e-5)
    assert column(ours, "accuracy") == pytest.approx(history["accuracy"])


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"steps_per_execution": 3}, 8),
        ({"eager": True}, 8),
        ({"xla": True}, 8),
        ({"accumulate": 2}, 4),
    ],
)
def test_how_steps_are_executed_does_not_change_the_weights(plain, tmp_path, settings, size):
    np.testing.assert_allclose(
        flat(fitted(tmp_path, data=batches(size), **settings).model), flat(plain.model), atol=1e-4
    )


@pytest.fixture(scope="module")
def contradicted(tmp_path_factory):
    """Val's labels contradict training's, so the first epoch is the best."""
    folder, running = tmp_path_factory.mktemp("contradicted"), {"checkpoints": {"keep": 2}}
    return folder, fitted(folder, val=batches(7, 2 - Y), epochs=6, running=running)


def test_validation_counts_each_example_once_and_the_best_epoch_is_kept(contradicted):
    result = contradicted[1]
    logits = result.model(X).numpy()
    right = logits.argmax(axis=1) == 2 - Y
    assert result.best_epoch == 1
    assert result.history[0]["val_accuracy"] == pytest.approx(right.mean())
    assert result.history[0]["val_balanced_accuracy"] == pytest.approx(
        np.mean([right[n == Y].mean() for n in range(3)])
    )
    assert result.history[0]["val_loss"] == pytest.approx(
        float(keras.losses.SparseCategoricalCrossentropy(True)(2 - Y, logits)), 1e-5
    )


def test_a_signal_checkpoints_and_the_next_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    settings = {
        "build": lambda: network(0.3),
        "schedule": "cosine",
        "ema": 0.9,
        "data": lambda: batches().shuffle(7, seed=1),
        "val": batches(),
        "callbacks": [f"{HERE}:Signal"],
    }
    unbroken = fitted(tmp_path / "unbroken", **settings)
    stops = {signal.SIGTERM: "epoch 2, after step 3", signal.SIGINT: "epoch 3, after step 6"}
    for number, place in stops.items():
        monkeypatch.setenv("SEND", str(int(number)))
        with pytest.raises(TrainingInterruptedError, match=f"Stopped in {place}") as raised:
            fitted(tmp_path, **settings)
        assert raised.value.exit_status == 128 + number
    monkeypatch.delenv("SEND")
    resumed = fitted(tmp_path, metrics=["top5_accuracy"], **settings)
    assert (flat(resumed.model) == flat(unbroken.model)).all()
    assert column(resumed, "loss") == column(unbroken, "loss")


PLATEAU = {"name": "ReduceLROnPlateau", "args": {"patience": 2, "min_delta": 9, "monitor": "loss"}}


@pytest.mark.parametrize("callback", [PLATEAU, f"{HERE}:halving"])
def test_callbacks_resume_with_their_state(tmp_path, monkeypatch, caplog, callback):
    settings = {"epochs": 4, "callbacks": [f"{HERE}:Signal", callback]}
    unbroken = fitted(tmp_path / "unbroken", **settings)
    with monkeypatch.context() as patch, pytest.raises(TrainingInterruptedError):  # noqa: PT012
        patch.setenv("SEND", str(int(signal.SIGTERM)))
        fitted(tmp_path, **settings)
    resumed = fitted(tmp_path, **settings)
    assert column(unbroken, "learning_rate")[-1] < 0.04
    assert column(resumed, "learning_rate") == column(unbroken, "learning_rate")
    assert (flat(resumed.model) == flat(unbroken.model)).all()
    assert "resumes without" not in caplog.text


def test_a_callback_whose_state_cannot_be_kept_is_named(tmp_path, caplog):
    stopping = {"name": "EarlyStopping", "args": {"patience": 9, "restore_best_weights": True}}
    fitted(tmp_path, epochs=1, callbacks=[stopping])
    assert "resumes without" not in caplog.text
    fitted(tmp_path, epochs=2, callbacks=[stopping])
    assert "The callback EarlyStopping resumes without its best_weights" in caplog.text


def test_more_epochs_go_on_and_fewer_start_again(plain, checkpoints, tmp_path):
    five = fitted(checkpoints, epochs=5)
    assert five.history[:3] == plain.history
    assert (flat(five.model) == flat(fitted(tmp_path / "once", epochs=5).model)).all()
    assert column(fitted(checkpoints, epochs=2), "loss") == column(plain, "loss")[:2]
    with (checkpoints / "5-epochs/log.csv").open() as log:
        assert [row["epoch"] for row in csv.DictReader(log)] == list("12345")


def test_an_early_stopped_training_stays_stopped(tmp_path):
    settings = {"val": batches(8, 2 - Y), "early_stopping": {"patience": 2, "from_epoch": 2}}
    stopped = fitted(tmp_path, epochs=20, **settings)
    assert (len(stopped.history), stopped.best_epoch) == (4, 1)
    for epochs in (20, 30):
        again = fitted(tmp_path, epochs=epochs, **settings)
        assert again.history == stopped.history
        assert (flat(again.model) == flat(stopped.model)).all()


def test_a_baseline_that_is_never_beaten_stops_training(tmp_path):
    rule = {"patience": 3, "from_epoch": 1, "baseline": 0.0}
    assert len(fitted(tmp_path, epochs=20, early_stopping=rule).history) == 3


def test_the_initial_the_best_and_the_newest_checkpoints_are_kept(contradicted):
    kept = sorted(contradicted[0].glob("*/*.npz"))
    assert [int(path.name.split("-")[1]) for path in kept] == [0, 1, 5, 6]


def test_a_damaged_checkpoint_falls_back_with_a_warning_and_never_silently(
    plain, checkpoints, caplog
):
    paths = sorted(checkpoints.glob("*/*.npz"))
    data = bytearray(paths[-1].read_bytes())
    data[data.index(plain.model.get_weights()[0].tobytes())] ^= 1
    paths[-1].write_bytes(data)
    paths[-2].write_bytes(data[:500])
    assert (flat(fitted(checkpoints).model) == flat(plain.model)).all()
    assert caplog.text.count("is damaged") == 2
    for path in paths:
        path.write_bytes(b"")
    with pytest.raises(CroplineError, match=r"Every checkpoint .* is damaged"):
        fitted(checkpoints)
    assert (flat(fitted(checkpoints, running={"fresh": True}).model) == flat(plain.model)).all()


def test_a_loss_that_turns_nan_says_what_to_change_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(InputError, match=r"NaN or infinite in epoch 3. Lower train.learning_rate"):
        fitted(
            tmp_path,
            callbacks=[f"{HERE}:Poison"],
            running={"checkpoints": {"minutes": 0, "keep": 2}},
        )
    with np.load(max(tmp_path.glob("*/*.npz"))) as newest:
        assert all(np.isfinite(newest[name]).all() for name in newest)


def test_running_out_of_memory_says_what_to_change(tmp_path):
    def allocate():
        """In NumPy, since TensorFlow's own allocator tries again for ten seconds."""
        return np.empty(1 << 48, "float32")[-1]

    def greedy():
        inputs = keras.Input([4])
        waste = keras.layers.Lambda(
            lambda x: x + tf.reshape(tf.numpy_function(allocate, [], tf.float32), []), (4,)
        )
        return keras.Model(inputs, keras.layers.Dense(3)(waste(inputs)))

    with pytest.raises(CroplineError, match=r"out of memory. Lower train.batch_size"):
        fitted(tmp_path, greedy)
    assert len(list(tmp_path.glob("*/*.npz"))) == 1


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        (
            {"schedule": "cosine", "warmup_epochs": 2},
            [0.5, 1, (1 + np.cos(np.pi * 6 / 14)) / 2, (1 + np.cos(np.pi * 13 / 14)) / 2],
        ),
        ({"schedule": "plateau", "plateau": {"patience": 1, "delta": 9}}, [1, 1, 0.5, 0.25]),
        ({"callbacks": [f"{HERE}:halving"]}, [0.5, 0.25, 0.125, 0.0625]),
    ],
)
def test_the_rate_follows_the_schedule(tmp_path, caplog, settings, rates):
    assert column(fitted(tmp_path, epochs=4, **settings), "learning_rate") == pytest.approx(
        0.05 * np.array(rates), 1e-5
    )
    assert "schedule overrides it" not in caplog.text


def test_a_callback_whose_rate_the_schedule_overrides_is_warned_of(tmp_path, caplog):
    fitted(tmp_path, schedule="cosine", callbacks=[f"{HERE}:halving"])
    assert "schedule overrides it" in caplog.text


def test_keras_own_callbacks_save_models_and_one_can_end_training_within_an_epoch(tmp_path):
    saving = {"name": "ModelCheckpoint", "args": {"filepath": f"{tmp_path}/{{epoch}}.keras"}}
    result = fitted(tmp_path, callbacks=[saving, f"{HERE}:Enough"], monitor="loss")
    assert (len(result.history), int(result.model.optimizer.iterations)) == (2, 10)
    assert (flat(keras.saving.load_model(tmp_path / "2.keras")) == flat(result.model)).all()


def test_clipping_decay_and_averaging_do_what_they_say(tmp_path):
    def after(name, **settings):
        one_step = {"optimizer": "sgd", "learning_rate": 0.5, "epochs": 1, "steps_per_epoch": 1}
        return fitted(tmp_path / name, **one_step | settings).model

    keras.utils.set_random_seed(42)
    start, plain = network(), after("plain")
    assert np.linalg.norm(flat(after("clip", clip_norm=0.01)) - flat(start)) == pytest.approx(
        0.005, 1e-3
    )
    for before, bare, decayed in zip(
        start.weights, plain.weights, after("decay", weight_decay=0.1).weights, strict=True
    ):
        np.testing.assert_allclose(bare - decayed, 0.05 * before * (before.ndim > 1), atol=1e-6)
    second = flat(after("two", steps_per_epoch=2))
    np.testing.assert_allclose(
        flat(after("ema", steps_per_epoch=2, ema=0.75)),
        0.75 * flat(plain) + 0.25 * second,
        atol=1e-6,
    )


def test_no_bias_is_decayed_whatever_its_axes():
    x = keras.Input([3, 4])
    attended = keras.layers.MultiHeadAttention(2, 2)(x, x)
    normalized = keras.layers.LayerNormalization([1, 2])(attended)
    variables = keras.Model(x, keras.layers.GRU(2)(normalized)).trainable_variables
    for variable in variables:
        variable.assign(tf.ones(variable.shape))
    train = load_recipe("/photos", ["train.weight_decay=0.5"]).train
    optimizers.build(train, variables, ".").apply([tf.zeros(v.shape) for v in variables])
    for variable in variables:
        is_spared = "kernel" not in variable.name
        assert (variable.numpy() == 1).all() == is_spared, variable.path


def test_steps_are_sent_without_waiting_for_the_loss_of_each(tmp_path, monkeypatch):
    events, real = [], Steps.__init__

    class Loss(float):
        def __float__(self):
            events.append("read")
            return self.real

    def watched(steps, *arguments):
        real(steps, *arguments)
        train = steps.train

        def send(*given):
            events.append("step")
            loss, waited = train(*given)
            return Progress(Loss(loss), waited)

        steps.train = send

    monkeypatch.setattr(Steps, "__init__", watched)
    monkeypatch.setattr(fitting, "_SECONDS_BETWEEN_READS", np.inf)
    fitted(tmp_path, epochs=1)
    assert events == ["step", "read"] * 2 + ["step"] * 5 + ["read"] * 5


def test_a_nan_that_is_read_late_still_reaches_no_checkpoint(tmp_path):
    poisoned = tf.data.Dataset.from_tensor_slices((np.where(X[40, 0] == X, np.nan, X), Y)).batch(8)
    with pytest.raises(InputError, match="NaN or infinite in epoch 1"):
        # With loss scaling the update is skipped, so that only the loss shows it.
        fitted(tmp_path, data=poisoned, precision="mixed_float16")
    assert [path.name for path in tmp_path.glob("*/*.npz")] == ["epoch-000000-step-000000000.npz"]


class Determinism(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.was_deterministic = internals.is_op_determinism_enabled()


def test_op_determinism_lasts_as_long_as_the_training(tmp_path):
    running = {"resources": {"deterministic": True}}
    result = fitted(tmp_path, epochs=1, running=running, callbacks=[f"{HERE}:Determinism"])
    assert (result.model.was_deterministic, internals.is_op_determinism_enabled()) == (True, False)


def test_a_model_that_xla_cannot_compile_names_the_key(tmp_path):
    def through_text():
        inputs = keras.Input([4])
        reread = keras.layers.Lambda(lambda x: tf.strings.to_number(tf.as_string(x)), (4,))
        return keras.Model(inputs, keras.layers.Dense(3)(reread(inputs)))

    with pytest.raises(InputError, match=r"XLA can't compile .*AsString.*\nTurn off train.xla"):
        fitted(tmp_path, through_text, xla=True)


def test_an_operation_with_no_deterministic_form_names_the_key():
    # Only a GPU's kernels refuse, and this is how.
    refusal = "Deterministic GPU implementation of unsorted segment reduction op not available."
    message = r"segment reduction op not available.\nTurn off resources.deterministic"
    with pytest.raises(InputError, match=message), failures.explained(Train()):
        raise tf.errors.UnimplementedError(None, None, f"Graph execution error:\n\n{refusal}")


def test_a_class_of_weight_zero_is_never_predicted(tmp_path):
    result = fitted(tmp_path, epochs=8, outputs={"": Output(class_weights=[1, 0, 1])})
    assert set(result.model(X).numpy().argmax(axis=1)) == {0, 2}


def test_several_outputs_each_have_a_loss_a_weight_and_metrics(tmp_path):
    def heads():
        inputs = keras.Input([4])
        widths = {"tags": 2, "size": 1, "idle": 1}
        return keras.Model(
            inputs, {name: keras.layers.Dense(width)(inputs) for name, width in widths.items()}
        )

    targets = {"tags": X[:, :2] > 0, "size": 2 * X[:, 2], "idle": 2 * X[:, 3]}
    outputs = {
        "tags": Output(Loss(name="binary_cross_entropy")),
        "size": Output(Loss(name="mse"), 2),
        "idle": Output(Loss(name="mae"), 0),
    }
    result = fitted(
        tmp_path, heads, batches(8, targets), outputs=outputs, epochs=15, monitor="size_mae"
    )
    last = result.history[-1]
    assert last["val_tags_auc"] > 0.98
    assert last["val_tags_binary_accuracy"] > 0.9
    assert last["val_size_mae"] < 0.2
    assert len(set(column(result, "val_idle_mae"))) == 1
    assert last["val_loss"] == pytest.approx(
        last["val_tags_loss"] + 2 * last["val_size_loss"], 1e-5
    )


def test_the_users_loss_and_metric_take_arguments_and_can_be_monitored(tmp_path):
    own = {"name": f"{HERE}:largest_logit", "args": {"scale": 2.0}}
    settings = {"loss": own, "metrics": [own["name"]], "monitor": "largest_logit"}
    with pytest.raises(InputError, match=r"Set train.direction"):
        fitted(tmp_path, **settings)
    result = fitted(tmp_path, direction="max", **settings)
    assert column(result, "val_loss") == pytest.approx(
        2 * np.array(column(result, "val_largest_logit")), 1e-5
    )
    assert result.best_epoch == 1


def test_an_endless_dataset_needs_a_number_of_steps_and_validation_can_be_cut(tmp_path):
    with pytest.raises(InputError, match=r"endless. Give train.steps_per_epoch"):
        fitted(tmp_path, data=batches().repeat(), val=None)
    result = fitted(
        tmp_path,
        data=batches().repeat(),
        val=batches(),
        epochs=1,
        steps_per_epoch=9,
        validation_steps=2,
    )
    assert (
        result.history[0]["val_accuracy"]
        == (result.model(X[:16]).numpy().argmax(axis=1) == Y[:16]).mean()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adamm"}, "Did you mean adam"),
        (
            {"optimizer": {"name": "sgd", "args": {"momentun": 1}}},
            "train.optimizer sgd failed.*momentun",
        ),
        ({"loss": "crossentropy"}, "Did you mean cross_entropy"),
        ({"loss": {"args": {"smooth": 1}}}, "The loss cross_entropy failed.*smooth"),
        ({"monitor": "acuracy"}, "Did you mean accuracy"),
        ({"callbacks": ["CsvLogger"]}, "Did you mean CSVLogger"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        fitted(tmp_path, **settings)


def test_a_trainer_that_was_promised_more_gpus_than_it_finds_stops():
    with pytest.raises(CroplineError, match="asks for 99 GPUs, but TensorFlow finds"):
        devices.find_devices(Resources(gpus=99))


def test_tensorboard_gets_scalars_histograms_and_a_trace(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = fitted(tmp_path, running={"tracking": {"histograms": True, "profile": True}})
    events = EventAccumulator(str(tmp_path / "3-epochs/tensorboard")).Reload()
    logged = [(e.step, float(tf.make_ndarray(e.tensor_proto))) for e in events.Tensors("val_loss")]
    assert logged == list(enumerate(column(result, "val_loss"), 1))
    assert any(tag.endswith("/kernel") for tag in events.Tags()["tensors"])
    assert list(tmp_path.rglob("*.xplane.pb"))
    assert {"images_per_second", "step_seconds", "input_wait", "peak_memory_mb"} <= result.history[
        0
    ].keys()


def test_the_real_wandb_client_gets_the_settings_the_device_and_each_epoch(tmp_path):
    fitted(
        tmp_path,
        running={
            "tracking": {"wandb": {"project": "shapes", "entity": "team", "group": "nightly"}}
        },
    )
    [log] = {path.resolve() for path in Path(tmp_path).rglob("*.wandb")}
    data = log.read_bytes()
    assert all(
        word in data
        for word in (b"shapes", b"team", b"nightly", b"learning_rate", b"device", b'"CPU"')
    )
    assert data.count(b"val_balanced_accuracy") >= 3
