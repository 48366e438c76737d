"""The Keras callbacks that the recipe names, and what a checkpoint keeps of them."""

import copy
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from components.core import user_code
from components.core.errors import InputError, nearest
from components.core.progress import log
from components.core.recipe.training import Train, is_users_code

Memories = list[dict[str, Any]]  # For each callback, its attributes by name.

_WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)
# The loop sets the first ones. Keras flips the sign of `min_delta` once in each process.
_SET_ANEW = {*vars(keras.callbacks.Callback()), "min_delta"}
_NOT_KEPT = {"not kept": True}


def build(train: Train, code_folder: str, is_chief: bool) -> keras.callbacks.CallbackList:
    made = []
    for named in train.callbacks:
        if is_users_code(named.name):
            kind = user_code.load(named.name, code_folder)
        elif (kind := getattr(keras.callbacks, named.name, None)) is None:
            known = [name for name in dir(keras.callbacks) if name[0].isupper()]
            raise InputError(
                f"train.callbacks can't hold {named.name}. {nearest(named.name, known)}"
            )
        with user_code.as_input_error(f"The callback {named.name}"):
            made.append(kind(**named.args))
    return keras.callbacks.CallbackList(
        [c for c in made if is_chief or not isinstance(c, _WRITERS)]
    )


def remember(callbacks: keras.callbacks.CallbackList) -> Memories:
    """Returns the attributes that JSON can hold, and a mark for each of the others."""
    return [
        {
            name: _plain(value)
            for name, value in vars(callback).items()
            if name not in _SET_ANEW and not callable(value)
        }
        for callback in _steering(callbacks)
    ]


def recall(callbacks: keras.callbacks.CallbackList, memories: Memories) -> None:
    for callback, memory in zip(_steering(callbacks), memories, strict=False):
        vars(callback).update({k: copy.deepcopy(v) for k, v in memory.items() if v != _NOT_KEPT})


def warn_of_the_forgotten(callbacks: keras.callbacks.CallbackList, memories: Memories) -> None:
    for callback, memory in zip(_steering(callbacks), memories, strict=False):
        if names := [name for name, value in memory.items() if value == _NOT_KEPT]:
            log.warning(
                "The callback %s resumes without its %s, so this run may differ from an unbroken "
                "one. A checkpoint keeps only numbers, text, and lists and dicts of them.",
                type(callback).__name__,
                ", ".join(names),
            )


def _steering(callbacks: keras.callbacks.CallbackList) -> Iterator[keras.callbacks.Callback]:
    """Yields those that can affect the training. Every worker has them."""
    return (callback for callback in callbacks.callbacks if not isinstance(callback, _WRITERS))


def _plain(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if type(value) is list:
        items = list(map(_plain, value))
        return _NOT_KEPT if _NOT_KEPT in items else items
    if type(value) is dict and all(isinstance(key, str) for key in value):
        entries = {key: _plain(item) for key, item in value.items()}
        return _NOT_KEPT if _NOT_KEPT in entries.values() else entries
    return value if value is None or type(value) in (bool, int, float, str) else _NOT_KEPT
