"""ImageNet's CLS-LOC tree, as Kaggle's download unpacks.

It has `Data/CLS-LOC/` and `Annotations/CLS-LOC/`. The label is the folder in train, and the XML or
`LOC_val_solution.csv` in val. `test/` is left out. `LOC_synset_mapping.txt` gives the classes'
words.
"""

import posixpath
import re

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.example_gen.folder.tree import Tree, key
from components.example_gen.item import Annotation, Drawn
from components.example_gen.listing import Listing, unlabelled
from components.example_gen.tables.table import read_list, read_table

_MAPPING = "LOC_synset_mapping.txt"
_SOLUTION = "LOC_val_solution.csv"


def _base(tree: Tree) -> str | None:
    return next((b for b in ("", "ILSVRC/") if f"{b}Data/CLS-LOC/train" in tree.folders), None)


def fits(tree: Tree, data: Data) -> bool:
    return _base(tree) is not None


def _beside(tree: Tree, name: str) -> str | None:
    """Kaggle puts its tables beside ILSVRC/, and people point at either folder."""
    above = posixpath.basename(tree.root) == "ILSVRC" and tree.item(f"../{name}", None).size >= 0
    return (
        tree.texts.get(name.lower())
        or tree.texts.get(f"ilsvrc/{name.lower()}")
        or (f"../{name}" if above else None)
    )


def synset_words(tree: Tree) -> dict[str, str]:
    path = _beside(tree, _MAPPING)
    lines = [line.split(maxsplit=1) for _, line in read_list(tree.read_text(path))] if path else []
    return {parts[0]: parts[1].split(",")[0].strip() for parts in lines if len(parts) == 2}


def read(tree: Tree, data: Data) -> Listing:
    base = _base(tree)
    if base is None:
        raise InputError(f"{tree.root} has no Data/CLS-LOC/train/, so it isn't an ILSVRC tree.")
    table = data.labels or _beside(tree, _SOLUTION)
    solution = _solution(tree, table)
    prefix = f"{base}Data/CLS-LOC/"
    items = []
    for path in tree.images:
        split, _, rest = path.removeprefix(prefix).partition("/")
        if not path.startswith(prefix) or split not in ("train", "val"):
            continue
        folder, name = rest.partition("/")[0] if "/" in rest else None, posixpath.basename(rest)
        annotations = f"{base}Annotations/CLS-LOC/{split}"
        # People sort val's images into synset folders, and leave its XML flat.
        item = tree.item(path, folder, split, f"{annotations}/{rest}")
        if split == "val" and not item.annotation:
            item = tree.item(path, folder, split, f"{annotations}/{name}")
            item.listed_annotation = None if item.annotation else solution.get(key(name))
        items.append(item)
    val = [item for item in items if item.source_split == "val"]
    if val and not any(item.has_labels for item in val):
        raise unlabelled(
            tree.full(prefix + "val"),
            len(val),
            f"Add Annotations/CLS-LOC/val/ or {_SOLUTION}, or sort them into synset folders.",
        )
    for_val = table if any(item.listed_annotation for item in val) else "Annotations/"
    labelled_by = f"the folder names and {for_val}"
    listing = Listing(items, True, class_names=synset_words(tree), labelled_by=labelled_by)
    listing.other_files = [path for path in (table, _beside(tree, _MAPPING)) if path]
    # The folders say all that the lists of images do.
    lists = (path for name, path in tree.texts.items() if re.search("imagesets/|loc_", name))
    listing.unused_files = [*lists, *tree.xml.values()]
    return listing


def _solution(tree: Tree, path: str | None) -> dict[str, Annotation]:
    if path is None:
        return {}
    table = read_table(tree.full(path), tree.read_text(path), ["ImageId"])
    if table is None:
        raise InputError(f"{tree.full(path)} needs the columns ImageId and PredictionString.")
    images, boxes = (table.require(name, "ILSVRC") for name in ("ImageId", "PredictionString"))
    by_key = {}
    for row in table.rows:
        words = row.cell(boxes).split()
        objects = []
        try:
            for start in range(0, len(words), 5):
                x0, y0, x1, y1 = map(float, words[start + 1 : start + 5])
                objects.append(Drawn(words[start], (x0, y0, x1, y1)))
        except ValueError:
            raise InputError(
                f"{table.path}, line {row.line}, must give a synset and four numbers for each box."
            ) from None
        by_key[key(row.cell(images))] = Annotation(None, tuple(objects))
    return by_key
