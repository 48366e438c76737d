"""Predicts for image files, reading each as ingestion would."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from components import files
from components.errors import InputError, UnusableFileError
from components.example_gen.checking import read_file
from components.example_gen.sources.tree import Tree
from components.files import text
from components.files.store import MISSING
from components.images.geometry import whole
from components.images.picture import Picture
from components.recipe.data import Limits

_BATCH = 16


def image_files(paths: Sequence[str]) -> list[str]:
    """The files themselves, and the images below the folders."""
    found = []
    for path in paths:
        if files.is_folder(path):
            found += [files.join(path, name) for name in Tree(path).images]
        elif files.info(path):
            found.append(path)
        else:
            raise InputError(f"{path} doesn't exist.")
    if not found:
        raise InputError(f"There are no images in {', '.join(paths)}.")
    return found


def predict(model_folder: str, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A result for each file, in order. One that can't be read has an `error` and no label."""
    from components.evaluator.served import ServedModel

    model = ServedModel(model_folder)
    remaining = iter(paths)
    while batch := list(islice(remaining, _BATCH)):
        read = [_servable(path) for path in batch]
        images = [data for data in read if isinstance(data, bytes)]
        rows = list(model.probabilities(images, [whole("")] * len(images))) if images else []
        for path, data in zip(batch, read, strict=True):
            result: dict[str, Any] = {"path": text.storable(path), "label": None, "score": None}
            if isinstance(data, bytes):
                probabilities = rows.pop(0)
                result |= {
                    "label": model.card.classes[probabilities.argmax()],
                    "score": float(probabilities.max()),
                }
            else:
                result["error"] = str(data)
            yield result


def _servable(path: str) -> bytes | UnusableFileError:
    try:
        picture = Picture(
            read_file(path, (files.info(path) or MISSING).size, Limits(), "image_bytes")
        )
        if not picture.is_servable:
            return picture.as_png()
        picture.decode(scale=0)
    except UnusableFileError as error:
        return error
    return picture.data
