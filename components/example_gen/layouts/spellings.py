"""Asks about classes that may be slips: another spelling of a class, or a missing value's mark."""

import re
import unicodedata
from collections import Counter, defaultdict

from components.core.recipe.data import Data
from components.example_gen.listing import Listing
from components.example_gen.tables.label_columns import FLOAT_FORM

# As R, pandas, databases and spreadsheets write them. `None`, `-` and `Na` are often classes.
_NO_VALUE = set("NA N/A n/a <NA> nan NaN null NULL ? #N/A #NV #REF! #VALUE! #NAME? #DIV/0!".split())


def ask(data: Data, listing: Listing) -> None:
    """A class that `data.rename` gives its own name is meant, and isn't asked about again."""
    meant = {old for old, new in data.rename.items() if old == new}
    sizes: Counter[str] = Counter()
    for item in listing.used:
        sizes.update([item.label] if item.label else (own.name for own in item.listed_objects))
    if listing.label_files:
        _ask_about_missing_values(data, listing, set(sizes))
    spellings = defaultdict(list)
    for label, _ in sorted(sizes.items(), key=lambda entry: (-entry[1], entry[0])):
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")
        folded = whole[1] if (whole := FLOAT_FORM.fullmatch(folded)) else folded
        # Single letters are classes in both cases, as in handwriting.
        plain = re.sub(r"(?<=[^\W\d])[ _-]+(?=\w)", "", folded) if label[1:] else label
        spellings[plain.lstrip("0") or "0" if plain.isdigit() else plain].append(label)
    alike = [own for own in spellings.values() if len(own) > 1 and meant.isdisjoint(own[1:])]
    signed = [own for own in alike if len({bool(re.search(r"-\d", name)) for name in own}) > 1]
    for groups, how in (([g for g in alike if g not in signed], "spelling"), (signed, "sign")):
        merged = {name: usual for usual, *others in groups for name in others}
        apart = {name: name for name in merged}
        merged |= {old: merged[new] for old, new in data.rename.items() if new in merged}
        # A hyphen before a number may be a minus, as in T-5 beside T5.
        answers = (apart, merged) if groups is signed else (merged, apart)
        listing.ask(
            f"Some classes differ only in their {how}.",
            [" and ".join(own) for own in groups],
            *({"data.rename": names} for names in answers),
        )


def _ask_about_missing_values(data: Data, listing: Listing, classes: set[str]) -> None:
    targets = (own for item in listing.used for own in (item.targets or {}).values())
    names = classes.union(value for own in targets for value in own if isinstance(value, str))
    marks = sorted((names & _NO_VALUE).difference(data.rename.values()))
    listing.ask(
        "Some labels may stand for a missing value, or be classes.",
        marks,
        {"data.rename": dict.fromkeys(marks)},
        {"data.rename": {mark: mark for mark in marks}},
    )
