"""Finds the images that must share a split, by their paths."""

import posixpath
import re
from collections import defaultdict

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.item import Item
from components.example_gen.listing import Listing

# Roboflow names each augmented copy of a photo NAME.rf.HASH.
_COPY = re.compile(r"(.+?)\.rf\.\w{16,}")


def assign(listing: Listing, data: Data) -> None:
    if not data.group:
        _join_augmented_copies(listing)
    elif not any(item.group for item in listing.items):
        _by_pattern(listing.items, data.group)


def _by_pattern(items: list[Item], group: str) -> None:
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise InputError(f"data.group is no column, nor a regular expression: {error}.") from None
    for item in items:
        if match := pattern.search(item.path):
            item.group = text.name("/".join(filter(None, match.groups())) or match[0])
    if not any(item.group for item in items):
        raise InputError(
            f"data.group {group} is no column, and matches no path such as {items[0].path}. "
            r"For part7_1.jpg and part7_2.jpg, (part\d+)_ would do."
        )


def _join_augmented_copies(listing: Listing) -> None:
    by_photo = defaultdict(list)
    for item in listing.used:
        if ".rf." in item.path and (match := _COPY.match(posixpath.basename(item.path))):
            # Each class may have had a 1.jpg of its own.
            by_photo[text.name(posixpath.join(item.label or "", match[1]))].append(item)
    groups = {name: copies for name, copies in by_photo.items() if len(copies) > 1}
    for name, copies in groups.items():
        for item in copies:
            item.group = name
