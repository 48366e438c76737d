"""The optimizer that the recipe names, and its learning rate at each step."""

import math
from collections.abc import Mapping
from typing import Any

import keras

from components.core import user_code
from components.core.errors import InputError, nearest
from components.core.models import internals
from components.core.recipe.training import Train, is_users_code


def _built_in(name: str) -> type[keras.Optimizer]:
    try:
        return type(keras.optimizers.get(name))
    except (ValueError, TypeError):
        known = (other.lower() for other in dir(keras.optimizers) if other[0].isupper())
        raise InputError(f"train.optimizer can't be {name}. {nearest(name, known)}") from None


def _decays(variable: keras.Variable) -> bool:
    is_bias_or_norm = "bias" in variable.name or variable.name in ("gamma", "beta", "scale")
    return len(variable.shape) > 1 and not is_bias_or_norm


class _ByBlock(keras.optimizers.MultiOptimizer):
    """An optimizer for each share of the learning rate. `learning_rate` is the first one's."""

    def __init__(
        self, by_factor: dict[float, keras.Optimizer], factors: Mapping[int, float]
    ) -> None:
        def choose(variable: keras.Variable) -> keras.Optimizer:
            return by_factor[factors[id(variable)]]

        super().__init__(choose)
        self._choose = choose
        self._rates = tuple(sorted(by_factor.items(), reverse=True))

    @property
    def learning_rate(self) -> Any:
        return self._rates[0][1].learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        for factor, optimizer in self._rates:
            optimizer.learning_rate = rate * factor

    def apply(self, grads: list[Any], trainable_variables: list[keras.Variable]) -> None:
        """Keras's wants a gradient for every variable, and an unused one has none."""
        for _, optimizer in self._rates:
            pairs = zip(grads, trainable_variables, strict=True)
            if own := [pair for pair in pairs if self._choose(pair[1]) is optimizer]:
                optimizer.apply(*map(list, zip(*own, strict=True)))
        self.iterations.assign_add(1)


def build(
    train: Train,
    variables: list[keras.Variable],
    code_folder: str,
    rate_factors: Mapping[int, float] | None = None,
) -> keras.Optimizer:
    """`rate_factors` has the share of the rate for some variables, by their `id`."""
    factors = {id(v): (rate_factors or {}).get(id(v), 1.0) for v in variables}
    by_factor = {f: _one(train, variables, code_folder, f) for f in {1.0, *factors.values()}}
    optimizer = _ByBlock(by_factor, factors) if len(by_factor) > 1 else by_factor[1.0]
    if train.precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(variables)
    return optimizer


def _one(
    train: Train, variables: list[keras.Variable], code_folder: str, factor: float
) -> keras.Optimizer:
    name = train.optimizer.name
    kind = user_code.load(name, code_folder) if is_users_code(name) else _built_in(name)
    arguments: dict[str, object] = {"learning_rate": train.learning_rate * factor}
    if train.weight_decay:
        arguments["weight_decay"] = train.weight_decay
    if train.ema:
        arguments |= {"use_ema": True, "ema_momentum": train.ema}
    with user_code.as_input_error(f"train.optimizer {name}"):
        optimizer = kind(**arguments, **train.optimizer.args)
    optimizer.exclude_from_weight_decay([v for v in variables if not _decays(v)])
    internals.skip_all_reduce(optimizer)  # `Steps` does it, before clipping and loss scaling.
    internals.fuse_adam(optimizer)
    return optimizer


def scheduled_rate(train: Train, step: int, steps_per_epoch: int, epochs: int) -> float | None:
    """Returns the rate at a step, or None where the plateau rule or a callback sets it."""
    warmup = round(train.warmup_epochs * steps_per_epoch)
    stride = train.accumulate * train.steps_per_execution
    if step < warmup:
        return train.learning_rate * min(1, (step + stride) / warmup)
    if train.schedule != "cosine":
        return train.learning_rate if warmup and step < warmup + stride else None
    done = (step - warmup) / max(epochs * steps_per_epoch - warmup, 1)
    return train.learning_rate * (1 + math.cos(math.pi * done)) / 2
