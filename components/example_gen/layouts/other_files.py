"""Tells the logs and reports that gather in a data folder from files that may hold labels."""

import io
import re
import zipfile
from collections.abc import Collection

from components.example_gen.folder.tree import Tree, is_image, once_per_tree, stem_of, suffix_of

SPREADSHEETS = (".xls", ".xlsm", ".ods", ".numbers")
CELL = re.compile(r"[^\s\"',;|<>=\[\]{}]+")  # A value in a text of any format.
_DATE = r"(?:19|20)\d\d[-_./]?[01]\d[-_./]?[0-3]\d"
_MOMENT = re.compile(rf"{_DATE}|\d\d?:\d\d(:\d\d([.,]\d+)?)?")
_MOST_BYTES = 4 << 20


def has_number_of_an_image(tree: Tree, path: str) -> bool:
    """Says whether a file is numbered as an image is. A date says so only with all else."""
    stem = stem_of(path)
    numbers, known = _numbers(stem), _numbers_of_images(tree)
    if re.search(_DATE, stem):
        return numbers in known
    return (max(numbers, key=len),) in known


def _numbers(stem: str) -> tuple[str, ...]:
    return tuple(number.lstrip("0") for number in re.findall(r"\d+", stem))


@once_per_tree
def _numbers_of_images(tree: Tree) -> set[tuple[str, ...]]:
    """Returns the numbers of each image's name: together, and each alone unless it has a date."""
    known = set(map(_numbers, tree.stems))
    undated = (stem for stem in tree.stems if not re.search(_DATE, stem))
    return known | {(number,) for stem in undated for number in _numbers(stem)}


def may_name_images(tree: Tree, path: str) -> bool:
    """Says whether a spreadsheet that isn't read has names of images, or can't be searched."""
    if suffix_of(path) not in SPREADSHEETS:
        return False
    content = tree.head(path, _MOST_BYTES)
    if suffix_of(path) != ".xls":
        member = "content.xml" if suffix_of(path) == ".ods" else "xl/sharedStrings.xml"
        try:
            with zipfile.ZipFile(io.BytesIO(content)).open(member) as file:
                content = file.read(_MOST_BYTES)
        except Exception:  # A damaged archive raises almost anything.
            return True
    # Without its zeros, UTF-16 in Latin letters reads as Latin-1.
    words = set(re.findall(r"[\w.()-]+", content.replace(b"\0", b"").decode("latin-1")))
    names = [w for w in words if is_image(w) or (not w.isdigit() and tree.has_stem(w))]
    return len(names) >= min(3, len(tree.images))


def is_log(head: str, classes: Collection[str]) -> bool:
    """Says whether each line that names an image has a time, and else says the same of them all."""
    said = set()
    for line in head.splitlines()[:-1] or [head]:
        cells = CELL.findall(line)
        rest = [cell for cell in cells if not is_image(cell) and not _MOMENT.search(cell)]
        if any(map(is_image, cells)):
            if not _MOMENT.search(line):
                return False
            # A single digit may be a class's number. Longer numbers are counts and measures.
            said.add(tuple(re.sub(r"[\d.]{2,}", "", cell) for cell in rest))
    return len(said) == 1 and set(classes).isdisjoint(*said)
