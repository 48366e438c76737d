"""Turns encoded images into a network's input as the SavedModel does, but without TensorFlow."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.images import views
from components.core.images.geometry import Box
from components.core.images.views import Pixels


@dataclass(frozen=True)
class Preprocessing:
    card: ModelCard

    def __call__(self, images: Collection[bytes], boxes: Sequence[Box]) -> NDArray[np.float32]:
        """Returns the view of each image's box."""
        parts = (self.views_of(data, own) for data, own in by_image(images, boxes))
        return np.array([view for part in parts for view in part], np.float32)

    def views_of(self, data: bytes, boxes: Sequence[Box]) -> list[Pixels]:
        return [views.evaluation_view(own, self.card.image) for own in self.cut(data, boxes)]

    def cut(self, data: bytes, boxes: Sequence[Box]) -> Iterator[Pixels]:
        """Cuts out and shrinks one image's boxes. It is decoded once at each scale they need."""
        unread = [first := self.card.picture(data, None)]

        @functools.cache
        def decode(scale: float) -> tuple[Pixels, float]:
            picture = unread.pop() if unread else self.card.picture(data, None)
            image, scale = picture.decode(scale)
            return np.asarray(image), scale

        return (
            views.as_stored(decode, first.size, _as_in_a_request(box), self.card.short_side)
            for box in boxes
        )


def by_image(images: Collection[bytes], boxes: Sequence[Box]) -> list[tuple[bytes, list[Box]]]:
    """Joins the neighbouring boxes that are of one image."""
    runs = groupby(zip(images, boxes, strict=True), key=lambda pair: pair[0])
    return [(data, [box for _, box in pairs]) for data, pairs in runs]


def _as_in_a_request(box: Box) -> Box:
    """Returns the box as the SavedModel reads it: in float32, in order, and inside the image."""
    corners = np.nan_to_num(np.array(box.corners, np.float32)).clip(0, 1)
    return Box("", *np.sort(corners.reshape(2, 2), axis=0).ravel().tolist())
