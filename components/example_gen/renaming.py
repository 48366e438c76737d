"""Applies `data.rename`, which merges classes and leaves others out."""

from collections.abc import Mapping

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.example_gen.item import Annotation, Drawn, Item, LeftOut
from components.example_gen.listing import Listing

Names = Mapping[str, str | None]


def apply(listing: Listing, data: Data) -> None:
    """Renames the classes that the listing knows. An image's own file is renamed as it is read."""
    if not data.rename:
        return
    _check_names(listing, data)
    for item in listing.used:
        _rename(item, data)
    if keys := listing.record_keys:
        classes = tuple(data.rename.get(name, name) or "" for name in keys.classes)
        listing.record_keys = keys._replace(classes=classes)


def _check_names(listing: Listing, data: Data) -> None:
    """Names the keys that are no class. A class may be gone, so that alone is no error."""
    known = listing.classes | set(listing.record_keys.classes if listing.record_keys else ())
    for item in listing.used if data.targets else ():
        known.update(str(value) for values in (item.targets or {}).values() for value in values)
    new_names = {new for old, new in data.rename.items() if old != new}
    unknown = sorted(data.rename.keys() - known - new_names)
    spellings = {name.casefold(): name for name in known - {*data.rename, *data.rename.values()}}
    for name in unknown:
        if meant := spellings.get(name.casefold()):
            raise InputError(f"data.rename: there is no class {name}. Did you mean {meant}?")
    if not any(item.annotation and item.label is None for item in listing.used):
        listing.warn("data.rename names classes that no image has.", unknown)


def _rename(item: Item, data: Data) -> None:
    names = data.rename
    is_left_out = item.label in names and names[str(item.label)] is None
    item.label = names.get(str(item.label)) or item.label if item.label else item.label
    if item.listed_annotation:
        item.listed_annotation = of_annotation(item.listed_annotation, names)
    for target in data.targets:
        if item.targets and target.task != "regression":
            new = {names.get(str(value), str(value)) for value in item.targets[target.label]}
            is_left_out |= None in new and target.task == "classification"
            item.targets[target.label] = sorted(name for name in new if name is not None)
    if is_left_out:
        item.set_aside("left_out", "has a class that data.rename leaves out")


def of_annotation(annotation: Annotation, names: Names) -> Annotation:
    def renamed(drawn: Drawn) -> Drawn:
        name = names.get(drawn.name, drawn.name)
        return LeftOut("", None) if name is None else drawn._replace(name=name)

    return annotation._replace(objects=tuple(map(renamed, annotation.objects)))
