"""Finds copies that are cropped, and perhaps mirrored or turned too, which thumbnails miss.

The embeddings propose pairs that are much nearer to each other than to anything else. Two photos of
like things can be that near too, so the pixels then decide.
"""

import functools
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from components.core.artifacts import transformed
from components.core.related.neighbours import Neighbours
from components.core.storage import files, records

# A pair's distance, as a share of the usual distance to either one's other neighbours.
_STANDS_OUT_BELOW = 0.7
_SIDE = 40  # Pixels on the long side at which two pictures are compared.
# The sizes of a crop that are tried, as shares of the largest that fits. The likeliest is first.
_SCALES = 0.96 ** np.arange(17)
_LEAST_CORRELATION = 0.8
# Plain pictures, such as digits, all correlate. So a copy's distance must also be under this share
# of the distance to a few pictures that are only similar.
_SHARE_OF_CONTROLS, _CONTROLS = 0.35, 3
# Where even those match this well, as plain parts under a fixed camera do, no match shows a copy.
_ALL_ALIKE = 0.96
# Each pair that is no copy costs the whole search, so only so many of those are tried.
_MISSES_PER_EXAMPLE, _LEAST_MISSES = 0.03, 30


def pairs(near: Neighbours, folder: str, rows: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yields each pair of copies, by their places in `near`.

    `rows` are those examples' numbers in Transform's `folder`, counted over all splits.
    """
    picture_of = _reader(folder)
    misses = max(_LEAST_MISSES, _MISSES_PER_EXAMPLE * len(rows))
    for first, second in _candidates(near):
        unlike = (picture_of(rows[other]) for other in near.rows[first, -_CONTROLS:])
        if is_copy(picture_of(rows[first]), picture_of(rows[second]), unlike):
            yield first, second
        elif (misses := misses - 1) < 0:
            return


def of_images(copies: Sequence[tuple[int, int]], digests: pd.Series) -> list[tuple[str, str]]:
    """Turns pairs of examples into pairs of images, where half of each one's crops are copies."""
    names, sizes, copied = digests.tolist(), digests.value_counts(), defaultdict(set)
    for own, other in (rows for pair in copies for rows in (pair, pair[::-1])):
        copied[names[own], names[other]].add(own)
    mostly = {pair for pair, crops in copied.items() if 2 * len(crops) >= sizes[pair[0]]}
    return sorted(pair for pair in mostly if pair[::-1] in mostly)


def _candidates(near: Neighbours) -> list[tuple[int, int]]:
    """Returns the pairs that stand out, those that do so most first."""
    rows, similarities = near
    distances = 1 - similarities
    usual = distances[:, -1].clip(1e-6)
    ratios = distances[:, :3] / np.minimum(usual[:, np.newaxis], usual[rows[:, :3]])
    firsts, places = np.nonzero((ratios < _STANDS_OUT_BELOW) & (similarities[:, :3] > 0))
    order = np.argsort(ratios[firsts, places], kind="stable")
    ordered = zip(firsts[order].tolist(), rows[firsts, places][order].tolist(), strict=True)
    return list(dict.fromkeys((min(pair), max(pair)) for pair in ordered))


def _reader(folder: str) -> Callable[[int], Image.Image]:
    offsets = functools.cache(lambda path: list(records.offsets(path)))
    shards = [s for own in transformed.Transformed.load(folder).shards.values() for s in own]
    starts = np.cumsum([0, *(shard.examples for shard in shards)])

    def read(row: int) -> Image.Image:
        place = int(np.searchsorted(starts, row, "right")) - 1
        path = files.join(folder, shards[place].path)
        with closing(records.read(path, offsets(path)[row - starts[place]])) as stream:
            picture = Image.open(io.BytesIO(records.parse(next(stream))[transformed.IMAGE][0]))
        picture.draft("L", (2 * _SIDE, 2 * _SIDE))
        return picture.convert("L")

    return read


def is_copy(first: Image.Image, second: Image.Image, controls: Iterable[Image.Image] = ()) -> bool:
    """Says whether either grey picture is a part of the other, in any of its eight orientations.

    `controls` are pictures that are like the first, and no copies of it.
    """
    matches = (match for match in _matches(first, second, _SCALES) if match > _LEAST_CORRELATION)
    if (best := next(matches, None)) is None:
        return False
    usual = max((max(_matches(first, other, _SCALES[:1])) for other in controls), default=0.0)
    least = 1 - _SHARE_OF_CONTROLS * (1 - usual)
    return usual < _ALL_ALIKE and (best > least or any(match > least for match in matches))


def _matches(first: Image.Image, second: Image.Image, scales: Iterable[float]) -> Iterator[float]:
    wholes = [_edges(picture, _SIDE / max(picture.size)) for picture in (first, second)]
    return (
        _best_match(whole, part, scale, is_turned)
        for scale in scales
        for whole, part in zip(wholes, (second, first), strict=True)
        for is_turned in (False, True)
    )


def _edges(picture: Image.Image, zoom: float) -> NDArray[np.float32]:
    """Shrinks a picture and removes its slow changes, in which any two centred objects agree."""
    size = max(round(picture.width * zoom), 1), max(round(picture.height * zoom), 1)
    grey = np.asarray(picture.resize(size, Image.Resampling.BILINEAR), np.float32)
    return np.asarray(grey - ndimage.uniform_filter(grey, 7))


def _best_match(
    whole: NDArray[np.float32], part: Image.Image, scale: float, is_turned: bool
) -> float:
    """Returns the highest normalised cross-correlation, over all places and mirror images."""
    room = whole.shape if is_turned else whole.shape[::-1]
    template = _edges(part, scale * min(room[0] / part.width, room[1] / part.height))
    # Without its rim, whose filtered values depend on what was cut away.
    template = (template.T if is_turned else template)[1:-1, 1:-1]
    if template.size < 150:
        return 0.0
    mirrors = np.stack([template[::y, ::x].ravel() for y in (1, -1) for x in (1, -1)], axis=1)
    windows = sliding_window_view(whole, template.shape).reshape(-1, template.size)
    lengths = np.linalg.norm(windows, axis=1, keepdims=True) * np.linalg.norm(template)
    # A blank picture correlates with nothing.
    return float((windows @ mirrors / lengths.clip(template.size)).max())
