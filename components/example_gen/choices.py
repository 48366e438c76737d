"""Turns each question about a folder into the choices that settle it.

Every answer is tried on the folder. So a choice's counts are those that it gives, and one that
wouldn't work as typed isn't offered.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from components.core.artifacts.findings import layout_findings
from components.core.artifacts.manifest import Choice, Doubt
from components.core.errors import InputError, count, some
from components.core.recipe.data import SPLITS, Data, Target
from components.core.storage import documents, text
from components.example_gen.folder import globs
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Item
from components.example_gen.listing import IGNORE, KEEP, Listing, Question, QuestionError, Settings

_MOST_ANSWERS = 6
_MOST_STEPS = 4  # An answer may raise another question, whose answer is then added to it.
# An answer with these keys alone only confirms that files aren't used.
_CONFIRMING = {IGNORE, "data.partly_labelled"}


class _Trial(NamedTuple):
    settings: Settings
    data: Data
    listing: Listing


def read_with_choices(tree: Tree, data: Data, read: Callable[[Tree, Data], Listing]) -> Listing:
    """Reads the folder, and adds a doubt for each question whose answers make a difference."""
    trials = _Trials(tree, data, read)
    try:
        listing = read(tree, data)
    except QuestionError as error:
        asked = [(error.question, working := trials.of(error.question))]
        # A reading with other outputs than the recipe's can be offered, but not audited.
        usable = [trial for trial in working if trial.data.targets == data.targets]
        if not usable:
            raise _refusal(tree, error.question, working) from None
        listing = usable[0].listing
    else:
        asked = []
    asked += [(question, trials.of(question)) for question in listing.questions]
    for question, working in asked:
        distinct = {_examples(trial): trial for trial in reversed(working)}
        if question.is_complete and len(distinct) == 1 < len(working) == len(question.answers):
            continue
        shown = [trial for trial in working if any(trial is own for own in distinct.values())]
        listing.doubts.append(_doubt(tree, question, shown))
    listing.questions = []
    return listing


@dataclass(frozen=True)
class _Trials:
    tree: Tree
    data: Data
    read: Callable[[Tree, Data], Listing]

    def of(self, question: Question) -> list[_Trial]:
        return list(islice(self._working(question, {}, _MOST_STEPS), _MOST_ANSWERS))

    def _working(self, question: Question, given: Settings, steps: int) -> Iterator[_Trial]:
        for answer in question.answers[: 2 * _MOST_ANSWERS] if steps else ():
            trial = self._tried(self._with(given, answer), steps)
            if trial and all(own.message != question.message for own in trial.listing.questions):
                yield trial

    def _tried(self, settings: Settings, steps: int) -> _Trial | None:
        data = _applied(self.data, settings)
        try:
            listing = self.read(self.tree.afresh(), data)
        except QuestionError as error:
            return next(self._working(error.question, settings, steps - 1), None)
        except InputError:
            return None
        trial, labels = _Trial(settings, data, listing), settings.get("data.labels")
        if not _labelled(trial) or (labels and labels not in listing.label_files):
            return None
        # A later `--set` replaces an earlier one, so each choice holds all that is to be ignored.
        whole = settings
        for question in listing.questions:
            if question.answers[0].keys() <= _CONFIRMING or len(question.answers) == 1:
                whole = self._with(whole, question.answers[0])
        return self._tried(whole, steps - 1) if whole != settings and steps > 1 else trial

    def _with(self, settings: Settings, answer: Settings) -> Settings:
        """Adds an answer to the settings. It extends the recipe's globs and names."""
        joined = settings | answer
        for key, own in ((IGNORE, self.data.ignore), (KEEP, self.data.keep)):
            if paths := set(answer.get(key, ())):
                tree = self.tree
                others = {*tree.images, *tree.documents, *tree.sidecars} - paths
                earlier = settings.get(key, own)
                joined[key] = (*earlier, *globs.covering(paths, others, tree.wrappers))
        if names := answer.get("data.rename"):
            joined["data.rename"] = settings.get("data.rename", self.data.rename) | names
        return joined


def _applied(data: Data, settings: Settings) -> Data:
    changes: dict[str, Any] = {}
    for key, value in settings.items():
        if key.startswith("outputs."):
            changes["targets"] = (Target(**value),)
        elif key.startswith("data.columns."):
            columns = changes.get("columns", data.columns)
            changes["columns"] = columns.model_copy(update={key.rpartition(".")[2]: value})
        else:
            changes[key.removeprefix("data.").replace("crop.mode", "crop_mode")] = value
    return data.model_copy(update=changes)


def _labelled(trial: _Trial) -> list[Item]:
    return [item for item in trial.listing.used if item.has_labels or trial.data.background]


def _cuts_boxes(trial: _Trial) -> bool:
    return {"boxes": True, "whole": False}.get(trial.data.crop_mode, trial.listing.cuts_boxes)


def _examples(trial: _Trial) -> str:
    """Returns a text that is the same for two readings with the same examples and splits."""
    facts = [(item.facts, item.source_split, item.targets) for item in _labelled(trial)]
    return ascii((facts, _cuts_boxes(trial)))


def _refusal(tree: Tree, question: Question, trials: list[_Trial]) -> InputError:
    if trials:
        return InputError(*layout_findings([_doubt(tree, question, trials)])[0].lines())
    keys = dict.fromkeys(key for answer in question.answers for key in answer)
    advice = f"Mend that, or choose with {' or '.join(keys or ['data.columns.label'])}."
    return InputError(f"{question.message} {advice}", f"    {some(question.paths)}")


def _doubt(tree: Tree, question: Question, trials: list[_Trial]) -> Doubt:
    if not trials:
        raise _refusal(tree, question, trials)
    keys = dict.fromkeys(key for trial in trials for key in islice(trial.settings, 1))
    paths = (path.removeprefix(f"{tree.root}/") for path in question.paths)
    doubt = Doubt.of(f"{question.message} That is settled by {' or '.join(keys)}.", paths)
    for trial in trials:
        settings = [written(key, value) for key, value in trial.settings.items()]
        doubt.choices.append(Choice(outcome=text.storable(_outcome(trial)), settings=settings))
    return doubt


def written(key: str, value: Any) -> str:
    """Returns a setting as `--set` takes it."""
    return text.storable(f"{key}={documents.inline_yaml(value)}")


def _outcome(trial: _Trial) -> str:
    items, targets = _labelled(trial), trial.data.targets
    names: Counter[str] = Counter()
    for item in items:
        if item.targets and targets[0].task == "multi_label":
            names.update(map(str, item.targets[targets[0].label]))
        else:
            names.update([item.label] if item.label else (o.name for o in item.listed_objects))
    outcome = count(len(items), "image") + ", cut into their boxes" * _cuts_boxes(trial)
    if sizes := [f"{name}: {size:,}" for name, size in sorted(names.items()) if name]:
        is_tags = targets and targets[0].task == "multi_label"
        kinds = count(len(sizes), "tag") if is_tags else count(len(sizes), "class", "classes")
        outcome += f", with {kinds} ({some(sizes, 5)})"
    splits = Counter(item.source_split for item in items)
    if own := [f"{split} {splits[split]:,}" for split in SPLITS if splits[split]]:
        outcome += f", split as {', '.join(own)}"
    if unusable := sum(item.status == "quarantined" for item in trial.listing.items):
        outcome += f", and {unusable:,} in quarantine"
    return f"{outcome}, labelled by {trial.listing.labels_from}"
