"""Builds the model of feature records: the network, and the scaling of its inputs and outputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from components.core import user_code
from components.core.artifacts.ranges import Range
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, nearest
from components.core.features.heads import Head, by_key, inputs_of
from components.core.features.tensors import numbers
from components.core.features.values import Feature, safe_names
from components.core.models import mlp, users
from components.core.models.classifier import seeded_policy
from components.core.models.heads import OutputLayers, Span, label_spans
from components.core.recipe.schema import Training
from components.core.recipe.training import DINOV2, RESNET

Features = Mapping[str, Any]


class RecordModel(keras.Model):
    """Takes a batch of raw features, and returns each output's logits or values."""

    def __init__(self, network: keras.Layer, run: Callable[[Features, bool], Any]) -> None:
        super().__init__(name="records")
        self.network, self._run, self.built = network, run, True

    # Not `call`, before which Keras would convert text and ragged tensors.
    def __call__(self, features: Features, training: bool = False) -> Any:
        return self._run(features, training)


class RecordNetwork(NamedTuple):
    model: RecordModel
    dense: dict[str, keras.Layer]  # Each output's last layer, where it is ours.
    categories: dict[str, list[str]]
    scaled: list[str]  # The features whose statistics it uses.


def inputs_for(settings: Training, data: Transformed) -> dict[str, Feature]:
    names = inputs_of(settings.inputs, settings.outputs, data.features)
    return {name: data.features[name].feature for name in names}


def build(
    settings: Training, data: Transformed, code_folder: str, sample: Features
) -> RecordNetwork:
    """Builds the model, and calls it on the batch `sample` to create its weights."""
    chosen = settings.model
    if chosen.normalize not in ("auto", "min_max", "none"):
        raise InputError("For feature records, model.normalize is min_max or none.")
    with seeded_policy(settings.seed, settings.train.precision):
        built = _users(settings, data, code_folder) if chosen.is_users else _default(settings, data)
        with user_code.as_input_error(f"model.backbone {chosen.backbone}"):
            built.model(sample)
    return built


def _default(settings: Training, data: Transformed) -> RecordNetwork:
    chosen, inputs = settings.model, inputs_for(settings, data)
    if chosen.backbone not in ("mlp", RESNET, DINOV2):
        raise InputError(
            f"model.backbone {chosen.backbone} is for images. Feature records take mlp, or your "
            "own module:function."
        )
    texts = (name for name, feature in inputs.items() if feature.dtype == "string")
    categories = {name: data.features[name].names("train") for name in texts}
    ranges = {} if chosen.normalize == "none" else data.ranges
    spans = label_spans(settings, data, by_default=True)
    top = OutputLayers(data.heads(settings), spans, chosen.dropout, "glorot_uniform")
    with user_code.as_input_error("model.args"):
        network = mlp.build(inputs, categories, ranges, top, **chosen.args)

    def run(features: Features, training: bool) -> Any:
        return network(for_mlp(features, list(inputs), categories), training=training)

    scaled = [name for name in inputs if name in ranges]
    return RecordNetwork(RecordModel(network, run), top.dense, categories, scaled)


def for_mlp(
    features: Features, inputs: Sequence[str], categories: Mapping[str, list[str]]
) -> dict[str, tf.Tensor]:
    return {
        safe: numbers(features[name], categories[name])
        if name in categories
        else tf.cast(features[name], tf.float32)
        for name, safe in safe_names(inputs).items()
    }


def _users(settings: Training, data: Transformed, code_folder: str) -> RecordNetwork:
    chosen, inputs, heads = settings.model, inputs_for(settings, data), data.heads(settings)
    widths = {head.name: head.width for head in heads}
    network = users.call(chosen.backbone, code_folder, inputs, widths, **chosen.args)
    fields = getattr(network, "min_max_scores_fields", None)
    if fields is None:
        floats = [name for name, feature in inputs.items() if feature.dtype == "float32"]
        to_scale = [] if chosen.normalize == "none" else floats
    else:
        to_scale = []
        _set_min_max_scores(network, sorted(fields), data, chosen.backbone)
    spans = label_spans(settings, data, by_default=False)

    def run(features: Features, training: bool) -> Any:
        given = {name: features[name] for name in inputs}
        for name in to_scale:
            scale = partial(_scaled, data.ranges[name], inputs[name])
            given[name] = tf.ragged.map_flat_values(scale, given[name])
        call = partial(_each_record if chosen.per_record else _whole_batch, network, heads)
        outputs = call(given, training)
        return by_key({h.key: _unscaled(outputs[h.name], spans.get(h.name)) for h in heads})

    return RecordNetwork(RecordModel(network, run), {}, {}, to_scale or sorted(fields or ()))


def _scores(span: Range, feature: Feature) -> tuple[Any, Any]:
    lowest, scale = (v.astype("float32").reshape(feature.item_shape) for v in span.min_and_scale())
    return lowest, scale


def _set_min_max_scores(network: Any, fields: list[str], data: Transformed, name: str) -> None:
    for field in fields:
        if field not in data.ranges:
            raise InputError(
                f"{name}: min_max_scores_fields holds {field}, which is no numeric feature. "
                + nearest(field, data.ranges)
            )
    with user_code.as_input_error(name):
        network.set_min_max_scores(
            {field: _scores(data.ranges[field], data.features[field].feature) for field in fields}
        )


def _scaled(span: Range, feature: Feature, values: tf.Tensor) -> tf.Tensor:
    lowest, scale = _scores(span, feature)
    return tf.where(tf.math.is_finite(values), (values - lowest) * scale, 0.0)


def _unscaled(values: Any, span: Span | None) -> Any:
    if span is None:
        return values
    return tf.ragged.map_flat_values(lambda flat: flat * span[1] + span[0], values)


def _by_name(result: Any, heads: Sequence[Head]) -> dict[str, Any]:
    names = [head.name for head in heads]
    if not isinstance(result, Mapping):
        result = dict.fromkeys(names, result) if len(names) == 1 else {}
    if not result.keys() >= set(names):
        raise ValueError(f"it must return a dict with {', '.join(names)}")
    return dict(result)


def _as_rows(values: tf.Tensor, head: Head) -> tf.Tensor:
    if head.width > 1 and values.shape[1:].num_elements() not in (None, head.width):
        raise ValueError(f"{head.name} needs {head.width} values, but has the shape {values.shape}")
    return tf.reshape(tf.cast(values, tf.float32), [-1, head.width])


def _whole_batch(network: Any, heads: Sequence[Head], features: Features, training: bool) -> Any:
    outputs = _by_name(network(dict(features), training=training), heads)
    for head in heads:
        values = outputs[head.name]
        if head.per_item != isinstance(values, tf.RaggedTensor):
            wanted = "a RaggedTensor, with a row" if head.per_item else "a tensor, with a row"
            raise ValueError(f"{head.name} must be {wanted} for each record. See model.per_record")
        if head.per_item:
            values = values.merge_dims(1, values.ragged_rank)
        outputs[head.name] = tf.ragged.map_flat_values(_as_rows, values, head)
    return outputs


def _each_record(network: Any, heads: Sequence[Head], features: Features, training: bool) -> Any:
    def one(n: Any) -> dict[str, tf.Tensor]:
        record = {name: values[n] for name, values in features.items()}
        outputs = _by_name(network(record, training=training), heads)
        return {head.name: _as_rows(outputs[head.name], head) for head in heads}

    first = next(iter(features.values()))
    if first.shape[0] is None:
        specs = {h.name: tf.RaggedTensorSpec([None, h.width], tf.float32, 0) for h in heads}
        size = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
        rows = tf.map_fn(one, tf.range(size), fn_output_signature=specs)
    else:
        # Unrolled, since gradients through a loop are slow.
        results = [one(n) for n in range(first.shape[0])]
        rows = {
            head.name: tf.RaggedTensor.from_row_lengths(
                tf.concat([result[head.name] for result in results], axis=0),
                [tf.shape(result[head.name], tf.int64)[0] for result in results],
            )
            for head in heads
        }
    return {h.name: rows[h.name] if h.per_item else rows[h.name].flat_values for h in heads}
