"""The settings of the gate, and of the decisions that an exported model makes."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from components.core.errors import InputError, nearest
from components.core.recipe.section import Fraction, Section
from components.core.storage import text

Share = Annotated[float, Field(gt=0, lt=1)]


def by_class(
    key: str, given: float | dict[str, float] | None, classes: list[str], known: list[str]
) -> dict[str, float]:
    """Returns a setting's value for each of an output's classes. `known` are all outputs'."""
    if not isinstance(given, dict):
        return {} if given is None else dict.fromkeys(classes, given)
    values = {text.name(name): value for name, value in given.items()}
    for name in (name for name in values if name not in known):
        raise InputError(f"{key} has no class or tag {name}. {nearest(name, known)}")
    return {name: values[name] for name in classes if name in values}


class DecisionSettings(Section):
    """They are fitted on examples that the gate doesn't judge, and built into the model.

    See [Sort photos](../sorting.md) and [Inspect parts](../parts.md). Where two targets pull apart,
    `min_recall` or `min_caught` wins.
    """

    calibrate: bool = True
    """Scales the probabilities, so that an answer with 0.9 is right nine times in ten."""
    unknown: Annotated[float, Field(gt=0, le=0.5)] | None = 0.02
    """The share of ordinary images that may be called unknown. With null, none ever is."""
    accuracy: Share | None = None
    """The model says that it is unsure, so that its other answers are right this often."""
    min_recall: Share | dict[str, Share] | None = None
    """The share of a class's or tag's examples to find: a number for all, or by name."""
    min_precision: Share | dict[str, Share] | None = None
    """How often the answer must be right when it is that class or tag."""
    good: tuple[str, ...] | None = None
    """The class or classes that pass. With `[]`, the model only classifies.

    If train has just one class, that is good, unless it is of boxes, or is named as a defect or as
    `images` is. It stays so when defects are labelled later.
    """
    max_false_alarms: Share | None = None
    """The share of good parts that may fail. It is 0.05, unless `min_caught` is set."""
    min_caught: Share | None = None
    """The share of bad parts that must fail."""

    @field_validator("good", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        if given is None:
            return None
        names = given if isinstance(given, list | tuple) else [given]
        if any(isinstance(name, bool) for name in names):
            raise ValueError("is a class's name. Put one such as no or true in quotes.")
        return names


class Gate(Section):
    min: dict[str, float] = Field(default_factory=dict)
    """Floors, by metric."""
    max: dict[str, float] = Field(default_factory=dict)
    """Ceilings, by metric."""
    min_class_recall: Fraction | dict[str, Fraction] | None = None
    """A floor on the recall of each class, new ones too: a number for all, or by name."""
    min_slice: dict[str, float] = Field(default_factory=dict)
    """By metric, the worst value that any of `data.slices` may have."""
    must_improve: bool = True
    """Refuses a lower score than that of the model in service, while the data is unchanged."""
    max_drop: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """By metric, how much worse it may be than an earlier model.

    By default the main score may fall by 0.08, or an error grow by 15%, and against the best so far
    by twice that.
    """
    max_class_drop: Fraction | None = None
    """The same for the recall of each class."""
    min_class_examples: PositiveInt = 10
    """A class or slice with fewer held-out examples is too few to judge."""
    significance: Share | None = 0.05
    """How often an equally good model may be refused. Null turns off the tests against chance."""
    allow_untested: bool = False
    """Blesses a model although nothing is held out."""

    @field_validator("min", "max", "max_drop", "min_slice", mode="before")
    @classmethod
    def _none_is_empty(cls, bounds: object) -> object:
        return {} if bounds is None else bounds
