"""Chooses on training images which convolutions of a network can be 8-bit.

Nearly all of the harm comes from the early layers, which have the fewest weights. So the largest
layers are quantised first, and then smaller ones for as long as the answers hardly change.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.manifest import Manifest
from components.core.images.geometry import whole
from components.core.inference.held_out import KINDS
from components.core.inference.preprocessing import Preprocessing
from components.core.inference.served import joined
from components.core.models.deciding import DEFECT_SCORE
from components.core.progress import log
from components.core.storage import files
from cropline.exporting.networks import FrozenNetwork

_IMAGES = 32
_MOST_ERROR = 0.04  # In the logits, as a share of their spread over the images.
_LEAST_SHARE = 0.75  # Of the convolutions' weights. With fewer, the file would hardly shrink.
_FLOOR = 1e-30  # Under a logarithm.

Layer = TypeVar("Layer")
Outputs = Mapping[str, NDArray[Any]]


def training_views(examples: str, card: ModelCard) -> Vectors | None:
    """Returns the network's input for some examples of train. `examples` is ExampleGen's."""
    manifest = Manifest.load(examples)
    if {card.kind, manifest.overview.kind} != {"images"} or not (
        shards := manifest.shards("train")
    ):
        return None
    # The images of a shard are in the order of their digests, which mixes the classes.
    read = (own for s in shards for own in KINDS["images"].examples(files.join(examples, s), card))
    by_image = groupby(read, key=lambda example: example.about["digest"])
    chosen = [next(crops) for _, crops in islice(by_image, _IMAGES)]
    return Preprocessing(card)([e.content for e in chosen], [e.box or whole("") for e in chosen])


def is_convolutional(network: FrozenNetwork) -> bool:
    """A transformer has one convolution, and its products of matrices need no calibration."""
    kinds = [operation.type for operation in network.function.graph.get_operations()]
    return kinds.count("Conv2D") > sum("MatMul" in kind or kind == "Einsum" for kind in kinds)


def chosen_layers(
    sizes: Mapping[Layer, int], run: Callable[[Sequence[Layer]], Outputs], card: ModelCard
) -> list[Layer]:
    """Returns the convolutions to quantise, given the number of each one's weights.

    `run` gives the outputs for the training images, with some of the layers in 8 bits.
    """
    ordered = sorted(sizes, key=sizes.__getitem__, reverse=True)
    shares = np.cumsum([sizes[layer] for layer in ordered]) / sum(sizes.values())
    least, exact = bisect_left(shares, _LEAST_SHARE) + 1, _scores(run([]), card)

    def is_harmful(number: int) -> bool:
        pairs = zip(_scores(run(ordered[:number]), card), exact, strict=True)
        return not all(
            np.square(ours - theirs).mean() <= _MOST_ERROR**2 * theirs.var(axis=0).mean()
            for ours, theirs in pairs
        )

    number = least + bisect_left(range(least + 1, len(ordered) + 1), True, key=is_harmful)
    message = "Calibrated on training images: %d of %d convolutions are 8-bit, with %.0f%% of "
    log.info(message + "their weights.", number, len(ordered), 100 * shares[number - 1])
    return ordered[:number]


def one_by_one(run: Callable[[Vectors], Outputs], views: Vectors) -> Outputs:
    """Gives a network one image at a time, which needs the least memory."""
    return joined([run(view[np.newaxis]) for view in views])


def _scores(outputs: Outputs, card: ModelCard) -> list[NDArray[Any]]:
    """Returns each output's logits or values. On training images, probabilities hardly move."""
    scores = [outputs[DEFECT_SCORE]] if card.patch_score else []
    for head in card.heads:
        values = np.asarray(outputs[head.prediction], float)
        if head.task == "classification":
            values = np.log(values.clip(_FLOOR))
            values -= values.mean(axis=1, keepdims=True)
        elif head.task == "multi_label":
            values = special.logit(values.clip(1e-5, 1 - 1e-5))
        scores.append(values)
    return scores
