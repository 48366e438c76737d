"""Gives the reasons for a prediction: a heat map, and the nearest training examples.

The heat is what each part of the image adds to the likeliest class or, for parts, its distance from
good patches. Where a backbone pools by itself, each part is covered in turn, which is slower.
"""

import base64
import io
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from components.core.artifacts.embeddings import unit_length
from components.core.artifacts.explanations import Explanation, Neighbour
from components.core.artifacts.gallery import Gallery
from components.core.inference.held_out import Example
from components.core.inference.predictions import DEFECT_SCORE
from components.core.inference.preprocessing import Preprocessing
from components.core.inference.served import (
    BOXES,
    IMAGES,
    PIXELS,
    ServedModel,
    Tensors,
    as_strings,
    corners_of,
    predictions_of,
)

_NEAREST = 3
_GRID = 6  # Of the parts that are covered in turn.


def explain(
    model: ServedModel, gallery: Gallery | None, examples: Sequence[Example], covers: bool = False
) -> list[Explanation]:
    """`covers` lets a model with no activation map get one the slow way, by covering each part."""
    reasons = reasons_of(model, examples)
    explanations = []
    for number, view in enumerate(reasons["view"]):
        Image.fromarray(view).save(buffer := io.BytesIO(), "JPEG", quality=85)
        explanation = Explanation(view=base64.b64encode(buffer.getvalue()).decode())
        if "heat" in reasons or covers:
            heat = reasons["heat"][number] if "heat" in reasons else _by_covering(model, view)
            above = (heat - np.median(heat)).clip(0).astype(float)
            explanation.heat = (above / max(above.max(), 1e-12)).round(2).tolist()
        if gallery and "embedding" in reasons:
            similar = gallery.vectors @ unit_length(reasons["embedding"])[number]
            explanation.nearest = [
                Neighbour(**gallery.rows.iloc[row], similarity=round(float(similar[row]), 3))
                for row in np.argsort(-similar, kind="stable")[:_NEAREST]
            ]
        explanations.append(explanation)
    return explanations


def reasons_of(model: ServedModel, examples: Sequence[Example]) -> Tensors:
    """Returns each image's `view` and, where the model has them, its `embedding` and `heat`."""
    images, boxes = [e.content for e in examples], [e.box for e in examples if e.box]
    if "explain" not in model.signatures:  # An ONNX file, or a model of the first release.
        return {"view": Preprocessing(model.card)(images, boxes).astype(np.uint8)}
    return model.call("explain", {IMAGES: as_strings(images), BOXES: corners_of(boxes)})


def _by_covering(model: ServedModel, view: NDArray[np.uint8]) -> NDArray[Any]:
    """Returns how far the highest output, or the defect score, falls as each part is covered."""
    ys, xs = (np.linspace(0, side, _GRID + 1).astype(int) for side in view.shape[:2])
    copies = np.repeat(view[np.newaxis], _GRID**2 + 1, axis=0)
    for copy, (y, x) in zip(copies[1:], product(range(_GRID), repeat=2), strict=True):
        copy[ys[y] : ys[y + 1], xs[x] : xs[x + 1]] = view.mean(axis=(0, 1))
    outputs = model.call(PIXELS, {PIXELS: copies.astype(np.float32)})
    name = DEFECT_SCORE if model.card.passing else model.card.heads[0].name
    rows = predictions_of(outputs, model.card)[name].rows
    own = rows[:, rows[0].argmax()]
    return np.asarray(own[0] - own[1:]).reshape(_GRID, _GRID)
