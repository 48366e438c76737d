"""Normalisation, a backbone, global average pooling, and a dense layer for each output."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import keras

from components.core.artifacts.statistics import ChannelStatistics
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, nearest
from components.core.models import (
    applications,
    blocks,
    hub,
    normalization,
    presets,
    small_cnn,
    transformers,
    users,
)
from components.core.models.backbone import Backbone, Request
from components.core.models.heads import OutputLayers, label_spans
from components.core.recipe.schema import Training
from components.core.recipe.training import Model
from components.core.storage import files
from components.core.user_code import as_input_error


class Source(Protocol):
    def offers(self, request: Request) -> bool: ...
    def build(self, request: Request) -> Backbone: ...


SOURCES: tuple[Source, ...] = (small_cnn, users, applications, presets)


class Classifier(NamedTuple):
    """`model` is `head` after `features`, and shares their weights."""

    model: keras.Model
    features: keras.Model
    head: keras.Model
    backbone: keras.Layer
    dense: dict[str, keras.Layer]  # Each output's last.
    positions: keras.KerasTensor | None  # The features before pooling, unless the backbone pools.


@contextmanager
def seeded_policy(seed: int, precision: str) -> Iterator[None]:
    """Sets Keras's global seed and precision, which new layers take theirs from."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def build(settings: Training, data: Transformed, code_folder: str = ".") -> Classifier:
    with seeded_policy(settings.seed, settings.train.precision):
        return _build(settings, data, code_folder)


def _build(settings: Training, data: Transformed, code_folder: str) -> Classifier:
    chosen = settings.model
    features, network, positions = feature_extractor(settings, data.statistics, code_folder)
    # From zero: a random head would first send noise into a pretrained backbone.
    is_tuned = transformers.is_pretrained_transformer(chosen, network)
    start = "zeros" if chosen.frozen or chosen.head_epochs or is_tuned else "glorot_uniform"
    top = OutputLayers(
        data.heads(settings), label_spans(settings, data, True), chosen.dropout, start
    )
    pooled = keras.Input(features.output.shape[1:], name="features")
    model = keras.Model(features.input, top(features.output), name="classifier")
    head = keras.Model(pooled, top(pooled), name="head")
    return Classifier(model, features, head, network, top.dense, positions)


def feature_extractor(
    settings: Training, statistics: ChannelStatistics, code_folder: str
) -> tuple[keras.Model, keras.Layer, keras.KerasTensor | None]:
    """Returns the model from pixels to embeddings, its backbone, and its unpooled features."""
    chosen = settings.model
    network, scaling, size, pool = backbone(settings, code_folder)
    if scaling is None or chosen.normalize != "auto":
        name = "mean_std" if chosen.normalize == "auto" else chosen.normalize
        scaling = normalization.named(name, statistics)

    x = images = keras.Input((*settings.image.size, 3), name="images")
    if size and size != settings.image.size:
        x = keras.layers.Resizing(*size, dtype="float32", name="fit_to_patches")(x)
    x = keras.ops.flip(x, axis=-1) if scaling.bgr else x
    x = keras.layers.Rescaling(scaling.scale, scaling.offset, dtype="float32", name="normalize")(x)
    pixels, x = x, _features(network, x, chosen.backbone)
    positions = x if len(x.shape) > 2 and None not in x.shape[1:] else None
    if chosen.mirror:  # Pooling is linear, so this gives the mean of the two embeddings.
        mirrored = _features(network, keras.ops.flip(pixels, axis=2), chosen.backbone)
        x = keras.layers.Average(name="both_views")([x, mirrored])
    if len(x.shape) > 2:
        averages = {3: keras.layers.GlobalAveragePooling1D, 4: keras.layers.GlobalAveragePooling2D}
        x = (pool or averages[len(x.shape)](name="pool"))(x)
    if chosen.weights not in ("pretrained", "random"):
        path = files.join(code_folder, chosen.weights)
        if not files.info(path):
            raise InputError(
                f"model.weights is pretrained, random or a file, but {path} doesn't exist."
            )
        with as_input_error(f"model.weights {path}"), files.on_disk(path) as local:
            network.load_weights(local)
    if chosen.frozen:
        network.trainable = False
    else:
        _freeze_in_part(network, chosen)
    return keras.Model(images, x, name="features"), network, positions


def _features(network: keras.Layer, pixels: keras.KerasTensor, name: str) -> keras.KerasTensor:
    with as_input_error(f"model.backbone {name}"):
        # Some keras-hub backbones take their one input in a dict.
        named = network.input if isinstance(network, keras.Function) else None
        x = network(dict.fromkeys(named, pixels) if isinstance(named, dict) else pixels)
    if not isinstance(x, keras.KerasTensor) or len(x.shape) not in (2, 3, 4):
        raise InputError(f"model.backbone: {name} must give one tensor of features, but gives {x}.")
    return x


def _freeze_in_part(network: keras.Layer, chosen: Model) -> None:
    if chosen.train_blocks:
        blocks.train_only_last(network, chosen.train_blocks)
    elif chosen.is_pretrained and chosen.frozen_share:
        number = len(blocks.of(network))
        blocks.train_only_last(network, number - int(number * chosen.frozen_share))


def backbone(settings: Training, code_folder: str) -> Backbone:
    chosen, shape = settings.model, (*settings.image.size, 3)
    pretrained = chosen.weights == "pretrained"
    request = Request(
        chosen.backbone,
        shape,
        pretrained,
        chosen.args,
        code_folder,
        hub.revision_of(chosen),
    )
    for source in SOURCES:
        if source.offers(request):
            return source.build(request)
    raise InputError(
        f"model.backbone can't be {request.name}. It is hf://OWNER/MODEL, a preset folder, "
        "module:function, file.py:function, small_cnn or a keras.applications name. "
        + nearest(request.name, ["small_cnn", *applications.NAMES.values()])
    )


class FrozenBackboneModel(keras.Model):
    """Trains a classifier's head while its backbone runs as in inference, without drop-connect."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(name="classifier")
        self.features, self.head, self.built = classifier.features, classifier.head, True

    def call(self, images: Any, training: bool = False) -> Any:
        return self.head(self.features(images, training=False), training=training)
