"""Fits each output's linear head to the Embedder's embeddings: by the solver, or by the loop."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts import embeddings
from components.core.artifacts.embeddings import Embeddings, Vectors
from components.core.artifacts.linear_heads import LinearHead
from components.core.features import tensors
from components.core.features.heads import Head
from components.core.models import solver
from components.core.models.heads import OutputLayers
from components.core.models.solver import Scaling
from components.core.recipe.outputs import Output
from components.core.recipe.schema import Training
from components.core.recipe.training import Train
from components.core.stage.memory import free_memory
from components.core.storage import files
from components.trainer.input.batches import Batch, ImageInput

# The solver honours these keys of `train`, or has no use for them. Any other needs the loop.
_SOLVER_KEYS = {"class_weights", "label_smoothing", "transformer_learning_rate"}
_SOLVER_KEYS |= {"decay_all_matrices", "precision", "shuffle_buffer", "steps_per_execution", "xla"}
# The most examples from which the standardisation and the penalty are found.
_SAMPLE = 10_000


def loop_only_keys(settings: Training) -> list[str]:
    """Returns the keys that differ from their defaults, and that the solver can't honour."""
    changed = (key for key, default in Train() if getattr(settings.train, key) != default)
    keys = [f"train.{key}" for key in changed if key not in _SOLVER_KEYS]
    for name, output in settings.outputs.items():
        keys += [f"outputs.{name}.loss"] * (not _has_default_loss(output))
        keys += [f"outputs.{name}.metrics"] * bool(output.metrics)
    return keys + ["model.dropout"] * bool(settings.model.dropout)


def _has_default_loss(output: Output) -> bool:
    return dict(output.loss_function) == dict(Output(task=output.kind).loss_function)


@dataclass
class HeadFitting:
    source: ImageInput  # The labels come from Transform's examples.
    folder: str  # The Embedder's artifact.
    heads: Sequence[Head]
    class_weights: Mapping[str, Sequence[float] | None]  # By output.

    @cached_property
    def _index(self) -> dict[str, pd.DataFrame]:
        return dict(iter(embeddings.read_index(self.folder).groupby("split")))

    @cached_property
    def _width(self) -> int:
        return Embeddings.load(self.folder).width

    def _labels(self, split: str) -> NDArray[Any]:
        return np.array(list(self.source.data.read_labels(self.source.folder, split)), object)

    @cached_property
    def _train_labels(self) -> NDArray[Any]:
        return self._labels("train")

    @cached_property
    def _sample(self) -> NDArray[np.int64]:
        size = len(self._index["train"])
        return np.sort(np.random.default_rng(0).permutation(size)[:_SAMPLE])

    @cached_property
    def _input_scaling(self) -> Scaling:
        return Scaling.of(
            embeddings.read_vectors(self.folder, self._index["train"].iloc[self._sample])
        )

    @cached_property
    def _target_scalings(self) -> dict[str, Scaling]:
        numbers = (head for head in self.heads if head.task == "regression")
        return {head.name: Scaling.of(self._targets(head, self._sample)) for head in numbers}

    def _targets(self, head: Head, rows: NDArray[np.int64]) -> Vectors:
        smoothing = self.source.settings.train.label_smoothing
        with tf.device("CPU"):
            return np.array(
                tensors.targets(tf.constant(self._train_labels[rows]), [head], smoothing)[head.key]
            )

    def _problems(self, rows: NDArray[np.int64]) -> Iterator[tuple[Head, solver.Problem]]:
        inputs = embeddings.read_vectors(self.folder, self._index["train"].iloc[rows])
        self._input_scaling.applied(inputs)
        for head in self.heads:
            targets, weights = self._targets(head, rows), np.ones(len(rows), np.float32)
            if head.name in self._target_scalings:
                self._target_scalings[head.name].applied(targets)
            if (by_class := self.class_weights[head.name]) is not None:
                weights = targets @ np.array(by_class, np.float32)
            yield head, solver.Problem(head.task, inputs, targets, weights * bool(head.weight))

    @cached_property
    def penalties(self) -> dict[str, float]:
        """Each output's L2 penalty."""
        if given := self.source.settings.model.regularization:
            return {head.name: given for head in self.heads}
        groups = self._index["train"].group.iloc[self._sample].tolist()
        problems = self._problems(self._sample)
        return {
            head.name: solver.cross_validated_penalty(problem, groups) for head, problem in problems
        }

    @property
    def fits_in_memory(self) -> bool:
        # The solver holds the embeddings once, and about six arrays of the logits' size.
        numbers = self._width + 6 * max(head.width for head in self.heads)
        return 4 * len(self._index["train"]) * numbers < free_memory() / 2

    def solved(self) -> dict[str, LinearHead]:
        penalties, heads = self.penalties, {}
        for head, problem in self._problems(np.arange(len(self._index["train"]))):
            parameters = solver.solve(problem, penalties[head.name])
            heads[head.name] = self.unscaled(head, parameters[:-1], parameters[-1])
        return heads

    def vectors(self, split: str, rows: NDArray[np.int64]) -> Vectors:
        return embeddings.read_vectors(self.folder, self._index[split].iloc[rows])

    def out_of_fold_logits(self) -> dict[str, Vectors] | None:
        """Returns those of all training examples, unless they are too many to be worth it."""
        if len(train := self._index["train"]) > _SAMPLE:
            return None
        groups = train.group.to_numpy()
        return {
            head.name: solver.out_of_fold_logits(problem, self.penalties[head.name], groups)
            for head, problem in self._problems(self._sample)
            if head.classes
        }

    def unscaled(self, head: Head, kernel: Vectors, bias: Vectors) -> LinearHead:
        """Folds the standardisation into a head, so that it is one ordinary dense layer."""
        mean, deviation = self._input_scaling
        scaled = kernel.astype(float) / deviation[:, np.newaxis]
        shift, spread = self._target_scalings.get(head.name, (0.0, 1.0))
        weights = scaled * spread, (bias - mean @ scaled) * spread + shift
        return LinearHead(*(np.asarray(part, np.float32) for part in weights))

    def keras_head(self) -> tuple[keras.Model, dict[str, keras.Layer]]:
        """Builds the heads for the loop, with the solver's objective. Also returns their layers."""
        settings, size = self.source.settings, len(self._index["train"])
        top = OutputLayers(self.heads, self._target_scalings, settings.model.dropout, "zeros")
        inputs = keras.Input([self._width], name="embeddings")
        model = keras.Model(inputs, top(inputs), name="head")
        for head in (h for h in self.heads if _has_default_loss(settings.all_outputs[h.name])):
            # The loop's losses are means over the tags, and are in the numbers' own units.
            units = 1 / head.width if head.task == "multi_label" else 1.0
            if head.name in self._target_scalings:
                units = (
                    2 * float(np.mean(self._target_scalings[head.name].deviation ** 2)) / head.width
                )
            factor = head.weight * units * self.penalties[head.name] / (2 * size)
            top.dense[head.name].kernel.regularizer = keras.regularizers.L2(factor)
        return model, top.dense

    def rows_of(self, split: str) -> Callable[[tf.Tensor], Batch]:
        """Returns a function from examples' numbers to their batch, which it reads from disk."""
        index, scaling = self._index[split], self._input_scaling
        labels = self._train_labels if split == "train" else self._labels(split)
        # A map of a nameless file, which stays in memory only as far as there is room.
        beside = None if files.is_url(self.folder) else os.path.dirname(self.folder)
        with tempfile.TemporaryFile(dir=beside) as file:
            vectors = np.memmap(file, np.float32, "w+", shape=(len(index), self._width))
        embeddings.read_vectors(self.folder, index, vectors)

        def read(rows: NDArray[np.int64]) -> tuple[Vectors, NDArray[Any]]:
            return scaling.applied(np.asarray(vectors[rows])), labels[rows]

        def batch(rows: tf.Tensor) -> Batch:
            inputs, targets = tf.numpy_function(read, [rows], [tf.float32, tf.string])
            shapes = [*rows.shape, self._width], rows.shape
            return {
                "images": tf.ensure_shape(inputs, shapes[0]),
                "targets": tf.ensure_shape(targets, shapes[1]),
            }

        return batch
