"""Which of an image's nested folders name its class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from components.core.errors import some
from components.core.folder_names import PHOTO_FOLDER
from components.example_gen.folder.split_names import split_in, split_named
from components.example_gen.listing import IGNORE, Listing

# Each image's folders, outermost first, by its path.
Folders = Mapping[str, Sequence[str]]

_STORAGE = re.compile(
    r"(\w*[ _-])?(batch|shard|part|chunk|fold|images?|imgs?|photos?|upload|task|job|session|run|lot"
    r"|patient|subject|case|study|series|video|clip|cam(era)?)[ _-]?\d+"
    r"|(19|20)\d\d([ _.-]?)[01]\d\5[0-3]\d.*",  # A date.
    re.IGNORECASE,
)
_ALL_THE_DATA = re.compile(r"(jpeg)?images?|imgs?|data|data_?sets?", re.IGNORECASE)
_UNLABELLED = re.compile(r"_?(un(label+ed|annotated)|to[ _-]?label)", re.IGNORECASE)
_UNSORTED = re.compile(r"_?un(sorted|classified)", re.IGNORECASE)
# CVAT exports its untagged images under this name. It is also a defect of bottles and boxes.
NO_LABEL = re.compile(r"_?no[ _-]?labels?", re.IGNORECASE)
_DEFECT = re.compile(r"^(ng|nok|bad|dents?)$|defect|damage|broken|crack|scratch|missing|reject")
_GOOD = re.compile(r"ok(ay)?|good|pass(ed)?|normal|healthy|no[ _-]?defects?", re.IGNORECASE)


def is_storage(names: Iterable[str]) -> bool:
    """Says whether folders are named as `batch_1` is, for where files are kept."""
    return all(_STORAGE.fullmatch(name) or PHOTO_FOLDER.fullmatch(name) for name in names)


def is_unlabelled(name: str) -> bool:
    """Says whether a folder is named for images that have no label yet."""
    return bool(
        _UNLABELLED.fullmatch(name) or _UNSORTED.fullmatch(name) or NO_LABEL.fullmatch(name)
    )


def surely_unlabelled(names: set[str]) -> set[str]:
    """Returns the names that can't be classes. A bottle may be `unlabeled`, or `mislabeled`."""
    plain = set(filter(_UNLABELLED.fullmatch, names))
    others = (name for name in names - plain if not NO_LABEL.fullmatch(name))
    return set() if any("label" in name.lower() for name in others) else plain


def may_be_defects(names: set[str]) -> bool:
    """Says whether `no_label` beside these classes is more likely a defect than unlabelled."""
    return len(names) < 2 or has_good(names) or any(_DEFECT.search(name.lower()) for name in names)


def has_good(names: Iterable[str]) -> bool:
    """Says whether one of the folders is named as the class of good parts often is."""
    return any(map(_GOOD.fullmatch, names))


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


def ask_about_first_folders(listing: Listing, by_path: Folders) -> None:
    """Asks where the first folders may be no classes, or the folders inside them may be."""
    used = listing.used
    first, last, joined = ({"data.class_folders": rule} for rule in ("first", "last", "all"))
    inner = defaultdict(set)
    nested = 0
    for item in used:
        own = meaningful(by_path.get(item.path, ()))
        own[1:] = (f for f in own[1:] if not item.source_split or split_in(f) != item.source_split)
        if len(own) > 1:
            inner[own[0]].add(own[1])
            nested += 1
    classes = sorted({item.label for item in used if item.label})
    times = Counter(name for names in inner.values() for name in names)
    # Folders that recur in the classes may be classes. Numbered ones that don't are parts or days.
    recur = 2 * len(times) <= times.total()
    # Each site or patient may have only one of the classes.
    is_shared = 1 < len(times) < times.total() and not is_storage(times)
    is_one_each = is_shared and times.total() == len(inner)
    is_inner = recur or len(classes) == 1 or is_one_each
    if has_good(classes) != has_good(times):
        is_inner = has_good(times)
    divided = {
        top: sorted(names)
        for top, names in inner.items()
        if len(names) > 1 and not is_storage(names)
        if recur or len({re.sub(r"[\d\W_]+", "", name) for name in names}) > 1
        if recur or 2 * sum(bool(re.search(r"\d\d", name)) for name in names) <= len(names)
    }
    mirrors = [top for top, own in inner.items() if len(own) > 1 and own <= {*classes} - {top}]
    # A repository may keep its one tree of classes beside folders of other pictures.
    trees = [top for top, names in inner.items() if len(names) > 1]
    trees = list(filter(_ALL_THE_DATA.fullmatch, trees)) or trees
    rest = [item.path for item in used if item.label not in trees] if len(trees) == 1 else []
    alone = [{IGNORE: rest}] * bool(rest and 5 * len(rest) < len(used))
    places = classes if is_storage(classes) else list(filter(_ALL_THE_DATA.fullmatch, classes))
    if len(classes) > 1 and places:
        message = f"Some classes may only be places to keep files: {some(places)}."
        listing.ask(message, classes, *alone, *[last] * (len(times) > 1), first)
    elif mirrors:
        copies = [item.path for item in used if item.label in mirrors]
        message = f"The folders in {some(mirrors)} are named as the classes, and may hold copies."
        listing.ask(message, mirrors, {IGNORE: copies}, last, first)
    elif (divided or is_one_each) and 3 * nested > len(used):
        top, names = min(divided.items(), default=("", sorted(times)))
        whose = f"The class {top} has" if top else "The classes have"
        listing.ask(
            f"{whose} the folders {some(names)}, which may be the true classes.",
            [f"{top}/{name}" for top, names in sorted(inner.items()) for name in sorted(names)],
            *([last, first] if is_inner else [first, last]),
            joined,
            *alone,
        )
