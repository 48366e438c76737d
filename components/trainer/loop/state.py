"""A training's progress, and the rules for the best epoch, early stopping and plateaus."""

import math
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from components.core.errors import InputError, nearest
from components.core.recipe.metrics import direction_of
from components.core.recipe.training import EarlyStopping, Plateau, Train

# Over the start. Where both are right on all of val, rounding could choose a ruined network.
_LEAST_GAIN = 1e-3


class Monitor(NamedTuple):
    name: str
    sign: int  # Times the value, higher is better.
    safeguard: str = ""  # A metric in which the best epoch is at least as good as the start.

    @classmethod
    def choose(cls, train: Train, metrics: list[str], has_val: bool, default: str) -> "Monitor":
        name = (train.monitor or default).removeprefix("val_")
        if name not in metrics:
            raise InputError(f"train.monitor can't be {name}. {nearest(name, metrics)}")
        direction = train.direction or direction_of(name)
        if direction is None:
            raise InputError(f"Is more {name} better, or less? Set train.direction to max or min.")
        return cls(f"val_{name}" if has_val else name, 1 if direction == "max" else -1)

    def score(self, logs: dict[str, float]) -> float:
        return -math.inf if math.isnan(logs[self.name]) else self.sign * logs[self.name]

    def rank(self, logs: dict[str, float]) -> tuple[float, float]:
        """Ranks an epoch by its score, and then by its loss, since accuracies often tie."""
        return self.score(logs), -logs["val_loss" if "val_loss" in logs else "loss"]


class Patience(BaseModel):
    best: float | None = None
    waited: int = 0

    def runs_out(self, score: float, delta: float, patience: int, floor: float = -math.inf) -> bool:
        if score > floor and (self.best is None or score > self.best + delta):
            self.best, self.waited = score, 0
        else:
            self.waited += 1
        return self.waited >= patience


class State(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    epoch: int = 0  # Finished epochs.
    step: int = 0  # Steps into the next.
    history: list[dict[str, float]] = Field(default_factory=list)
    start: dict[str, float] = Field(default_factory=dict)  # On val, if it is a candidate.
    best_epoch: int = 0  # With 0, no epoch has beaten the start.
    stopping: Patience = Field(default_factory=Patience)
    plateau: Patience = Field(default_factory=Patience)
    stopped: bool = False
    callbacks: list[dict[str, Any]] = Field(default_factory=list)  # The attributes of each.

    def finish_epoch(
        self, logs: dict[str, float], monitor: Monitor, is_last: bool = False, is_ready: bool = True
    ) -> bool:
        """Records an epoch, and says whether it is the best so far."""
        best = self.history[self.best_epoch - 1] if self.best_epoch else self.start
        is_best = not best or monitor.rank(logs) > monitor.rank(best)
        if monitor.safeguard in self.start:
            lead = logs[monitor.safeguard] - self.start[monitor.safeguard]
            is_best &= monitor.score(logs) > monitor.score(self.start) + _LEAST_GAIN
            # A finished training is usually better than its start, so it needs less proof.
            is_best = (is_best and lead >= 0) or (is_last and not self.best_epoch and lead > 0)
        # Only val's loss can show that an epoch whose head lags behind is the best all the same.
        if monitor.safeguard in self.start or not self.start:
            is_best &= is_ready
        self.history.append(logs)
        self.epoch, self.step = self.epoch + 1, 0
        if is_best:
            self.best_epoch = self.epoch
        return is_best

    def is_out_of_patience(self, monitor: Monitor, rule: EarlyStopping) -> bool:
        if not rule.enabled or self.epoch < rule.from_epoch:
            return False
        floor = -math.inf if rule.baseline is None else monitor.sign * rule.baseline
        return self.stopping.runs_out(
            monitor.score(self.history[-1]), rule.delta, rule.patience, floor
        )

    def may_be_last(self, epochs: int, rule: EarlyStopping) -> bool:
        """Says whether the training may end with the epoch that is under way."""
        counts = rule.enabled and self.epoch + 1 >= rule.from_epoch
        is_last_chance = counts and self.stopping.waited + 1 >= rule.patience
        return self.stopped or self.epoch + 1 >= epochs or is_last_chance

    def is_on_plateau(self, monitor: Monitor, rule: Plateau) -> bool:
        reached = self.plateau.runs_out(monitor.score(self.history[-1]), rule.delta, rule.patience)
        if reached:
            self.plateau.waited = 0
        return reached
