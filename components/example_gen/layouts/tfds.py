"""A prepared TensorFlow Datasets folder. Its images are taken from its records as they are.

It must be in TFRecord format. `data.source_splits` takes expressions such as `train[10000:]`.
"""

import os
import posixpath
from typing import Any

from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.core.storage import records
from components.example_gen.folder.split_names import split_named
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Item
from components.example_gen.listing import Listing, RecordKeys


def _versions(tree: Tree) -> list[str]:
    infos = (path for path in tree.listed if f"/{path}".endswith("/dataset_info.json"))
    folders = (posixpath.dirname(path) for path in infos)
    return [f for f in folders if posixpath.join(f, "features.json") in tree.listed]


def fits(tree: Tree, data: Data) -> bool:
    return bool(_versions(tree))


def folder_of(name: str) -> str:
    """Where the data set of this name was prepared. Nothing is downloaded."""
    from tensorflow_datasets.core import read_only_builder, registered

    try:
        folder = os.environ.get("TFDS_DATA_DIR")
        return str(read_only_builder.builder_from_files(name, data_dir=folder).data_dir)
    except (registered.DatasetNotFoundError, ValueError) as error:
        raise InputError(
            f"data.path: {name} is neither a folder nor a prepared TensorFlow Datasets name. "
            f"Prepare it with `tfds build {name}`, or point TFDS_DATA_DIR at where it is."
        ) from error


def read(tree: Tree, data: Data) -> Listing:
    import tensorflow_datasets as tfds

    versions = _versions(tree)
    if len(versions) != 1:
        held = (
            f"several prepared data sets ({some(versions)})" if versions else "no dataset_info.json"
        )
        raise InputError(f"{tree.root} has {held}. Point data.path at one version's folder.")
    info = tfds.builder_from_directory(tree.full(versions[0])).info
    if info.file_format and info.file_format.value != "tfrecord":
        raise InputError(
            f"{tree.root} was prepared as {info.file_format.value}. Prepare it as tfrecord."
        )
    image = _feature(tree, info, tfds.features.Image, "image")
    label = _feature(tree, info, tfds.features.ClassLabel, data.columns.label or "label")
    own = {split: name for name in info.splits if (split := split_named(name))}
    items = []
    for split, expression in (data.named_splits or own).items():
        try:
            instructions = info.splits[expression].file_instructions
        except (KeyError, ValueError, AssertionError) as error:
            raise InputError(
                f"data.source_splits.{split} can't be {expression}: {error}"
            ) from error
        for instruction in instructions:
            path = posixpath.join(versions[0], posixpath.basename(instruction.filename))
            items += _items(tree, path, split, instruction.skip, instruction.take)
    keys = RecordKeys(image, label, tuple(info.features[label].names))
    described = posixpath.join(versions[0], "dataset_info.json")
    return Listing(
        items, record_keys=keys, labelled_by=f"the feature {label}", split_files=[described]
    )


def _feature(tree: Tree, info: Any, kind: type, preferred: str) -> str:
    names = [str(name) for name, feature in info.features.items() if isinstance(feature, kind)]
    for name in (preferred, *(info.supervised_keys or ())):
        if name in names:
            return str(name)
    if len(names) != 1:
        raise InputError(
            f"{tree.root} needs one {kind.__name__} feature, and has {some(names) or 'none'}. "
            "data.columns.label chooses among labels."
        )
    return names[0]


def _items(tree: Tree, path: str, split: str, skip: int, take: int) -> list[Item]:
    if path not in tree.listed:
        raise InputError(f"{tree.full(path)} is missing. Prepare the data set again.")
    size, modified_ns = tree.listed[path]
    offsets = list(records.offsets(tree.full(path)))
    numbered = list(enumerate(zip(offsets, [*offsets[1:], size], strict=False)))[skip:]
    return [
        Item(f"{path}#{number}", end - start, modified_ns, source_split=split, record=(path, start))
        for number, (start, end) in (numbered if take < 0 else numbered[:take])
    ]
