"""The optimizer that the recipe names, and its learning rate at each step."""

import math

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


def _decays(variable: keras.Variable, train: Train) -> bool:
    is_bias_or_norm = "bias" in variable.name or variable.name in ("gamma", "beta", "scale")
    return len(variable.shape) > 1 and (train.decay_all_matrices or not is_bias_or_norm)


def build(train: Train, variables: list[keras.Variable], code_folder: str) -> keras.Optimizer:
    name = train.optimizer.name
    kind = user_code.load(name, code_folder) if is_users_code(name) else _built_in(name)
    arguments: dict[str, object] = {"learning_rate": train.learning_rate}
    if train.weight_decay:
        arguments["weight_decay"] = train.weight_decay
    if train.ema:
        arguments |= {"use_ema": True, "ema_momentum": train.ema}
    with user_code.as_input_error(f"train.optimizer {name}"):
        optimizer = kind(**arguments, **train.optimizer.args)
    optimizer.exclude_from_weight_decay([v for v in variables if not _decays(v, train)])
    internals.skip_all_reduce(optimizer)  # `Steps` does it, before clipping and loss scaling.
    if train.precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(variables)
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
