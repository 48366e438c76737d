"""Turns a network's logits into the outputs of an exported model."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Passing
from components.core.artifacts.embeddings import Vectors
from components.core.features.heads import Head
from components.core.models import deciding, patches
from components.core.models.deciding import FAMILIARITY, UNKNOWN, UNSURE, References, Thresholds
from components.core.models.weights import fitted_arrays

Prediction = dict[str, tf.Tensor]
REFERENCES = "references"  # Each step that compares an image with the training examples.
# Keras's operations, but for those in which it adds steps that LiteRT and ONNX lack.
_TENSORFLOW = SimpleNamespace(
    **vars(ops) | {"argmax": partial(tf.argmax, output_type=tf.int32), "take": tf.gather}
)


class Outputs:
    """Keeps the thresholds in variables, so that new ones need no new graph."""

    def __init__(self, card: ModelCard, references: References | None = None) -> None:
        self._card, arrays = card, fitted_arrays(card, references or References())
        self.variables = [tf.Variable(array, trainable=False) for array in arrays]
        self._references = self.variables[len(fitted_arrays(card, References())) :]

    def distances(self, grids: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns each patch's distance from good, at each depth that `patches.of` gives."""
        memory = self._references[self._card.knows_unknown :]
        return [
            patches.distances(tf.matmul(patches.in_rows(grid), own, name=REFERENCES))
            for grid, own in zip(grids, memory, strict=True)
        ]

    def heat(self, distances: Sequence[tf.Tensor]) -> tf.Tensor:
        """Weighs the depths as the defect score does."""
        weights = self.variables[len(self._card.heads) * len(Thresholds._fields) + 1]
        return tf.add_n([own * weights[depth] for depth, own in enumerate(distances)])

    def __call__(
        self, logits: Any, embedding: tf.Tensor | None = None, distances: Sequence[tf.Tensor] = ()
    ) -> Prediction:
        """Ragged outputs are flat, with row lengths."""
        outputs, size = {}, len(Thresholds._fields)
        if self._card.knows_unknown:
            references = self._references[0]
            outputs[FAMILIARITY] = _familiarity(
                embedding, lambda unit: tf.matmul(unit, references, name=REFERENCES)
            )
        for number, head in enumerate(self._card.heads):
            values = logits[head.key] if head.key else logits
            if head.per_item:
                outputs[head.named("row_lengths")] = values.row_lengths()
                values = values.flat_values
            own = [tf.convert_to_tensor(v) for v in self.variables[number * size :][:size]]
            rule = Thresholds(*own) if own else None
            numbers = _numbers(_TENSORFLOW, head, values, outputs.get(FAMILIARITY), rule)
            if head.task == "regression":
                numbers["value"] = tf.reshape(values, [-1, *head.feature.item_shape])
            outputs |= {head.named(key): value for key, value in numbers.items()}
            if passing := self._card.passing_of(head):
                fitted = self.variables[len(self._card.heads) * size :][: 2 if distances else 1]
                given = map(tf.convert_to_tensor, fitted)
                outputs |= _pass_or_fail(_TENSORFLOW, head, passing, numbers, distances, *given)
            words = _words(head, passing, outputs)
            outputs = {head.named(key): value for key, value in words.items()} | outputs
        return outputs


def as_keras_tensors(
    card: ModelCard,
    logits: Any,
    embedding: keras.KerasTensor,
    grids: Sequence[keras.KerasTensor],
    references: References,
) -> dict[str, keras.KerasTensor]:
    """Returns the outputs that are numbers, made of Keras's own layers and operations."""
    outputs = {}
    if (images := references.images) is not None:
        outputs[FAMILIARITY] = _familiarity(embedding[:, : len(images)], _cosines(images))
    distances = [
        patches.distances(_cosines(memory)(patches.in_rows(grid)))
        for grid, memory in zip(grids, references.patches, strict=True)
    ]
    for head in card.heads:
        rule = Thresholds.of(card.decisions.rules[head.name]) if card.decisions else None
        values = logits[head.key] if head.key else keras.tree.flatten(logits)[0]
        numbers = _numbers(ops, head, values, outputs.get(FAMILIARITY), rule)
        outputs |= {head.named(key): value for key, value in numbers.items()}
        if passing := card.passing_of(head):
            outputs |= _pass_or_fail(ops, head, passing, numbers, distances, passing.threshold)
    return outputs


def _cosines(columns: Vectors) -> keras.Layer:
    layer = keras.layers.Dense(columns.shape[1], use_bias=False)
    layer.build((None, len(columns)))
    layer.set_weights([columns])
    return layer


def _familiarity(embedding: Any, cosines: Callable[[Any], Any]) -> Any:
    length = ops.sqrt(ops.sum(ops.square(embedding), axis=1, keepdims=True))
    nearest, _ = ops.top_k(cosines(embedding / ops.maximum(length, 1e-12)), deciding.NEIGHBOURS)
    return ops.mean(nearest, axis=1)


def _numbers(
    ops: Any, head: Head, logits: Any, familiarity: Any, rule: Thresholds | None
) -> dict[str, Any]:
    if head.task == "regression":
        if rule is None or familiarity is None:
            return {"value": logits}
        return {"value": logits, **deciding.decide(ops, head.task, logits, familiarity, rule)}
    activation = ops.softmax if head.task == "classification" else ops.sigmoid
    if rule is None:
        return {"probabilities": activation(logits)}
    probabilities = activation(ops.divide(logits, rule.temperature))
    decided = deciding.decide(ops, head.task, probabilities, familiarity, rule)
    return {"probabilities": probabilities, **decided}


def _pass_or_fail(
    ops: Any,
    head: Head,
    passing: Passing,
    numbers: dict[str, Any],
    distances: Sequence[Any],
    threshold: Any,
    weights: Any = None,
) -> dict[str, Any]:
    given = numbers["probabilities"], list(map(patches.strangeness, distances)), weights
    score = deciding.defect_score(ops, head, passing, *given)
    passed = deciding.passes(ops, score, numbers["decision_index"], threshold)
    index = deciding.unless_failed(ops, head, passing, numbers["decision_index"], passed)
    decided = {head.named("decision_index"): index}
    return decided | {deciding.DEFECT_SCORE: score, deciding.PASSED: passed}


def _words(head: Head, passing: Passing | None, outputs: Prediction) -> Prediction:
    words: Prediction = {}
    if head.task == "classification":
        probabilities = outputs[head.prediction]
        best, score = _TENSORFLOW.argmax(probabilities, axis=1), tf.reduce_max(probabilities, 1)
        if passing:
            best = deciding.unless_failed(ops, head, passing, best, outputs[deciding.PASSED])
            score = tf.where(best == UNSURE, 0.0, score)
        words |= {"label": tf.gather(["", *head.classes], best - UNSURE), "score": score}
    if head.named("decision_index") in outputs:
        index = outputs[head.named("decision_index")]
        words["decision"] = tf.gather(["", "", *head.classes], index - UNKNOWN)
        reasons = tf.minimum(index, UNSURE + 1) - UNKNOWN
        words["abstained"] = tf.gather(["unknown", "unsure", ""], reasons)
    elif head.named("unknown") in outputs:
        words["abstained"] = tf.where(outputs[head.named("unknown")], "unknown", "")
    return words
