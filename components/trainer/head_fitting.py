"""Reads the Embedder's embeddings, and has the loop train a head that the solver can't."""

import os
import tempfile
from collections.abc import Callable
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
from components.core.models.heads import OutputLayers
from components.core.recipe.outputs import Output
from components.core.stage.memory import free_memory
from components.core.storage import files
from components.trainer.head_solving import HeadSolver
from components.trainer.input.batches import Batch


def _has_default_loss(output: Output) -> bool:
    return dict(output.loss_function) == dict(Output(task=output.kind).loss_function)


@dataclass
class StoredEmbeddings:
    folder: str  # The Embedder's artifact.

    @cached_property
    def index(self) -> dict[str, pd.DataFrame]:
        """By split. A row's label is its example's number within the split."""
        splits = embeddings.read_index(self.folder).groupby("split")
        return {str(split): rows.reset_index(drop=True) for split, rows in splits}

    def vectors(self, split: str, rows: NDArray[np.int64]) -> Vectors:
        return embeddings.read_vectors(self.folder, self.index[split].iloc[rows])


@dataclass
class HeadInTheLoop:
    """The model and the batches with which the loop trains the solver's heads."""

    solver: HeadSolver
    stored: StoredEmbeddings

    @cached_property
    def _width(self) -> int:
        return Embeddings.load(self.stored.folder).width

    @property
    def is_too_large_to_solve(self) -> bool:
        # The solver holds the embeddings once, and about six arrays of the logits' size.
        numbers = self._width + 6 * max(head.width for head in self.solver.heads)
        return 4 * len(self.solver.groups) * numbers >= free_memory() / 2

    def keras_head(self) -> tuple[keras.Model, dict[str, keras.Layer]]:
        """Builds the heads for the loop, with the solver's objective. Also returns their layers."""
        solver, settings = self.solver, self.solver.source.settings
        heads, scalings, size = solver.heads, solver.target_scalings, len(solver.groups)
        top = OutputLayers(heads, scalings, settings.model.dropout, "zeros")
        inputs = keras.Input([self._width], name="embeddings")
        model = keras.Model(inputs, top(inputs), name="head")
        for head in (h for h in heads if _has_default_loss(settings.all_outputs[h.name])):
            # The loop's losses are means over the tags, and are in the numbers' own units.
            units = 1 / head.width if head.task == "multi_label" else 1.0
            if head.name in scalings:
                units = 2 * float(np.mean(scalings[head.name].deviation ** 2)) / head.width
            factor = head.weight * units * solver.penalties[head.name] / (2 * size)
            top.dense[head.name].kernel.regularizer = keras.regularizers.L2(factor)
        return model, top.dense

    def rows_of(self, split: str) -> Callable[[tf.Tensor], Batch]:
        """Returns a function from examples' numbers to their batch, which it reads from disk."""
        folder, index = self.stored.folder, self.stored.index[split]
        scaling = self.solver.input_scaling
        labels = self.solver.train_labels if split == "train" else self.solver.labels(split)
        # A map of a nameless file, which stays in memory only as far as there is room.
        beside = None if files.is_url(folder) else os.path.dirname(folder)
        with tempfile.TemporaryFile(dir=beside) as file:
            vectors = np.memmap(file, np.float32, "w+", shape=(len(index), self._width))
        embeddings.read_vectors(folder, index, vectors)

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
