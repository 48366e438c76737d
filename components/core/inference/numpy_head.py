"""All that follows a model's backbone, in NumPy: its heads, familiarity, defect score and heat."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts import linear_heads
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import FeatureGroup, Pool, Vectors, unit_length
from components.core.features.heads import Head
from components.core.inference.predictions import (
    DEFECT_SCORE,
    FAMILIARITY,
    Choices,
    Prediction,
    Predictions,
    choices,
)
from components.core.inference.served import Tensors, as_strings
from components.core.models import deciding, weights
from components.core.models.patch_distances import (
    distances_in_numpy,
    mapped_depth,
    strangeness_in_numpy,
)

_ACTIVATIONS = {
    "classification": lambda logits: special.softmax(logits, axis=1),
    "multi_label": special.expit,
    "regression": lambda values: values,
}
_REASONS = as_strings([b"unknown", b"unsure", b""])  # By `decision_index`, from UNKNOWN on.
_TINY = 1e-6


class NumpyHead:
    """It gives what `models/outputs.py` gives inside the SavedModel."""

    def __init__(self, model: str) -> None:
        self.card, self._linear = ModelCard.load(model), linear_heads.load(model)
        self._images, self._memory = weights.load_references(model)

    def distances(self, patches: Sequence[Vectors]) -> Vectors:
        """Returns, for each depth of one image, each patch's distance from good."""
        return np.stack([*map(distances_in_numpy, patches, self._memory)])

    def predict(self, vectors: Vectors, patches: Iterable[Sequence[Vectors]] = ()) -> Predictions:
        """Takes each image's embedding and, for a model that remembers good ones, its patches."""
        card, ones, batch = self.card, np.ones(len(vectors), np.int64), {}
        each = patches if self._memory else ()
        strangeness = [strangeness_in_numpy(self.distances(own)) for own in each]
        for head, linear in zip(card.heads, self._linear, strict=True):
            temperature = card.decisions.rules[head.name].temperature if card.decisions else 1
            logits = (vectors @ linear.kernel + linear.bias) / np.float32(temperature)
            batch[head.name] = Prediction(_ACTIVATIONS[head.task](logits), ones)
            if passing := card.passing_of(head):
                score = deciding.defect_score(
                    np, head, passing, batch[head.name].rows, [*np.transpose(strangeness)]
                )
                batch[DEFECT_SCORE] = Prediction(score[:, np.newaxis], ones)
        if (images := self._images) is not None:
            units = unit_length(vectors[:, : len(images)])
            blocks = (units[start : start + 1024] for start in range(0, len(units), 1024))
            familiarity = np.concatenate([deciding.familiarity_of(b @ images) for b in blocks])
            batch[FAMILIARITY] = Prediction(familiarity[:, np.newaxis], ones)
        return batch

    def outputs(self, batch: Predictions) -> Tensors:
        """Returns the predictions and decisions under the names of the SavedModel's outputs."""
        familiarity = batch[FAMILIARITY].rows[:, 0] if FAMILIARITY in batch else None
        outputs: Tensors = {} if familiarity is None else {deciding.FAMILIARITY: familiarity}
        for head in self.card.heads:
            if head.task == "classification":
                chosen = choices(self.card, head, batch)
                own = self._of_classes(head, batch[head.name].rows, chosen)
                if chosen.passed is not None:
                    outputs[deciding.DEFECT_SCORE] = batch[DEFECT_SCORE].rows[:, 0]
                    outputs[deciding.PASSED] = chosen.passed
            else:
                own = self._of_tags_or_numbers(head, batch[head.name].rows, familiarity)
            outputs = {head.named(name): values for name, values in own.items()} | outputs
        return outputs

    def _of_classes(self, head: Head, rows: Vectors, chosen: Choices) -> Tensors:
        names = as_strings([b"", b"", *(name.encode() for name in head.classes)])
        outputs: Tensors = {"probabilities": rows, "label": names[chosen.label - deciding.UNKNOWN]}
        outputs["score"] = rows.max(axis=1) * (chosen.label >= 0)
        if self.card.decisions:
            outputs["decision_index"] = chosen.decision.astype(np.int32)
            outputs["decision"] = names[chosen.decision - deciding.UNKNOWN]
            outputs["abstained"] = _REASONS[chosen.decision.clip(max=0) - deciding.UNKNOWN]
        return outputs

    def _of_tags_or_numbers(
        self, head: Head, rows: Vectors, familiarity: Vectors | None
    ) -> Tensors:
        is_number = head.task == "regression"
        outputs: Tensors = {"probabilities": rows}
        if is_number:
            outputs = {"value": rows.reshape(-1, *head.feature.item_shape)}
        if self.card.decisions and not (is_number and familiarity is None):
            rule = deciding.Thresholds.of(self.card.decisions.rules[head.name])
            outputs |= deciding.decide(np, head.task, rows, familiarity, rule)
        if "unknown" in outputs:
            outputs["abstained"] = _REASONS[np.where(outputs["unknown"], 0, -1)]
        return outputs

    def heat(
        self,
        embedding: Vectors,
        patches: Sequence[Vectors],
        grids: dict[int, Vectors],
        groups: Sequence[FeatureGroup],
    ) -> Vectors:
        """Returns one image's heat map, as the SavedModel's signature `explain` does."""
        height, width = grids[mapped_depth(grids)].shape[:2]
        if score := self.card.patch_score:
            weighted = np.array(score.depths, np.float32) @ self.distances(patches)
            return np.asarray(weighted).reshape(height, width)
        ends = np.cumsum([group.width for group in groups])[:-1]
        parts = zip(groups, np.split(self._weights_to_show(embedding), ends), strict=True)
        by_pool = {(group.depth, group.pool): part for group, part in parts}
        heat = np.zeros((height, width), np.float32)
        for number, grid in grids.items():
            own = {pool: part for (depth, pool), part in by_pool.items() if depth == number}
            # A class token has no place. Alone, it is taken to read the patches as a mean would.
            own = {"mean": own["token"]} if list(own) == ["token"] else own
            centred = grid - grid.mean(axis=(0, 1))
            for pool in own.keys() - {"token"}:
                added = _shares(centred, pool) @ own[pool]
                heat += _areas(len(grid), height) @ added @ _areas(grid.shape[1], width).T
        return heat

    def _weights_to_show(self, embedding: Vectors) -> Vectors:
        """Returns those of the first output's highest logit, or else of the likeliest defect."""
        card = self.card
        head = next(filter(card.passing_of, card.heads), card.heads[0])
        kernel, bias = self._linear[card.heads.index(head)]
        logits = embedding @ kernel + bias
        if card.passing:
            is_good = np.isin(head.classes, card.passing.good)
            kernel = kernel - kernel[:, is_good].mean(axis=1, keepdims=True)
            logits = np.where(is_good, -np.inf, logits)
        elif head.task == "classification":
            kernel = kernel - kernel.mean(axis=1, keepdims=True)
        return kernel[:, logits.argmax()]


def _shares(centred: Vectors, pool: Pool) -> NDArray[Any]:
    """Returns values whose mean over the places is the pool, less the channel's mean."""
    if pool == "mean":
        return centred
    if pool == "deviation":
        return np.asarray(centred**2 / np.sqrt((centred**2).mean(axis=(0, 1)) + _TINY))
    extreme = (centred.max if pool == "max" else centred.min)(axis=(0, 1))
    is_there = centred == extreme
    return np.asarray(extreme * is_there / is_there.mean(axis=(0, 1)))


def _areas(before: int, after: int) -> NDArray[Any]:
    """Returns the share that each old cell of a side has in each new one."""
    edges = np.arange(after + 1)[:, np.newaxis] * before / after
    return np.asarray(np.diff((edges - np.arange(before)).clip(0, 1), axis=0) * after / before)
