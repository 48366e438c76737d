"""What people call their splits, in cells, file names and folder names."""

import posixpath
import re
from functools import lru_cache

from components.example_gen.item import Item

NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
    **dict.fromkeys(["训练", "训练集", "訓練", "学習"], "train"),
    **dict.fromkeys(["验证", "验证集", "検証", "validierung"], "val"),
    **dict.fromkeys(["测试", "测试集", "テスト"], "test"),
}
HELD_OUT = ("val", "test")
_COMPOUND = re.compile(r"(.+?)(?:set|data|list|files|images|imgs)")


def split_named(name: str) -> str | None:
    return NAMES.get(name.strip().lower())


@lru_cache(maxsize=1 << 12)
def split_in(name: str) -> str | None:
    """Returns the split in a name such as `seg_train`, `TrainImages`, `testset` or `test1`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = [match[1] if (match := _COMPOUND.fullmatch(word)) else word for word in words]
    splits = {"train" if stem == "trainval" else split_named(stem) for stem in stems} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_of(path: str) -> str | None:
    """Returns the split that a path's outermost split folder names."""
    return next(filter(None, map(split_in, path.split("/")[:-1])), None)


def split_of_file(path: str) -> str | None:
    """Returns the split that a table or list is for, by its own name or else by its folder."""
    return split_in(posixpath.splitext(posixpath.basename(path))[0]) or split_of(path)


def take_if_several(items: list[Item], splits: list[str | None]) -> bool:
    """Gives each item its split, if train and another are among them. Says whether it did."""
    if "train" not in splits or len(set(splits)) < 2:
        return False
    for item, split in zip(items, splits, strict=True):
        item.source_split = split
    return True


def take_from_folders(items: list[Item]) -> None:
    """Takes the splits from folder names, unless the source gives others."""
    if any(item.source_split for item in items):
        return
    labelled = [i for i in items if i.has_labels]
    splits = {split_of(item.path) for item in labelled}
    if None in splits:
        # With images outside of them, a folder that is named as its images' class is no split.
        splits = {split_of(i.path) for i in labelled if i.label not in i.path.split("/")[-2:-1]}
    # Beside folders that are named for val or test, the others are train.
    rest = "train" if None in splits and "train" not in splits else None
    if len({split or rest for split in splits} - {None}) > 1:
        for item in items:
            item.source_split = split_of(item.path) or rest
