"""Finds copies that are cropped, and perhaps mirrored or turned too, which thumbnails miss.

The embeddings propose pairs that are much nearer to each other than to anything else. Two photos of
like things can be that near too, so the pixels then decide.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import product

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
_KEPT_PICTURES = 4096  # Of about 40 kB each.
# Raise it when two pictures get other correlations than before.
MATCHES_VERSION = 1


class Grey:
    """A grey picture. It is read only if a comparison with it isn't known yet."""

    def __init__(self, name: str, read: Callable[[], Image.Image]) -> None:
        self.name, self._read = name, read
        self._edges: dict[tuple[int, int], NDArray[np.float32]] = {}

    @cached_property
    def picture(self) -> Image.Image:
        return self._read()

    def edges(self, zoom: float) -> NDArray[np.float32]:
        """Shrinks it and removes its slow changes, in which any two centred objects agree."""
        width, height = (max(round(side * zoom), 1) for side in self.picture.size)
        if (size := (width, height)) not in self._edges:
            grey = np.asarray(self.picture.resize(size, Image.Resampling.BILINEAR), np.float32)
            self._edges[size] = grey - ndimage.uniform_filter(grey, 7)
        return self._edges[size]


class Matches:
    """Compares pictures, and remembers each result by the two pictures' names.

    `earlier` is the `used` of an earlier search, in which the same names meant the same pictures.
    """

    def __init__(self, earlier: Mapping[tuple[str, str], list[float]] | None = None) -> None:
        self._earlier = earlier or {}
        self.used: dict[tuple[str, str], list[float]] = {}

    def of(self, first: Grey, second: Grey, scales: int) -> Iterator[float]:
        """Yields four correlations at each scale: of each in the other, upright and turned."""
        names = first.name, second.name
        known = self.used.setdefault(names, list(self._earlier.get(names, ())))
        orders = (first, second), (second, first)
        steps = product(_SCALES[:scales], orders, (False, True))
        for step, (scale, (outer, inner), is_turned) in enumerate(steps):
            if step == len(known):
                known.append(_best_match(outer, inner, scale, is_turned))
            yield known[step]


def pairs(
    near: Neighbours,
    folder: str,
    rows: Sequence[int],
    names: Sequence[str] = (),
    matches: Matches | None = None,
) -> Iterator[tuple[int, int]]:
    """Yields each pair of copies, by their places in `near`.

    `rows` are those examples' numbers in Transform's `folder`, counted over all splits. `names`
    are what `matches` knows them by.
    """
    read, matches = _reader(folder), matches or Matches()

    @lru_cache(maxsize=_KEPT_PICTURES)
    def picture(place: int) -> Grey:
        return Grey(names[place] if names else str(place), partial(read, rows[place]))

    misses = max(_LEAST_MISSES, _MISSES_PER_EXAMPLE * len(rows))
    for first, second in _candidates(near):
        unlike = map(picture, near.rows[first, -_CONTROLS:].tolist())
        if is_copy(picture(first), picture(second), unlike, matches):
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
    stored = records.RecordSeeker()
    shards = [s for own in transformed.Transformed.load(folder).shards.values() for s in own]
    starts = np.cumsum([0, *(shard.examples for shard in shards)])

    def read(row: int) -> Image.Image:
        place = int(np.searchsorted(starts, row, "right")) - 1
        record = stored.at(files.join(folder, shards[place].path), row - starts[place])
        picture = Image.open(io.BytesIO(records.parse(record)[transformed.IMAGE][0]))
        picture.draft("L", (2 * _SIDE, 2 * _SIDE))
        return picture.convert("L")

    return read


def is_copy(
    first: Grey, second: Grey, controls: Iterable[Grey] = (), matches: Matches | None = None
) -> bool:
    """Says whether either picture is a part of the other, in any of its eight orientations.

    `controls` are pictures that are like the first, and no copies of it.
    """
    matches = matches or Matches()
    good = (own for own in matches.of(first, second, len(_SCALES)) if own > _LEAST_CORRELATION)
    if (best := next(good, None)) is None:
        return False
    usual = max((max(matches.of(first, other, 1)) for other in controls), default=0.0)
    least = 1 - _SHARE_OF_CONTROLS * (1 - usual)
    return usual < _ALL_ALIKE and (best > least or any(match > least for match in good))


def _best_match(outer: Grey, inner: Grey, scale: float, is_turned: bool) -> float:
    """Returns the highest normalised cross-correlation, over all places and mirror images."""
    whole, (width, height) = outer.edges(_SIDE / max(outer.picture.size)), inner.picture.size
    room = whole.shape if is_turned else whole.shape[::-1]
    template = inner.edges(scale * min(room[0] / width, room[1] / height))
    # Without its rim, whose filtered values depend on what was cut away.
    template = (template.T if is_turned else template)[1:-1, 1:-1]
    if template.size < 150:
        return 0.0
    mirrors = np.array([template[::y, ::x] for y in (1, -1) for x in (1, -1)]).reshape(4, -1)
    windows = sliding_window_view(whole, template.shape).reshape(-1, template.size)
    lengths = np.sqrt(np.vecdot(windows, windows) * np.vecdot(mirrors[0], mirrors[0]))
    # A blank picture correlates with nothing.
    return float((mirrors @ windows.T / np.maximum(lengths, template.size)).max())
