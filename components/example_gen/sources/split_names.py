"""What people call their splits, in cells, file names and folder names."""

import re

from components.example_gen.item import Item

NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_named(name: str) -> str | None:
    return NAMES.get(name.strip().lower())


def split_in(name: str) -> str | None:
    """Returns the split in a name such as `seg_train`, `training_set` or `test1`."""
    splits = {split for word in re.findall(r"[^\W\d_]+", name) if (split := split_named(word))}
    return splits.pop() if len(splits) == 1 else None


def split_of(path: str) -> str | None:
    """Returns the split that a path's outermost split folder names."""
    return next(filter(None, map(split_in, path.split("/")[:-1])), None)


def take_from_folders(items: list[Item]) -> None:
    """Takes the splits from folder names, if all images have one and no other split."""
    labelled = [item for item in items if item.label is not None or item.annotation]
    splits = {split_of(item.path) for item in labelled}
    if len(splits) > 1 and None not in splits and not any(item.source_split for item in items):
        for item in items:
            item.source_split = split_of(item.path)
