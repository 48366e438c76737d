"""The recipe's `outputs`: what a model predicts, where that isn't one class for each image."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from components.core.errors import nearest
from components.core.recipe.metrics import TASK_METRICS
from components.core.recipe.section import KeyedError, Section
from components.core.recipe.training import Named, Train, is_users_code

TaskName = Literal["classification", "multi_label", "regression"]

PLAIN = "label"  # The name of the one output, and of its label, where a recipe has no `outputs`.
# The first of each task is its default.
_LOSSES: dict[str, TaskName] = {
    "cross_entropy": "classification",
    "binary_cross_entropy": "multi_label",
    "mse": "regression",
    "mae": "regression",
    "mape": "regression",
}


class Output(Section):
    """A task's name, or these keys."""

    task: TaskName | None = None
    """By default, that of the loss."""
    label: str | None = None
    """The feature or the table's column. By default the output's name."""
    order: tuple[str, ...] = ()
    """The classes as grades, the lowest first. A solved head uses it, and `kappa` scores it."""
    loss: Named | None = None
    """By default `cross_entropy`, `binary_cross_entropy` or `mse`. Also `mae`, `mape`, or yours."""
    weight: NonNegativeFloat = 1.0
    """Its loss's weight in the sum. At 0 it isn't learnt, and the gate's defaults pass over it."""
    metrics: tuple[Named, ...] = ()
    """More metrics to log, each a name or `{name, args}`."""
    scale: bool | None = None
    """For regression: the model works in the label's min-max range. By default not for your own."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """What stands between the tags of a table's cell. By default a comma, semicolon or bar."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("order"):
            return {"task": "classification", **value}
        return {"task": value} if isinstance(value, str) else value

    @property
    def kind(self) -> TaskName:
        return self.task or _LOSSES[self.loss_function.name]

    @property
    def loss_function(self) -> Named:
        return self.loss or Named(name=next(n for n, task in _LOSSES.items() if task == self.task))

    @model_validator(mode="after")
    def _loss_fits(self) -> Self:
        name = self.loss.name if self.loss else ""
        if name and name not in _LOSSES and not is_users_code(name):
            raise KeyedError("loss", f"can't be {name}. {nearest(name, _LOSSES)}")
        if not self.task and name not in _LOSSES:
            raise KeyedError("task", "is missing: classification, multi_label or regression.")
        if self.task and _LOSSES.get(name, self.task) != self.task:
            raise KeyedError("loss", f"{name} is for {_LOSSES[name]}, but the task is {self.task}.")
        if self.order and self.kind != "classification":
            raise KeyedError("order", f"is for classification, but the task is {self.kind}.")
        if len(set(self.order)) < len(self.order):
            raise KeyedError("order", "names a class twice.")
        return self


def _usable(outputs: dict[str, Output]) -> dict[str, Output]:
    for name in outputs:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or re.match("val(_|$)", name):
            raise KeyedError(
                name,
                "can't name an output. Use letters, digits and underscores, not starting with "
                "val_, and give the feature or column under `label`.",
            )
    if outputs and not any(output.weight for output in outputs.values()):
        raise ValueError("all have a weight of 0, so nothing would be learnt.")
    return outputs


Outputs = Annotated[dict[str, Output], AfterValidator(_usable)]


class Tasks(Section):
    """The inputs and outputs that the Validator checks the features against."""

    inputs: tuple[str, ...] = ()
    outputs: Outputs = Field(default_factory=dict)
    default_model: bool = False


def or_plain(outputs: Mapping[str, Output], train: Train | None = None) -> Mapping[str, Output]:
    """Returns the outputs. A recipe that names none has one: the class of each image."""
    loss, metrics = (train.loss, train.metrics) if train else (None, ())
    # Not validated, since train.loss may be any loss.
    return outputs or {
        PLAIN: Output.model_construct(task="classification", loss=loss, metrics=metrics)
    }


def key_of(name: str, outputs: Mapping[str, Output]) -> str:
    return name if len(outputs) > 1 else ""


def metric_names(outputs: Mapping[str, Output]) -> list[str]:
    """Returns the metrics that the Evaluator computes, and that the gate can bound."""
    prefixes = {name: f"{name}_" * (len(outputs) > 1) for name in or_plain(outputs)}
    return [
        prefixes[name] + metric
        for name, output in or_plain(outputs).items()
        for metric in TASK_METRICS[output.kind]
        if metric != "kappa" or output.order
    ]
