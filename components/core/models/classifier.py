"""Normalisation, a backbone, the pooling of its features, and a dense layer for each output."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import keras

from components.core.artifacts.embeddings import FeatureGroup
from components.core.artifacts.statistics import ChannelStatistics
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, nearest
from components.core.images.geometry import quarter_turns
from components.core.models import (
    applications,
    blocks,
    depths,
    hub,
    normalization,
    presets,
    small_cnn,
    transformers,
    users,
)
from components.core.models.backbone import Backbone, Request
from components.core.models.depths import Depth, Reader
from components.core.models.heads import OutputLayers, label_spans
from components.core.recipe.schema import Training
from components.core.recipe.training import Model
from components.core.storage import files
from components.core.user_code import as_input_error


class Source(Protocol):
    def offers(self, request: Request) -> bool: ...
    def build(self, request: Request) -> Backbone: ...


SOURCES: tuple[Source, ...] = (small_cnn, users, applications, presets)


class Extractor(NamedTuple):
    features: keras.Model  # From pixels to embeddings.
    backbone: keras.Layer
    groups: list[FeatureGroup]  # What the embedding consists of.
    # The features before pooling, [batch, height, width, channels], by depth. The last is 0.
    grids: dict[int, keras.KerasTensor]


class Classifier(NamedTuple):
    """`model` is `head` after `features`, and shares their weights."""

    model: keras.Model
    features: keras.Model
    head: keras.Model
    backbone: keras.Layer
    dense: dict[str, keras.Layer]  # Each output's last.
    groups: list[FeatureGroup]
    grids: dict[int, keras.KerasTensor]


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
    features, network, groups, grids = feature_extractor(settings, data.statistics, code_folder)
    # From zero: a random head would first send noise into a pretrained backbone.
    is_tuned = transformers.is_pretrained_transformer(chosen, network)
    start = "zeros" if chosen.frozen or chosen.head_epochs or is_tuned else "glorot_uniform"
    top = OutputLayers(
        data.heads(settings), label_spans(settings, data, True), chosen.dropout, start
    )
    pooled = keras.Input(features.output.shape[1:], name="features")
    model = keras.Model(features.input, top(features.output), name="classifier")
    head = keras.Model(pooled, top(pooled), name="head")
    return Classifier(model, features, head, network, top.dense, groups, grids)


def feature_extractor(
    settings: Training, statistics: ChannelStatistics, code_folder: str
) -> Extractor:
    chosen = settings.model
    network, scaling, is_transformer = backbone(settings, code_folder)
    if scaling is None or chosen.normalize != "auto":
        name = "mean_std" if chosen.normalize == "auto" else chosen.normalize
        scaling = normalization.named(name, statistics)
    if is_transformer:
        _load_weights(network, chosen, code_folder)
        size = network.image_shape[:2] if "image_shape" in chosen.args else settings.image.size
        reader = transformers.reader(network, size, settings.depths)
    else:
        reader = _reader(network, settings)
        _load_weights(network, chosen, code_folder)

    x = images = keras.Input((*settings.image.size, 3), name="images")
    if reader.size and reader.size != settings.image.size:
        x = keras.layers.Resizing(*reader.size, dtype="float32", name="fit_to_patches")(x)
    x = keras.ops.flip(x, axis=-1) if scaling.bgr else x
    x = keras.layers.Rescaling(scaling.scale, scaling.offset, dtype="float32", name="normalize")(x)
    views = _views(x, chosen)
    # As one batch, so that the graph holds the backbone once.
    read = reader.depths(keras.ops.concatenate(views) if views[1:] else x)
    embedding, groups = depths.pooled(read, reader.own, only_own=settings.depths == 1)
    if views[1:]:
        embedding = keras.ops.mean(_by_view(embedding, len(views)), axis=0)
    if chosen.frozen:
        reader.network.trainable = False
    else:
        _freeze_in_part(reader.network, chosen)
    grids = {
        number: _by_view(depth.grid, len(views))[0] if views[1:] else depth.grid
        for number, depth in enumerate(read)
        if depth.grid is not None and None not in depth.grid.shape[1:]
    }
    return Extractor(keras.Model(images, embedding, name="features"), reader.network, groups, grids)


def _views(images: keras.KerasTensor, chosen: Model) -> list[keras.KerasTensor]:
    """Returns the images as they are, and then turned and mirrored as the recipe asks."""
    ops, views = keras.ops, [images]
    quarters = quarter_turns(images.shape[1:3]) if chosen.turns else []
    if 2 in quarters:
        views.append(ops.flip(ops.flip(images, axis=1), axis=2))
    if 1 in quarters:
        views += [ops.flip(ops.transpose(view, (0, 2, 1, 3)), axis=1) for view in views]
    if chosen.mirror:
        views += [ops.flip(view, axis=2) for view in views]
    return views


def _by_view(values: keras.KerasTensor, views: int) -> keras.KerasTensor:
    return keras.ops.reshape(values, (views, -1, *values.shape[1:]))


def _reader(network: keras.Layer, settings: Training) -> Reader:
    """Returns the reader of any backbone but the known transformers."""
    name = settings.model.backbone

    def call(layer: keras.Layer, pixels: keras.KerasTensor) -> Any:
        with as_input_error(f"model.backbone {name}"):
            # Some keras-hub backbones take their one input in a dict.
            named = layer.input if isinstance(layer, keras.Function) else None
            return layer(dict.fromkeys(named, pixels) if isinstance(named, dict) else pixels)

    last = call(network, keras.Input((*settings.image.size, 3)))
    if not isinstance(last, keras.KerasTensor) or len(last.shape) not in (2, 3, 4):
        raise InputError(
            f"model.backbone: {name} must give one tensor of features, but gives {last}."
        )
    stages = depths.stages(network, settings.depths)

    def read(pixels: keras.KerasTensor) -> list[Depth]:
        outputs = keras.tree.flatten(call(stages, pixels))
        return [depths.depth_of(output, settings.image.size) for output in outputs]

    return Reader(network, read, ("mean",) if len(last.shape) == 4 else ("token",))


def _load_weights(network: keras.Layer, chosen: Model, code_folder: str) -> None:
    if chosen.weights in ("pretrained", "random"):
        return
    path = files.join(code_folder, chosen.weights)
    if not files.info(path):
        raise InputError(
            f"model.weights is pretrained, random or a file, but {path} doesn't exist."
        )
    with as_input_error(f"model.weights {path}"), files.on_disk(path) as local:
        network.load_weights(local)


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
