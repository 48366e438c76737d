"""Asks about classes that may be none: misspellings, masks, and folders of copies or results.

A class that `data.rename` gives its own name is meant, and isn't asked about again.
"""

import posixpath
import re
from collections import Counter, defaultdict

from components.core.errors import count, some
from components.core.recipe.data import Data
from components.example_gen.folder.tree import Tree, stem_of
from components.example_gen.item import Item
from components.example_gen.listing import IGNORE, Listing

_BY_PRODUCT = re.compile(
    r"_?(thumbs?|thumbnails?|previews?|backups?|bak|te?mp|cached?|outputs?|results?|runs|plots"
    r"|predictions?|figures|assets|samples|examples|augmented|resized|overlays|depth|visuali[sz]ations?"
    r"|.+[ _-](copy|backup|bak|thumbs|resized|augmented)( \(?\d\)?)?|.+ \(\d\)|new folder)",
    re.IGNORECASE,
)
_RENDITION = re.compile(
    r"(.+)[ _.-](depth|thumb(nail)?|preview|overlay|annotated|marked|heatmap|pred|result|vis)", re.I
)


def ask(tree: Tree, data: Data, listing: Listing) -> None:
    meant = {old for old, new in data.rename.items() if old == new}
    items = [item for item in listing.used if item.label and item.label not in meant]
    _ask_about_spellings(listing, meant)
    if listing.format not in ("folders", "filenames"):
        return
    flat = [item for item in items if item.path in tree.masks.possible]
    message = "have a few flat values, unlike the photos, so they may be masks."
    _ask_whether_meant(listing, flat, f"{count(len(flat), 'image')} {message}")
    made = _by_products(items, data) if listing.format == "folders" else []
    folders = some(sorted({posixpath.dirname(item.path) for item in made}))
    _ask_whether_meant(listing, made, f"The images in {folders} may be copies or results.")
    stems = {posixpath.splitext(item.path)[0]: item for item in items}
    matches = filter(None, map(_RENDITION.fullmatch, stems))
    made = [stems[match[0]] for match in matches if match[1] in stems]
    message = "are named for another image, as its previews, overlays or depth maps would be."
    _ask_whether_meant(listing, made, f"{count(len(made), 'image')} {message}")


def _ask_whether_meant(listing: Listing, items: list[Item], message: str) -> None:
    paths, labels = [item.path for item in items], sorted({str(item.label) for item in items})
    listing.ask(message, paths, {IGNORE: paths}, {"data.rename": {name: name for name in labels}})


def _by_products(items: list[Item], data: Data) -> list[Item]:
    """Returns the images in folders that are named as by-products, or repeat the one above."""
    by_folder = defaultdict(list)
    for item in items:
        by_folder[posixpath.dirname(item.path)].append(item)

    def is_named_so(folder: str) -> bool:
        return any(_BY_PRODUCT.fullmatch(n) and n not in data.rename for n in folder.split("/"))

    def repeats_above(folder: str) -> bool:
        above = {stem_of(item.path) for item in by_folder.get(posixpath.dirname(folder), ())}
        return bool(above) and all(stem_of(item.path) in above for item in by_folder[folder])

    # A name that all the folders have is that of the data set, or of its layout.
    named = {folder for folder in by_folder if is_named_so(folder)}
    named = named if len(named) < len(by_folder) else set()
    return [i for f, own in by_folder.items() if f in named or repeats_above(f) for i in own]


def _ask_about_spellings(listing: Listing, meant: set[str]) -> None:
    """Asks about classes that differ only in letter case, in spaces or in a number's zeros."""
    sizes: Counter[str] = Counter()
    for item in listing.used:
        sizes.update([item.label] if item.label else (own.name for own in item.listed_objects))
    spellings = defaultdict(list)
    for label, _ in sorted(sizes.items(), key=lambda entry: (-entry[1], entry[0])):
        # Single letters are classes in both cases, as in handwriting.
        plain = re.sub(r"(?<=[^\W\d])[ _-]+(?=\w)", "", label.casefold()) if label[1:] else label
        spellings[plain.lstrip("0") or "0" if plain.isdigit() else plain].append(label)
    alike = [own for own in spellings.values() if len(own) > 1 and meant.isdisjoint(own[1:])]
    listing.ask(
        "Some classes differ only in their spelling.",
        [" and ".join(own) for own in alike],
        {"data.rename": {name: usual for usual, *others in alike for name in others}},
        {"data.rename": {name: name for _, *others in alike for name in others}},
    )
