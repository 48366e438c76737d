import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms
from tensorflow_serving.apis import prediction_log_pb2

from components.core.artifacts.source_record import SourceRecord
from components.core.images.geometry import Box, whole
from components.core.images.picture import Picture
from components.core.inference.held_out import Example
from components.core.inference.tensorflow_model import TensorFlowModel
from components.core.models.decoding import decode
from components.core.models.outputs import Outputs
from components.core.recipe import load_recipe
from components.core.storage import records
from components.trainer import image_job
from components.trainer.input.batches import ImageInput
from components.trainer.jobs import open_job
from tests.data_sets import TINY, distance, encoded, exif, texture, write

pytestmark = pytest.mark.slow

decoded = tf.function(decode, input_signature=[tf.TensorSpec([], tf.string)])


def job_for(examples, folder, *settings):
    plain = "decision={calibrate: false, unknown: null}"  # So that it serves the network's softmax.
    quick = "train.epochs=4", "train.learning_rate=0.02"
    recipe = load_recipe("x", [*TINY, *quick, plain, *settings])
    return open_job(examples, recipe.training, recipe.running(), str(folder))


def exported(job, folder):
    job.publish(job.train(), str(folder / "model"), str(folder / "run"))
    return TensorFlowModel(str(folder / "model"))


def probabilities(model, images, boxes):
    return model.predict(list(map(Example, images, boxes)))["label"].rows


def val_photos(examples):
    shard = next(iter(tf.io.gfile.glob(f"{examples}/../source/Split-val/*")))
    return [SourceRecord.parse(record) for record in records.read(shard)]


@pytest.fixture(scope="module")
def trained(shape_examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    job = job_for(shape_examples, folder, "model.dropout=0.2")
    return job, exported(job, folder), tf.saved_model.load(str(folder / "model"))


@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("orientation", range(10))
def test_the_graph_turns_a_jpeg_as_ingestion_does(orientation, byte_order):
    tags = exif(orientation)
    tags.endian, tags[0x010F] = byte_order, "a maker, whose tag comes first"
    data = encoded(texture(0), exif=tags, icc_profile=bytes(70_000))
    assert distance(decoded(data), Picture(data).decode()[0]) < 0.5


def with_alpha(picture):
    picture = picture.convert("RGBA")
    picture.putalpha(texture(1).convert("L"))
    return picture


def keyed(picture):
    picture = picture.quantize(8)
    picture.info["transparency"] = 0
    return picture


FRAMES = {"save_all": True, "append_images": [texture(2), texture(3)]}
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
FORMS = {
    **{kind: encoded(texture(0), kind, lossless=True) for kind in ("PNG", "GIF", "BMP", "WEBP")},
    **{f"animated {kind}": encoded(texture(0), kind, **FRAMES) for kind in ("PNG", "GIF", "WEBP")},
    **{
        f"{kind} with alpha": encoded(with_alpha(texture(0)), kind)
        for kind in ("PNG", "WEBP", "BMP")
    },
    **{f"turned {kind}": encoded(texture(0), kind, exif=exif(6)) for kind in ("PNG", "WEBP")},
    **{f"{mode} BMP": encoded(texture(0, (33, 21)).convert(mode), "BMP") for mode in "LP1"},
    "lossy WEBP": encoded(texture(0), "WEBP"),
    "animated WEBP with alpha": encoded(with_alpha(texture(0)), "WEBP", **FRAMES),
    "BMP of few colours": encoded(texture(0).quantize(5), "BMP"),
    "CMYK JPEG": encoded(texture(0).convert("CMYK")),
    "CMYK JPEG with a profile": encoded(texture(0).convert("CMYK"), icc_profile=SRGB),
    "transparent GIF": encoded(keyed(texture(0)), "GIF"),
    "transparent PNG": encoded(keyed(texture(0)), "PNG"),
    "TIFF": encoded(texture(0), "TIFF"),
}
REFUSED = {"1 BMP", "CMYK JPEG with a profile", "transparent GIF", "TIFF"}


@pytest.mark.parametrize("form", FORMS)
def test_the_signature_sees_the_pixels_that_ingestion_does_or_refuses(trained, form):
    def view(data):
        explain = trained[2].signatures["explain"]
        return explain(image_bytes=tf.constant([data]), boxes=tf.constant([whole("").corners]))[
            "view"
        ][0]

    if form in REFUSED:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"as a PNG|Unknown image file"):
            view(FORMS[form])
    else:
        assert distance(view(FORMS[form]), view(Picture(FORMS[form]).as_png())) < 0.5


def test_tensorflow_serving_finds_a_warm_up_request_that_the_model_takes(trained):
    path = f"{trained[0].workspace}/model/assets.extra/tf_serving_warmup_requests"
    [record] = tf.data.TFRecordDataset(path).as_numpy_iterator()
    request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
    inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
    assert trained[2].signatures[request.model_spec.signature_name](**inputs)["label"].shape == [1]


def test_the_graph_sees_every_servable_real_file_as_ingestion_does(real_data):
    paths = [
        p
        for p in sorted((real_data / "formats").rglob("*.*g"))
        if "x12_" not in p.name and "dnl" not in p.name
    ]
    pictures = {
        path: picture for path in paths if (picture := Picture(path.read_bytes())).is_servable
    }
    assert len(pictures) > 240
    for path, picture in pictures.items():
        assert distance(decoded(picture.data), picture.decode()[0]) < 1, path


def test_serving_gives_what_evaluation_during_training_gave(trained, shape_examples):
    job, served, _ = trained
    photos = val_photos(shape_examples)
    batches = ImageInput(job.examples, job.data, job.settings).evaluation("val")
    during = np.concatenate([tf.nn.softmax(job.built.model(batch["images"])) for batch in batches])
    found = probabilities(served, [photo.image for photo in photos], [whole("")] * len(photos))
    np.testing.assert_allclose(found, during[: len(photos)], atol=0.05)
    assert [served.card.heads[0].classes[n] for n in found.argmax(axis=1)] == [
        photo.label for photo in photos
    ]


def test_all_signatures_agree(trained, shape_examples):
    _, served, model = trained
    photos = val_photos(shape_examples)[:3]
    images = [photo.image for photo in photos]
    default = model.signatures["serving_default"](image_bytes=tf.constant(images))
    from_examples = model.signatures["examples"](
        examples=tf.constant([photo.serialize() for photo in photos])
    )
    assert default.keys() == {"probabilities", "label", "score"}
    assert [label.decode() for label in default["label"].numpy()] == [
        photo.label for photo in photos
    ]
    assert (default["score"].numpy() == default["probabilities"].numpy().max(axis=1)).all()
    np.testing.assert_allclose(from_examples["probabilities"], default["probabilities"], atol=1e-6)
    np.testing.assert_allclose(
        probabilities(served, images, [whole("")] * 3), default["probabilities"], atol=1e-6
    )
    assert model.signatures["classes"]()["classes"].numpy().tolist() == [b"blue", b"green", b"red"]


def test_a_box_is_classified_as_its_crop_is(trained, shape_examples):
    served = trained[1]
    parts = [
        Image.open(io.BytesIO(photo.image)).resize((60, 50))
        for photo in val_photos(shape_examples)[:2]
    ]
    scene = Image.new("RGB", (120, 100))
    scene.paste(parts[0], (0, 50))
    scene.paste(parts[1], (60, 0))
    scene, alone = encoded(scene, "PNG"), [encoded(part, "PNG") for part in parts]
    found = probabilities(
        served,
        [scene, alone[0], scene],
        [Box("", 0.5, 0, 1, 0.5), whole(""), Box("", 0, 0.5, 0.5, 1)],
    )
    np.testing.assert_allclose(
        found, probabilities(served, alone, [whole("")] * 2)[[1, 0, 0]], atol=1e-6
    )


GROUPED = """
from keras import Sequential, layers
def build(shape, width):
    return Sequential([layers.Conv2D(8, 3), layers.Conv2D(8, 3, groups=4)])
"""


def test_a_model_with_grouped_convolutions_needs_no_xla(shape_examples, tmp_path):
    write(tmp_path, {"grouped.py": GROUPED})
    job = job_for(shape_examples, tmp_path, f"model.backbone={tmp_path}/grouped.py:build")
    job.built.dense["label"].kernel.assign(np.eye(8, 3))
    card = job.card()
    job.export(job.built, card, Outputs(card), f"{tmp_path}/model")
    assert b"_XlaMustCompile" not in (tmp_path / "model/saved_model.pb").read_bytes()
    pixels = np.asarray(texture(0, (32, 32)), np.float32)[np.newaxis]
    served = TensorFlowModel(f"{tmp_path}/model").call("pixels", {"pixels": pixels})
    wanted = tf.nn.softmax(job.built.model(pixels))
    np.testing.assert_allclose(served["probabilities"], wanted, atol=1e-5)


def accuracy(job, scores, photos):
    labels = np.array(job.heads[0].classes)[np.argmax(scores, axis=1)]
    return np.mean(labels == [photo.label for photo in photos])


def test_mixed_precision_trains_and_exports_in_float32(shape_examples, tmp_path):
    job = job_for(shape_examples, tmp_path, "train.precision=mixed_float16")
    served, photos = exported(job, tmp_path), val_photos(shape_examples)
    assert job.built.backbone.layers[0].compute_dtype == "float16"
    assert job.built.model.output.dtype == "float32"
    found = probabilities(served, [photo.image for photo in photos], [whole("")] * len(photos))
    assert accuracy(job, found, photos) > 0.9


@pytest.mark.parametrize(
    ("setting", "dtype"),
    [
        ("train.precision=mixed_bfloat16", "bfloat16"),
        pytest.param("train.xla=true", "float32", marks=pytest.mark.long),
    ],
)
def test_bfloat16_and_xla_train_a_model_that_is_exported_in_float32(
    shape_examples, tmp_path, setting, dtype
):
    job = job_for(shape_examples, tmp_path, "train.precision=float32", setting)
    job.train()
    assert job.built.backbone.layers[0].compute_dtype == dtype
    assert job.built.model.output.dtype == "float32"
    plain, photos = job.in_float32(), val_photos(shape_examples)
    assert plain.backbone.layers[0].compute_dtype == "float32"
    views = [Image.open(io.BytesIO(photo.image)).resize((32, 32)) for photo in photos]
    assert accuracy(job, plain.model(np.array(views, np.float32)), photos) > 0.9


def test_the_head_trains_first_and_then_all_of_the_model(shape_examples, tmp_path):
    def backbone_after(epochs):
        job = job_for(
            shape_examples,
            tmp_path,
            "model.head_epochs=1",
            f"train.epochs={epochs}",
            "train.monitor=loss",
        )
        before = job.built.backbone.get_weights()
        job.train()
        assert np.abs(job.built.head.get_weights()[0]).max() > 0
        return [
            (a != b).any() for a, b in zip(before, job.built.backbone.get_weights(), strict=True)
        ]

    assert not any(backbone_after(1))
    assert all(backbone_after(4))


def test_a_frozen_backbone_sees_each_image_once_however_many_epochs(shape_examples, tmp_path):
    (tmp_path / "counting.py").write_text(
        "import keras\n"
        "class Counting(keras.layers.Layer):\n"
        "    def build(self, shape): self.seen = self.add_weight((), 'zeros', trainable=False)\n"
        "    def call(self, x):\n"
        "        self.seen.assign_add(keras.ops.cast(keras.ops.shape(x)[0], 'float32'))\n"
        "        return x\n"
        "def build(shape, width): return Counting()\n"
    )
    job = job_for(
        shape_examples,
        tmp_path,
        f"model.backbone={tmp_path}/counting.py:build",
        "model.freeze=true",
        "train.epochs=9",
    )
    history = job.train().state.history
    assert job.built.backbone.seen.numpy() == job.data.examples["train"]
    assert (len(history), history[-1]["val_accuracy"]) == (9, 1)


def test_a_frozen_training_resumes_whatever_memory_is_free_then(
    shape_examples, tmp_path, monkeypatch
):
    first = job_for(shape_examples, tmp_path, "model.freeze=true").train().state
    monkeypatch.setattr(image_job, "free_memory", lambda: 0)
    assert job_for(shape_examples, tmp_path, "model.freeze=true").train().state == first


def test_settings_that_do_not_shape_the_model_keep_its_checkpoints(shape_examples, tmp_path):
    def folder(*settings):
        return job_for(shape_examples, tmp_path, *settings).checkpoints

    assert folder() == folder(
        "train.epochs=9",
        "resources.input_threads=1",
        "tracking.histograms=true",
        "checkpoints.keep=5",
        "train.eager=true",
        "train.metrics=[top5_accuracy]",
    )
    assert (
        len(
            {folder(), folder("seed=1"), folder("train.learning_rate=0.1"), folder("augment=mixup")}
        )
        == 4
    )
