"""Says which examples belong together, and makes folds that keep them together.

The crops of one image, the images of one `data.group`, and copies of one picture are one group.
Any of them would give away the label of another, so they count as one trial in each test.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from components.core.registry import seen
from components.core.related import copies
from components.core.storage import files

_FOLDS = 5
Rows = NDArray[np.int64]


def of_examples(
    folder: str, digests: Iterable[str], cropped: Sequence[tuple[str, str]] = ()
) -> NDArray[Any]:
    """Returns the group of each example, given its image's digest and Transform's `folder`.

    `cropped` are the digests of further pairs of copies, which only embeddings can find.
    """
    listed = pd.Series(list(digests))
    if (version := files.info(files.join(folder, seen.FILES))) is None:
        return np.asarray(listed)
    groups = _stored_groups(folder, version)
    pairs = groups.index.get_indexer([digest for pair in cropped for digest in pair])
    return np.asarray(listed.map(pd.Series(joined(groups, pairs), groups.index)))


@functools.lru_cache(maxsize=1)
def _stored_groups(folder: str, _version: files.FileInfo) -> pd.Series:
    return of_images(seen.load_files(folder)).group


def of_images(images: pa.Table) -> pd.DataFrame:
    """Returns, by digest, each image's `group`, and the `original` that its copies share.

    `images` has the columns `digest`, `group` and, unless an earlier release wrote it, `thumbnail`.
    """
    wanted = ["digest", "group", "thumbnail"]
    rows = images.select([n for n in wanted if n in images.column_names]).to_pandas()
    rows = rows.reindex(columns=wanted)
    drawn = rows.dropna(subset="thumbnail").drop_duplicates("digest")
    pairs = drawn.index.to_numpy()[copies.pairs(drawn.thumbnail.tolist())]
    originals = joined(pd.factorize(rows.digest)[0], pairs)
    # Each row is paired with the first of its copies.
    firsts = pd.Series(rows.index).groupby(originals).transform("first")
    names = rows.group.where(rows.group.notna(), rows.digest)
    groups = joined(names, np.stack([rows.index, firsts], axis=1))
    table = pd.DataFrame({"group": groups, "original": originals}, index=rows.digest)
    return table[~table.index.duplicated()]


def joined(groups: ArrayLike, pairs: ArrayLike) -> NDArray[Any]:
    """Merges the groups of each pair of rows. A merged group keeps the least of its names."""
    numbers, names = pd.factorize(np.asarray(groups), sort=True)
    firsts, seconds = numbers[np.asarray(pairs, int).reshape(-1, 2)].T
    graph = coo_array((np.ones(len(firsts)), (firsts, seconds)), shape=(len(names),) * 2)
    components = connected_components(graph, directed=False)[1]
    least = np.unique(components, return_index=True)[1]
    return np.asarray(names[least[components]][numbers])


def folds(groups: Sequence[Any] | NDArray[Any], number: int = _FOLDS) -> list[tuple[Rows, Rows]]:
    """Returns each fold's rows to train on and to score. A single group gives no folds."""
    from sklearn.model_selection import GroupKFold

    if (number := min(number, len(set(groups)))) < 2:
        return []
    return list(GroupKFold(number).split(groups, groups=groups))
