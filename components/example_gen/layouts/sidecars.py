"""Pairs each image with the annotation file that has its name, in whichever folder that is."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from components.example_gen.folder.split_names import split_of
from components.example_gen.folder.tree import Tree, key, stem_of

_SAMPLE = 20


def pair(tree: Tree, paths: Iterable[str]) -> dict[str, str]:
    """Returns the file of each photo that has one among `paths`.

    A folder of files belongs to one folder of photos, so a file whose photo was deleted takes no
    other of the same name. Only a name that occurs once is looked for in every folder.
    """
    photos: dict[str, dict[str, str]] = defaultdict(dict)  # By stem, then by folder.
    for path in tree.photos:
        folder, name = posixpath.split(path)
        photos[key(name)][folder] = path
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[posixpath.dirname(path)].append(path)
    ranked = []
    for folder, own in by_folder.items():
        places = [photos.get(key(stem_of(path)), {}) for path in own]
        sample = [place for place in places if place][:_SAMPLE]
        likeness = {other: _likeness(folder, other) for place in sample for other in place}
        best = [other for other in likeness if likeness[other] == max(likeness.values())]
        for path, place in zip(own, places, strict=True):
            other = folder if folder in place else next(iter(place), "")
            if folder not in place and len(place) > 1:
                other = best[0] if len(best) == 1 else folder
            if other in place and len({split_of(path), split_of(place[other])} - {None}) < 2:
                ranked.append((_likeness(folder, other), place[other], path))
    return {image: path for _, image, path in sorted(ranked)}


def _likeness(folder: str, other: str) -> tuple[bool, bool, int]:
    first, second = (set(re.findall(r"[^\W_]+", name.lower())) for name in (folder, other))
    return folder == other, split_of(f"{folder}/") == split_of(f"{other}/"), len(first & second)
