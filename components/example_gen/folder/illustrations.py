"""Finds the few pictures that are about a data set: a cover, or the figures of its README."""

import posixpath
import re
from collections import Counter
from typing import NamedTuple
from urllib.parse import unquote

_COVER = re.compile(
    r"(.*[ _-])?(cover|logo|banner|teaser|preview|overview|thumbnail|screenshot|samples?|examples?)"
    r"([ _-]\D*)?",
    re.IGNORECASE,
)
_DOCS_FOLDER = re.compile(r"docs?|assets|fig(ure)?s|readme.*", re.IGNORECASE)
# These may be classes too, so they count only beside the one folder that holds the data.
_REPOSITORY_FOLDER = re.compile(rf"{_DOCS_FOLDER.pattern}|fig|tools|scripts|src|static|icons", re.I)
# What a README shows in a folder of another name may be all the photos of a rare class.
_PICTURE_FOLDER = re.compile(
    rf"{_REPOSITORY_FOLDER.pattern}|im(g|age)s?|pic(ture)?s|media|res(ources)?|screenshots?|demo"
    r"|examples?|samples?|results?|plots|",
    re.IGNORECASE,
)
_FEW = 4
_MOST_SHOWN = 20


class Illustrations(NamedTuple):
    sure: set[str]
    possible: set[str]  # A README links to all of their folder, which may be a class.


def is_in_docs(path: str) -> bool:
    """Says whether a file lies in a folder such as `docs/` or `static/`."""
    return any(map(_REPOSITORY_FOLDER.fullmatch, path.split("/")[:-1]))


def find(images: list[str], documents: list[str], wrappers: list[str], prose: str) -> Illustrations:
    """Returns them, unless one of the `documents` has their name and so may label them.

    `prose` is the text of the folder's READMEs.
    """
    few = min(_FEW, len(images) // 5)
    sizes = Counter(path.rpartition("/")[0] for path in images)
    small = (folder for folder, size in sizes.items() if size <= few)
    docs = {folder for folder in small if any(map(_DOCS_FOLDER.fullmatch, folder.split("/")))}
    # A cover lies at the top, or above other folders of images.
    tops = {"", *map(posixpath.dirname, sizes)}
    parts = (path.rpartition("/") for path in images)
    pictures = {
        folder + slash + name
        for folder, slash, name in parts
        if folder in docs or (folder in tops and _COVER.fullmatch(name.rpartition(".")[0]))
    }
    # Among the photos of one folder of several, `soil_sample.jpg` is a photo too.
    found = Counter(map(posixpath.dirname, pictures))
    outermost = "", posixpath.commonpath([folder for folder in sizes if folder] or [""])
    mixed = {f for f in found if found[f] < sizes[f] and f not in outermost}
    pictures = {path for path in pictures if posixpath.dirname(path) not in mixed}
    pictures = pictures if len(pictures) <= 2 * few else set()
    # A README may show examples of a class too, but not all that a folder holds.
    most, prose = min(_MOST_SHOWN, len(images) // 5), unquote(prose)
    shown = {f for f, size in sizes.items() if size <= most and posixpath.basename(f) in prose}
    candidates = [path for path in images if path.rpartition("/")[0] in shown] if prose else []
    shown -= {posixpath.dirname(p) for p in candidates if posixpath.basename(p) not in prose}
    plain = {f for f in shown if is_in_docs(f) or _PICTURE_FOLDER.fullmatch(posixpath.basename(f))}
    pictures.update(path for path in candidates if posixpath.dirname(path) in plain)
    linked = {p for p in candidates if "/".join(p.split("/")[-2:]) in prose}
    possible = {path for path in linked if posixpath.dirname(path) in shown}
    if wrappers and any(folder.startswith(f"{wrappers[0]}/") for folder in sizes):
        others = [path for path in images if not path.startswith(f"{wrappers[0]}/")]
        beside = {path for path in others if _REPOSITORY_FOLDER.fullmatch(path.partition("/")[0])}
        pictures |= beside if 50 * len(beside) <= len(images) else set()
    annotated = {posixpath.splitext(path)[0] for path in documents} if pictures else set()
    sure = {path for path in pictures if posixpath.splitext(path)[0] not in annotated}
    return Illustrations(sure, possible - pictures)
