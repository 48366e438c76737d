"""Says whether photos have drifted from the held-out ones, and what has moved.

A difference counts if it is beyond chance, and also large, so that more photos can't turn a
harmless one into an alarm. The model's scores raise the alarm, and the measures of the pixels name
the cause. Those raise it too where they lie far outside all that the model was tested on, since it
can then be wrong and not show it.

Each photo is ranked among the held-out ones that got the same class, so another mix of classes is
no drift. As in black-box shift detection, it tests the model's own outputs, and needs no second
model.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.drift import looks, photos
from components.core.drift.photos import Shares
from components.core.drift.scenes import Scenes
from components.core.drift.statistics import Difference, TwoSamples
from components.core.features.heads import Head

_LEVEL = 0.02  # The chance of a false alarm, which the tests share.
# An area under the ROC curve of 0.64: half a standard deviation, and Cohen's medium effect.
_LEAST_SHIFT = 0.14
_TAIL = 0.05  # The worst of the held-out photos. Where only some photos change, more lie there.
_LEAST_RISE = 0.1  # Of a share.
_LEAST_LOSS = 0.02  # Of the mean confidence. Among answers that are all sure, ranks mean nothing.
_LEAST_RATIO = dict.fromkeys(looks.MEASURES, 1.1) | {"redness": 1.05, "blueness": 1.05}
# A measure is far off at an area under the ROC curve of 0.9, if it has also changed by half.
_FAR_SHIFT, _FAR_RATIO = 0.4, 1.5
_MOST_TESTED = 1000
_LEAST_REPEATS = 30
Columns = dict[str, NDArray[Any]]  # The tested rows, and then the held-out sample.
Flags = NDArray[np.bool_]


class Signal(NamedTuple):
    """A share, or the median of a column, in the new photos and in the held-out ones."""

    name: str
    output: str  # Empty unless it is of one of several outputs.
    value: float
    held_out: float
    moved: bool
    is_far: bool = False  # Only of a measure of the pixels.

    @property
    def key(self) -> str:
        return f"{self.output}_{self.name}" if self.output else self.name


class Output(NamedTuple):
    shares: Shares
    held_out: Shares
    estimated_accuracy: float | None
    accuracy: float | None  # On the held-out photos.
    has_another_mix: bool  # Whether a class is much more common than it was there.

    @property
    def classes(self) -> list[str]:
        """The classes or tags that were answered, here or there. A single one tells nothing."""
        now, then = self.shares.class_shares, self.held_out.class_shares
        answered = [name for name in now if now[name] or then[name]]
        return answered if len(answered) > 1 else []


@dataclass(frozen=True)
class Drift:
    examples: int
    scenes: int  # The independent trials among those that were tested.
    held_out_examples: int
    held_out_scenes: int
    outputs: dict[str, Output]  # The main one is first.
    answers: list[Signal]  # What the model made of the photos.
    looks: list[Signal]  # Their pixels' measures. The one that has moved most is first.
    # The share of parts that fail, against that of the good held-out ones. Real defects move it
    # too, so it is a warning and no drift.
    rejects: Signal | None
    is_one_scene: bool  # Whether most of the photos show the same one.

    @property
    def drifted(self) -> bool:
        return any(own.moved for own in self.answers) or any(own.is_far for own in self.looks)

    @property
    def signals(self) -> list[Signal]:
        return [*self.answers, *filter(None, [self.rejects]), *self.looks]


class Reference:
    """A model's held-out photos: the table of `photos.py`, with `right` and any `is_defect`.

    Only a sample of them has the measures of its pixels, and only that sample is tested against.
    """

    def __init__(self, card: ModelCard, rows: pd.DataFrame) -> None:
        self.card, self.rows = card, rows
        sample = rows.dropna(subset=looks.THUMBNAIL)
        self.sample = sample.assign(group=pd.factorize(sample.group)[0])
        self.scenes = Scenes(self.sample)
        self._heads = sorted(card.heads, key=lambda head: head != photos.main_head(card))
        self._classifiers = photos.classifiers(card)
        self._shares = {head.name: Shares.of(head, rows) for head in card.heads}

    def compare(self, rows: pd.DataFrame) -> Drift:
        """Takes at least one row, in the order in which the photos were taken."""
        tested = rows.iloc[:: math.ceil(len(rows) / _MOST_TESTED)]
        is_first_box = ~tested.group.duplicated().to_numpy()
        tested = tested.assign(group=self.scenes.of(tested))
        both = {name: np.concatenate([tested[name], self.sample[name]]) for name in tested}
        is_new = np.arange(len(both["group"])) < len(tested)
        everything, rejects = self._samples(both, is_new), self._rejects(rows, both, is_new)
        repeated = self._repeated(tested, is_first_box)
        tests = [*self._of_shares(rows, both, everything), *self._of_scores(both, is_new)]
        if rejects and rejects.moved:
            tests += self._of_failures(both, is_new)
        level = _LEVEL / max(sum(len(chances) for _, chances in tests), 1)
        answers = [signal._replace(moved=min(chances) < level) for signal, chances in tests]
        return Drift(
            examples=len(rows),
            scenes=tested.group.nunique(),
            held_out_examples=len(self.rows),
            held_out_scenes=self.sample.group.nunique(),
            outputs={h.name: self._output(h, rows, both, everything) for h in self._heads},
            answers=[*answers, repeated],
            looks=sorted(_looks(both, is_new, everything), key=_how_far, reverse=True),
            rejects=rejects,
            is_one_scene=repeated.value > 0.5,
        )

    def _samples(self, both: Columns, is_new: Flags) -> TwoSamples:
        main, kinds = self._heads[0], np.zeros(len(is_new))
        if main in self._classifiers:
            kinds = pd.factorize(both[main.named("answer")])[0]
        return TwoSamples(is_new, both["group"], kinds)

    def _repeated(self, tested: pd.DataFrame, is_first_box: Flags) -> Signal:
        """Finds a knocked or frozen camera: one trial, which no test could tell from chance."""
        sizes = tested.group[is_first_box].value_counts()
        scene = tested[tested.group == sizes.index[0]]
        is_unknown = scene[self._heads[0].named("abstained")] == "unknown"
        is_rejected = (scene.failed if self.card.passing else is_unknown).mean() > 0.5
        share, usual = sizes.iloc[0] / sizes.sum(), 1 / self.sample.group.nunique()
        moved = is_rejected and share > 0.5 and sizes.iloc[0] >= _LEAST_REPEATS
        return Signal("repeated", "", float(share), usual, bool(moved))

    def _rejects(self, rows: pd.DataFrame, both: Columns, is_new: Flags) -> Signal | None:
        if "is_defect" not in self.rows or (is_good := ~self.sample.is_defect).sum() < 2:
            return None
        both, is_new = _chosen(both, is_new, np.concatenate([is_new[is_new], is_good]))
        rise = self._samples(both, is_new).rise(both["failed"])
        usual = float(self.rows.failed[~self.rows.is_defect].mean())
        moved = _chance_if_large(rise, _LEAST_RISE) < _LEVEL
        return Signal("rejects", "", float(rows.failed.mean()), usual, moved)

    def _of_shares(
        self, rows: pd.DataFrame, both: Columns, samples: TwoSamples
    ) -> Iterator[tuple[Signal, list[float]]]:
        """Yields each signal, and the p-values of its tests. A fall of these is never a drift."""
        flagged: dict[str, tuple[str, Any]] = (
            {"failed": ("failed", True)} if self.card.passing else {}
        )
        if self.card.knows_unknown:
            flagged["unknown"] = self._heads[0].named("abstained"), "unknown"
        for name, (column, flag) in flagged.items():
            value, held_out = (
                float((own[column].to_numpy() == flag).mean()) for own in (rows, self.rows)
            )
            chance = _chance_if_large(samples.rise(both[column] == flag), _LEAST_RISE)
            yield Signal(name, "", value, held_out, False), [chance]

    def _of_scores(self, both: Columns, is_new: Flags) -> Iterator[tuple[Signal, list[float]]]:
        """Yields the same for the model's scores.

        Of parts, it takes those that pass. A line has far fewer defects than the held-out photos
        may have, and a few more of them is no fault of the model's.
        """
        if self.card.passing:
            both, is_new = _chosen(both, is_new, ~both["failed"])
        if not is_new.any() or (~is_new).sum() < 2:
            return
        samples = self._samples(both, is_new)
        confident = [("confidence", head.key) for head in self._classifiers]
        for name, output in [("defect_score", ""), ("familiarity", ""), *confident]:
            signal = Signal(name, output, 0, 0, False)
            if (values := both.get(signal.key)) is None:
                continue
            value, held_out = _medians(values, is_new)
            chances = _chances_of_score(name, values, is_new, samples)
            yield signal._replace(value=value, held_out=held_out), chances

    def _of_failures(self, both: Columns, is_new: Flags) -> Iterator[tuple[Signal, list[float]]]:
        """Asks whether the parts that fail are stranger than the held-out ones that did."""
        both, is_new = _chosen(both, is_new, both["failed"])
        if "familiarity" in both and (~is_new).sum() >= 2:
            values, samples = both["familiarity"], self._samples(both, is_new)
            value, held_out = _medians(values, is_new)
            signal = Signal("familiarity_of_failed", "", value, held_out, False)
            yield signal, _chances_of_score("familiarity", values, is_new, samples)

    def _output(self, head: Head, rows: pd.DataFrame, both: Columns, samples: TwoSamples) -> Output:
        shares, before = Shares.of(head, rows), self._shares[head.name]
        if head not in self._classifiers:
            return Output(shares, before, None, None, False)
        # The mean confidence is the accuracy of a calibrated model. The held-out labels correct it.
        accuracy, column = float(self.rows[head.named("right")].mean()), head.named("confidence")
        estimate = np.clip(accuracy + rows[column].mean() - self.rows[column].mean(), 0, 1)
        risen = max(head.classes, key=lambda n: shares.class_shares[n] - before.class_shares[n])
        chance = _chance_if_large(samples.rise(both[head.named("answer")] == risen), _LEAST_RISE)
        return Output(shares, before, float(estimate), accuracy, chance < _LEVEL / head.width)


def _chosen(both: Columns, is_new: Flags, chosen: Flags) -> tuple[Columns, Flags]:
    return {name: column[chosen] for name, column in both.items()}, is_new[chosen]


def _chances_of_score(
    name: str, values: NDArray[Any], is_new: Flags, samples: TwoSamples
) -> list[float]:
    """Tests for a change of all the photos, and for a great one of some."""
    if name == "defect_score":
        # Lower scores are no good news: whatever lowers them hides defects too.
        shift = samples.shift(samples.ranks(values))
        return [2 * _chance_if_large(shift._replace(size=abs(shift.size)), _LEAST_SHIFT)]
    if name == "confidence" and values[~is_new].mean() - values[is_new].mean() < _LEAST_LOSS:
        return [1.0, 1.0]
    ranks = samples.ranks(-values)
    shift, tail = samples.shift(ranks), samples.rise(ranks > 1 - _TAIL)
    return [_chance_if_large(shift, _LEAST_SHIFT), _chance_if_large(tail, _LEAST_RISE)]


def _chance_if_large(difference: Difference, least: float) -> float:
    return difference.chance if difference.size >= least else 1.0


def _medians(values: NDArray[Any], is_new: Flags) -> tuple[float, float]:
    return float(np.median(values[is_new])), float(np.median(values[~is_new]))


def _looks(both: Columns, is_new: Flags, samples: TwoSamples) -> Iterator[Signal]:
    for name in looks.MEASURES:
        value, held_out = _medians(both[name], is_new)
        shift = samples.shift(samples.ranks(both[name]))
        towards = shift._replace(size=shift.size if value > held_out else -shift.size)
        is_sure = 2 * _chance_if_large(towards, _LEAST_SHIFT) < _LEVEL / len(looks.MEASURES)
        ratio = max(value / held_out, held_out / value)
        # Every photo is resized, so another size does harm only through the sharpness.
        is_far = name != "size" and towards.size >= _FAR_SHIFT and ratio >= _FAR_RATIO
        moved = is_sure and ratio >= _LEAST_RATIO[name]
        yield Signal(name, "", value, held_out, moved, moved and is_far)


def _how_far(look: Signal) -> tuple[bool, float]:
    return look.moved, abs(math.log(look.value / look.held_out, _LEAST_RATIO[look.name]))
