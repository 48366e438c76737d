"""Finds the labelled example that each unlabelled image may be a copy of."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.source_record import SourceRecord
from components.core.images import appearance
from components.core.images.views import Pixels
from components.core.related import copies, groups, neighbours


def may_teach(
    images: Sequence[SourceRecord],
    pictures: Iterable[Pixels],
    nearest: pd.DataFrame,
    labelled: pd.DataFrame,
) -> NDArray[np.bool_]:
    """Says which images are no copy of a held-out one, nor more like one than like any in train.

    That passes over many that would do no harm, and so also a crop or a second photo of the same
    part. `nearest` has the `split` of each one's nearest example. `labelled` has the `digest`,
    `split` and `thumbnail` of all labelled images.
    """
    digests = [*labelled.digest, *(image.digest for image in images)]
    own = (appearance.of(Image.fromarray(picture)).thumbnail for picture in pictures)
    thumbnails = [*labelled.thumbnail, *own]
    originals = groups.joined(pd.factorize(np.array(digests))[0], copies.pairs(thumbnails))
    held_out = originals[: len(labelled)][labelled.split != "train"]
    return np.asarray(~np.isin(originals[len(labelled) :], held_out) & (nearest.split == "train"))


def nearest_rows(vectors: Vectors, known: Vectors) -> NDArray[np.int64]:
    centre = known.mean(axis=0)
    return neighbours.nearest(vectors - centre, known - centre, number=1).rows[:, 0]
