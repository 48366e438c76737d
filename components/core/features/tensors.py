"""Stored features as batches of tensors, and labels as the targets of a loss."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from components.core.features.heads import Head
from components.core.features.profiles import name_of
from components.core.features.values import Feature, lengths_key

_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")


def parse(serialized: tf.Tensor, features: Mapping[str, Feature]) -> dict[str, Any]:
    """Parses a batch: a tensor for each feature of fixed shape, else a ragged tensor."""
    wanted: dict[str, Any] = {}
    for name, feature in features.items():
        dtype = tf.as_dtype(feature.dtype)
        fixed = not feature.varying
        wanted[name] = (
            tf.io.FixedLenFeature(feature.shape, dtype) if fixed else tf.io.RaggedFeature(dtype)
        )
        for level in range(1, feature.varying):
            wanted[lengths_key(name, level)] = tf.io.RaggedFeature(tf.int64)
    parsed = tf.io.parse_example(serialized, wanted)
    batch = {}
    for name, feature in features.items():
        batch[name] = parsed[name]
        if feature.varying:
            items = tf.reshape(parsed[name].values, [-1, *feature.item_shape])
            levels = [parsed[lengths_key(name, level)] for level in range(1, feature.varying)]
            size = tf.TensorShape(feature.item_shape).num_elements()
            outer = levels[0].row_lengths() if levels else parsed[name].row_lengths() // size
            outer = tf.ensure_shape(outer, serialized.shape)
            lengths = [tf.cast(outer, tf.int64), *(level.values for level in levels)]
            batch[name] = tf.RaggedTensor.from_nested_row_lengths(items, lengths, validate=False)
    return batch


def numbers(names: tf.Tensor, known: Sequence[str]) -> tf.Tensor:
    """Returns each name's index in `known`, or `len(known)` for an unknown name.

    Not a lookup table, whose handle would tie a dataset to one device.
    """
    if names.dtype != tf.string:
        names = tf.as_string(tf.cast(names, tf.int64))
    stored = {name.encode(): number for number, name in enumerate(known)}
    stored |= {_unescaped(name): number for number, name in enumerate(known)}
    listed = tf.concat([tf.constant(list(stored), tf.string), tf.reshape(names, [-1])], axis=0)
    places = tf.minimum(tf.unique(listed).idx[len(stored) :], len(stored))
    if len(stored) > len(known):
        places = tf.gather([*stored.values(), len(known)], places)
    return tf.ensure_shape(tf.reshape(places, tf.shape(names)), names.shape)


def _unescaped(name: str) -> bytes:
    """Undoes `name_of`, since a record keeps the bytes that aren't UTF-8 as they are."""
    raw = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), name.encode())
    return raw if name_of(raw) == name else name.encode()


def targets(serialized: tf.Tensor, heads: Sequence[Head], smoothing: float = 0.0) -> dict[str, Any]:
    """Returns each head's targets by its key: (records, width) or (records, items, width)."""
    return {
        head.key: _target(
            parse(serialized, {head.label: head.feature})[head.label], head, smoothing
        )
        for head in heads
    }


def _target(label: Any, head: Head, smoothing: float) -> Any:
    items = label.flat_values if head.feature.varying else label
    if head.by_name:
        dense = tf.one_hot(numbers(tf.reshape(items, [-1]), head.classes), head.width)
    else:
        dense = tf.reshape(tf.cast(items, tf.float32), [-1, head.width])
    if head.task == "classification":
        dense = dense * (1 - smoothing) + smoothing / head.width
    if not head.feature.varying:
        return dense
    rows = label.merge_dims(1, head.feature.varying).with_flat_values(dense)
    return rows if head.per_item else tf.minimum(tf.reduce_sum(rows, axis=1), 1.0)
