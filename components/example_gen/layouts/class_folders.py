"""Which of an image's nested folders name its class."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from components.core.errors import some
from components.example_gen.folder.masks import PHOTO_FOLDER
from components.example_gen.folder.split_names import split_in, split_named
from components.example_gen.listing import Listing

# Each image's folders, outermost first, by its path.
Folders = Mapping[str, Sequence[str]]

_STORAGE = re.compile(
    r"(\w*[ _-])?(batch|shard|part|chunk|fold|images?|imgs?|photos?|upload|task|job)[ _-]?\d+", re.I
)
_UNLABELLED = re.compile(
    r"_?(un(label+ed|sorted|classified|annotated)|no[ _-]?labels?|to[ _-]?label)"
)


def is_storage(names: Iterable[str]) -> bool:
    """Says whether folders are named as `batch_1` is, for where files are kept."""
    return all(_STORAGE.fullmatch(name) or PHOTO_FOLDER.fullmatch(name) for name in names)


def is_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(name.lower()))


def meaningful(folders: Sequence[str]) -> list[str]:
    """Drops the folders below the first that are named `images`, or for a split."""
    inner = (f for f in folders[1:] if not PHOTO_FOLDER.fullmatch(f) and not split_named(f))
    return [*folders[:1], *inner]


def are_under_initials(by_path: Folders) -> bool:
    """Says whether the classes are filed by their first letter, as in `a/abbey`."""
    tops = {tuple(folders[:2]) for folders in by_path.values()}
    is_filed = all(re.match(r"([^\W\d])/\1[^\W\d]", "/".join(top), re.IGNORECASE) for top in tops)
    return is_filed and len(tops) > len({top[0] for top in tops})


def class_of(folders: Sequence[str], rule: str) -> str | None:
    """Returns the class that a value of `data.class_folders` gives."""
    own = meaningful(folders)
    chosen = {"first": own[:1], "last": own[-1:], "all": own, "below_first": own[1:]}[rule]
    return "/".join(chosen) or None


def doubt_first_folders(listing: Listing, by_path: Folders) -> None:
    """Warns where the first folders may be no classes, or the folders inside them may be."""
    used = listing.used
    classes = sorted({item.label for item in used if item.label})
    if len(classes) > 1 and is_storage(classes):
        listing.doubt(
            f"The classes are {some(classes)}, which look like places to keep files. Give the "
            "labels with data.labels or, if these are classes, set data.class_folders to first.",
            classes,
        )
    inner = defaultdict(set)
    nested = 0
    for item in used:
        own = meaningful(by_path.get(item.path, ()))
        own[1:] = (f for f in own[1:] if not item.source_split or split_in(f) != item.source_split)
        if len(own) > 1:
            inner[own[0]].add(own[1])
            nested += 1
    divided = {top: sorted(names) for top, names in inner.items() if len(names) > 1}
    divided = {top: names for top, names in divided.items() if not is_storage(names)}
    if divided and 3 * nested > len(used):
        top, names = min(divided.items())
        listing.doubt(
            f"The class {top} has the folders {some(names)}, which are merged into it. If those "
            f"are the classes, set data.class_folders to last ({names[0]}) or all "
            f"({top}/{names[0]}). If not, set it to first.",
            sorted(divided),
        )
