"""Which of an image's nested folders name its class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from components.core.errors import some
from components.core.folder_names import PHOTO_FOLDER
from components.example_gen.folder.split_names import split_in, split_named
from components.example_gen.folder.tree import Tree, stem_of
from components.example_gen.item import Item
from components.example_gen.listing import IGNORE, Listing

# Each image's folders, outermost first, by its path.
Folders = Mapping[str, Sequence[str]]

_STORAGE = re.compile(
    r"(\w*[ _-])?(batch|shard|part|chunk|fold|images?|imgs?|photos?|upload|task|job|session|run|lot"
    r"|patient|subject|case|study|series|video|clip|cam(era)?|station|shift|sn|serial"
    r"|kamera|schicht|charge|相机|工位|カメラ)[ _-]?\d+"
    r"|(19|20)\d\d([ _.-]?)[01]\d\5[0-3]\d.*"  # A date, in this form or the next line's.
    r"|20\d\d([_.年-]\d\d?[_.月-]\d\d?日?)|\d\d?[_.-]\d\d?[_.-]20\d\d(\D.*)?"
    r"|[12]\d[01]\d[0-3]\d[ _-][0-2]\d[0-5]\d[0-5]\d"
    r"|(shift|schicht)[ _-]?[a-d]|(day|night|early|late|fr\w+h|sp\w+t|nacht)[ _-]?(shift|schicht)"
    r"|[白夜早中晚]班",
    re.IGNORECASE,
)
_DAY_FOLDERS = re.compile(r"/20\d\d/[01]\d/[0-3]\d/")
_NUMBERED = re.compile(r"(?!class|type|grade|level|stage|defect)([a-z]{2,}[ _-]?)\d+", re.I)
_VERDICT = r"(?i)(?<![a-z])(n?ok|ng|n?io|pass|fail|good|bad)(?![a-z])"
_ALL_THE_DATA = re.compile(r"(jpeg)?images?|imgs?|data|data_?sets?", re.IGNORECASE)
_UNLABELLED = re.compile(r"_?(un(label+ed|annotated)|to[ _-]?label)", re.IGNORECASE)
_UNSORTED = re.compile(r"_?un(sorted|classified|sortiert)|[未待]分[类類]", re.IGNORECASE)
# CVAT exports its untagged images under this name. It is also a defect of bottles and boxes.
NO_LABEL = re.compile(r"_?no[ _-]?labels?", re.IGNORECASE)
_DEFECT = re.compile(r"^(ng|nok|bad|dents?)$|defect|damage|broken|crack|scratch|missing|reject")
_GOOD = re.compile(r"ok(ay)?|good|pass(ed)?|normal|healthy|no[ _-]?defects?|io|良品|合格", re.I)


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


def _have_verdicts(used: list[Item]) -> bool:
    """Says whether nearly all files are named as `1_OK` or `2_NG` is, and a class has both."""
    found = [(i.label, own[1]) for i in used if (own := re.search(_VERDICT, stem_of(i.path)))]
    kinds = {(label, has_good([word])) for label, word in found}
    return len(found) >= 0.9 * len(used) and len(kinds) > len(dict(kinds))


def _are_places(tree: Tree, used: list[Item], classes: list[str]) -> bool:
    """Says whether the classes are all storage, parts of a date, or parts that masks label."""
    start = len(tree.root) - len("/2024/03")  # The year and the month may be wrappers.
    if is_storage(classes) or all(_DAY_FOLDERS.search(tree.full(i.path), start) for i in used):
        return True
    series = {match and match[1] for match in map(_NUMBERED.fullmatch, classes)}
    return len(series) == 1 and None not in series and len(tree.masks.sure) >= len(used)


def _dividing(chains: set[tuple[str, ...]]) -> set[str]:
    """Returns a class's inner folders, or the words below a lone one, as in `set/set/ok`."""
    levels = [set(names) for names in zip(*chains, strict=False)]
    names = next((names for names in levels if len(names) > 1), levels[0])
    return levels[0] if re.search(r"\d", "".join(names)) else names


def ask_about_first_folders(tree: Tree, listing: Listing, by_path: Folders) -> None:
    """Asks where the first folders may be no classes, or the folders inside them may be."""
    used = listing.used
    first, last, joined = ({"data.class_folders": rule} for rule in ("first", "last", "all"))
    chains = defaultdict(set)
    nested = 0
    for item in used:
        own = meaningful(by_path.get(item.path, ()))
        own[1:] = (f for f in own[1:] if not item.source_split or split_in(f) != item.source_split)
        if len(own) > 1:
            chains[own[0]].add(tuple(own[1:]))
            nested += 1
    inner = {top: _dividing(own) for top, own in chains.items()}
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
    are_places = _are_places(tree, used, classes)
    places = classes if are_places else list(filter(_ALL_THE_DATA.fullmatch, classes))
    # Someone may have sorted the photos since the camera judged them.
    if not has_good([*classes, *times]) and _have_verdicts(used):
        message = "The files' names say whether a part passed, which may be the true label."
        listing.ask(message, classes, {"data.format": "filenames", "data.pattern": _VERDICT}, first)
    elif len(classes) > 1 and places:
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
