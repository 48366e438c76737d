"""How a model turns probabilities into decisions. It is a part of the model's card."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from components.core.features.heads import Head
from components.core.recipe.gate import DecisionSettings

NEVER = 2.0  # A probability that no class reaches.
ALWAYS_FAMILIAR = -2.0  # Below any cosine.
_TITLES = {
    "accuracy": "accuracy of the answers",
    "caught": "share of defects that are caught",
    "false_alarms": "share of good parts that fail",
}


class Rule(BaseModel):
    """One output's thresholds. Each list has a value for each class, tag or number."""

    temperature: float = 1.0  # The logits are divided by it.
    # From this probability on, the class is the answer although another may be likelier.
    claim: list[float]
    # Below this probability, a class is an unsure answer, and a tag is absent.
    least_probability: list[float]
    least_familiarity: list[float]  # Below it, the image is unknown.

    @classmethod
    def plain(cls, head: Head, least_familiarity: float = ALWAYS_FAMILIAR) -> "Rule":
        """Returns the rule that takes the likeliest class, or each tag from 0.5 on."""
        return cls(
            claim=[NEVER] * head.width,
            least_probability=[0.5 * (head.task == "multi_label")] * head.width,
            least_familiarity=[least_familiarity] * head.width,
        )


class PatchScore(BaseModel):
    """The weights of a defect score that holds an image's distance from good patches.

    Good parts score about 0, with a standard deviation of about 1.
    """

    depths: list[float]  # Of the strangest patches' distance, at each depth.
    log_odds: float  # Of the classifier's log odds of a defect. It is 0 where none is labelled.
    offset: float

    @property
    def weights(self) -> list[float]:
        return [*self.depths, self.log_odds, self.offset]


class Passing(BaseModel):
    """Which classes are good, and the defect score up to which a part passes."""

    output: str  # The one that has those classes. Any other label of it is a defect.
    good: list[str]
    threshold: float = 0.5
    is_found: bool = False  # Whether a train of one class gave `good`, and not the recipe.
    patches: PatchScore | None = None  # Without it, the score is the chance of a defect.
    # How many parts that are labelled good lie far from the others, where they set the threshold.
    odd_parts: int = Field(default=0, exclude_if=lambda value: not value)

    def head_among(self, heads: Sequence[Head]) -> Head:
        return next(head for head in heads if head.name == self.output)

    def are_good(self, head: Head, targets: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Says which examples are labelled good, given their targets for that output."""
        return np.asarray(targets[:, np.isin(head.classes, self.good)].sum(axis=1) > 0.5)


class Target(BaseModel):
    """What the recipe asks of an output, and what the examples that fitted its rule can show."""

    output: str
    metric: Literal["accuracy", "recall", "precision", "caught", "false_alarms"]
    name: str = ""  # The class or tag.
    wanted: float
    supported: float  # The metric is no worse than this, with 95% confidence.
    examples: int

    @property
    def title(self) -> str:
        return f"{self.metric} of {self.name}" if self.name else _TITLES[self.metric]

    @property
    def is_of_passing(self) -> bool:
        return self.metric in ("caught", "false_alarms")

    @property
    def is_ceiling(self) -> bool:
        return self.metric == "false_alarms"

    def is_met_by(self, value: float) -> bool:
        return value <= self.wanted if self.is_ceiling else value >= self.wanted


class Decisions(BaseModel):
    settings: DecisionSettings
    rules: dict[str, Rule]  # By output.
    targets: list[Target] = []
    fitted_on: list[str] = []  # The splits.
    knows_unknown: bool = False  # Whether the model holds embeddings to compare an image with.
    # Written only where it applies, so that the id of any other model stays the same.
    passing: Passing | None = Field(default=None, exclude_if=lambda value: value is None)
