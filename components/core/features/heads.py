"""The model's outputs, with the classes and shapes that their labels have in the data."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from components.core.errors import InputError, some
from components.core.features.profiles import Profile, name_of
from components.core.features.values import Feature, items_of
from components.core.recipe.outputs import Output, TaskName, key_of
from components.core.storage import records, text


class Head(BaseModel):
    name: str
    key: str  # What its metrics and its signature's outputs start with. Empty for an only output.
    task: TaskName
    loss: str
    weight: float = 1.0
    label: str
    feature: Feature
    classes: list[str] = []  # Or tags.
    by_name: bool = False  # Whether the label names its classes, or has a number for each.
    # Whether the classes are grades, in their order. Written only then, so that ids stay.
    is_ordered: bool = Field(default=False, exclude_if=lambda is_ordered: not is_ordered)

    @property
    def width(self) -> int:
        """How many numbers the model gives for each item."""
        return len(self.classes) or math.prod(self.feature.item_shape)

    @property
    def per_item(self) -> bool:
        """Whether a record has a varying number of things to predict, such as a graph's nodes."""
        return bool(self.feature.varying) and not (self.task == "multi_label" and self.by_name)

    @property
    def column(self) -> str:
        """What the review and the corrections call its label. Empty for an only output."""
        return self.label if self.key else ""

    def named(self, what: str) -> str:
        return f"{self.key}_{what}" if self.key else what

    @property
    def prediction(self) -> str:
        """The name of this head's probabilities or values among a signature's outputs."""
        return self.named("value" if self.task == "regression" else "probabilities")

    def truths(self, parsed: Mapping[str, list[Any]]) -> list[Any]:
        """Returns the label of each item of a record: a class, a set of tags, or numbers."""
        items = items_of(parsed, self.label, self.feature)
        if self.by_name:
            names = [name_of(value) for value in items.flat]
            return [set(names)] if self.task == "multi_label" else list(names)
        rows = items.reshape(-1, self.width)
        if self.task == "classification":
            return [self.classes[number] for number in rows.argmax(axis=1)]
        if self.task == "multi_label":
            return [{self.classes[number] for number in np.flatnonzero(r >= 0.5)} for r in rows]
        return list(rows)


def head_of(name: str, outputs: Mapping[str, Output], profiles: Mapping[str, Profile]) -> Head:
    output = outputs[name]
    profile = profiles[output.label or name]
    feature, task = profile.feature, output.kind
    size = math.prod(feature.item_shape)
    if task == "multi_label":
        # A list of whole numbers is a list of tags, unless all are 0 or 1.
        numbered = feature.shape == (None,) and "beyond_unit" in profile.firsts
        by_name = feature.dtype == "string" or (numbered and feature.dtype == "int64")
        feature = Feature(dtype=feature.dtype, shape=(None,)) if by_name else feature
    else:
        by_name = task == "classification" and (size == 1 or feature.dtype == "string")
    numbers = [output.label or name] if size == 1 else list(map(str, range(size)))
    classes = [] if task == "regression" else profile.names() if by_name else numbers
    return Head(
        name=name,
        key=key_of(name, outputs),
        task=task,
        loss=output.loss_function.name,
        weight=output.weight,
        label=output.label or name,
        feature=feature,
        classes=_in_order(name, classes, output.order) if output.order else classes,
        by_name=by_name,
        is_ordered=bool(output.order),
    )


def _in_order(output: str, classes: list[str], order: Sequence[str]) -> list[str]:
    """Returns the grades. One that the data lacks stays, so that the distances do."""
    grades = [text.name(grade) for grade in order]
    if others := [name for name in classes if name not in grades]:
        raise InputError(
            f"outputs.{output}.order lacks {some(others)}. It must name every class: "
            f"{some(classes, 20)}."
        )
    return grades


def target_array(
    labels: Sequence[bytes], head: Head, smoothing: float = 0.0
) -> NDArray[np.float32]:
    """Returns what `tensors.targets` does for the stored labels of some images, in NumPy."""
    columns = {name: number for number, name in enumerate(head.classes)}

    @functools.cache
    def target(stored: bytes) -> NDArray[np.float32]:
        items = items_of(records.parse(stored), head.label, head.feature)
        if not head.by_name:
            return np.asarray(items, np.float32).reshape(head.width)
        row = np.zeros(head.width, np.float32)
        row[[columns[name] for name in map(name_of, items.flat) if name in columns]] = 1
        return row

    targets = np.array([target(stored) for stored in labels], np.float32).reshape(-1, head.width)
    if head.task == "classification":
        return np.asarray(targets * (1 - smoothing) + smoothing / head.width, np.float32)
    return targets


def inputs_of(
    wanted: Sequence[str], outputs: Mapping[str, Output], profiles: Mapping[str, Profile]
) -> list[str]:
    labels = {output.label or name for name, output in outputs.items()}
    return list(wanted) or sorted(profiles.keys() - labels)


def by_key(values: Mapping[str, Any]) -> Any:
    """Returns the values as the loop takes them: a dict, or the bare value for a single output."""
    return values[""] if "" in values else dict(values)
