"""Finds cropped copies with a trained network, and notes in the model which of them it has seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from components.core.artifacts.card import extra
from components.core.artifacts.transformed import Transformed
from components.core.models.solver import Scaling
from components.core.registry import seen
from components.core.related import cropped, neighbours
from components.trainer.decisions import images

_MOST = 20_000  # Of each split. Each goes through the network once more.


def find(folder: str, data: Transformed, embed: images.Embed) -> list[tuple[str, str]]:
    """Returns the digests of each pair of images. `folder` is Transform's artifact."""
    if len(data.shards) == 1:
        return []  # Nothing is held out that a copy could flatter.
    digests, vectors, start = [], [], 0
    for split, size in data.examples.items():
        own = images.described(folder, data, split).digest
        own = own.sort_values(kind="stable")[:_MOST].sort_index()
        vectors.append(embed(split, own.index.to_numpy()))
        digests.append(own.set_axis(own.index + start))
        start += size
    listed, joined = pd.concat(digests), np.concatenate(vectors)
    joined, files = Scaling.of(joined).applied(joined), pd.factorize(listed)[0]
    near = neighbours.nearest(joined, joined, files, files)
    return cropped.of_images(list(cropped.pairs(near, folder, listed.index.tolist())), listed)


def save(folder: str, pairs: Sequence[tuple[str, str]], saved_model: str) -> None:
    """Lists the held-out images that have a copy in train, so that no figure counts them."""
    hashes = seen.hashes(digest for pair in pairs for digest in pair).reshape(-1, 2)
    is_train = np.isin(hashes, seen.load_trained_on(folder))
    if len(copies := hashes[~is_train & is_train[:, ::-1]]):
        seen.save_trained_on(extra(saved_model), copies, seen.COPIES)
