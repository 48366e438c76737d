"""The commented recipe that `init` writes for what it found."""

import statistics
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from components.core.artifacts.manifest import Doubt
from components.core.errors import TooFewLabelsError, count, some
from components.core.features.balance import is_skewed
from components.core.models import cuda
from components.core.recipe import Recipe
from components.core.recipe.loading import changed_values
from components.core.storage.documents import inline_yaml
from components.example_gen.source import list_source
from cropline import recipes
from cropline.inspection import Inspection

_SPEED_OR_ACCURACY = """
# Balanced: hf://facebook/dinov2-small at an image.size of 224.
# Faster, and a little less accurate: image.size 154 embeds about twice as fast.
# Slower, for harder classes: model.backbone hf://facebook/dinov2-base takes three times as long."""
_MOST_ROUNDS = 8


class _Line(NamedTuple):
    value: Any
    comment: str = ""
    is_example: bool = False  # Written commented out.


def with_doubts_settled(target: str, overrides: list[str]) -> tuple[Recipe, list[Doubt]]:
    """Returns the recipe with the first choice of each doubt that would stop a run, and those."""
    settled: list[Doubt] = []
    for _ in range(_MOST_ROUNDS):
        recipe = recipes.load(target, overrides)
        with cuda.limited_to(0):  # Some formats are read with TensorFlow.
            try:
                doubts = list_source(recipe.data, recipe.code_folder).doubts
            except TooFewLabelsError:  # The workspace may have reviewed photos.
                doubts = []
        stopping = [doubt for doubt in doubts if doubt.choices]
        if not stopping:
            break
        # One at a time, since a choice may settle the other doubts, or change them.
        overrides = [*overrides, *stopping[0].choices[0].settings]
        told = {doubt.message for doubt in settled}
        settled += [doubt for doubt in stopping if doubt.message not in told]
    return recipes.load(target, overrides), settled


def compose(
    facts: Inspection, recipe: Recipe, data_path: str, settled: Sequence[Doubt] = ()
) -> str:
    """`recipe` holds what was given with --set, and the first choice of each `settled` doubt."""
    if facts.manifest.overview.kind == "images" and recipe.training.uses_embeddings:
        recipe.training.check_solvable()
    sections: dict[str, dict[str, _Line]] = {}
    suggest = {"images": _suggestions, "records": _for_records}[facts.manifest.overview.kind]
    for path, line in suggest(facts, recipe):
        section, _, key = path.partition(".")
        sections.setdefault(section, {})[key] = line
    given = changed_values(recipe)
    given.pop("code_folder", None)
    given["data"]["path"] = data_path
    lines = [f"# {line}" for line in textwrap.wrap(_about(facts), 96)]
    lines += [line for doubt in settled for line in _comment_on(doubt)]
    lines += [_SPEED_OR_ACCURACY] * (facts.manifest.overview.kind == "images")
    for section in {**sections, **given}:
        values, keys = given.get(section, {}), sections.get(section, {})
        if not isinstance(values, dict):
            lines += ["", f"{section}: {inline_yaml(values)}"]
            continue
        keys |= {
            key: _Line(value, keys[key].comment if key in keys else "")
            for key, value in values.items()
        }
        lines += ["", f"{section}:"]
        for key, (value, comment, is_example) in keys.items():
            remark = f" # {comment}" if comment else ""
            lines.append(f"  {'# ' * is_example}{key}: {inline_yaml(value)}{remark}")
    return "\n".join(lines) + "\n"


def _own_splits(facts: Inspection) -> list[str]:
    table = facts.manifest.table
    own = table["source_split"].drop_null().unique() if "source_split" in table.column_names else ()
    return sorted(map(str, own))


def _about(facts: Inspection) -> str:
    audit = facts.audit
    examples = count(sum(audit.sizes.values()), audit.unit)
    classes = [audit.shown(name) for name in audit.class_counts]
    about = f"{examples} in {count(len(classes), 'class', 'classes')}: {some(classes, 8)}."
    if audit.features:
        about = (
            f"{examples} of {some((f'{n} ({form})' for n, form in audit.features.items()), 40)}."
        )
    if own := _own_splits(facts):
        about += f" The source has its own splits: {', '.join(own)}."
    return _printable(about)


def _printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in line)


def _comment_on(doubt: Doubt) -> list[str]:
    """Returns the lines that say what was chosen below, and what else could be."""
    lines = textwrap.wrap(f"Check this. {doubt.message}", 96)
    for choice in doubt.choices:
        verb = "Chosen" if choice is doubt.choices[0] else "Or"
        lines += textwrap.wrap(f"{verb}, for {choice.outcome}:", 96)
        lines += [f"  {setting.replace('=', ': ', 1)}" for setting in choice.settings]
    return ["", *(f"# {_printable(line)}" for line in lines)]


def _suggestions(facts: Inspection, recipe: Recipe) -> Iterator[tuple[str, _Line]]:
    audit, cuts_boxes, own = facts.audit, facts.manifest.overview.cuts_boxes, _own_splits(facts)
    yield "data.path", _Line("", "Relative to this file.")
    yield "data.ignore", _Line(["scrap/**"], "Leaves files out.", is_example=True)
    advice = "Merges classes. null leaves one out."
    yield "data.rename", _Line({"dent": "defect", "crack": "defect"}, advice, is_example=True)
    if not own:
        shares = {"train": 0.7, "val": 0.15, "test": 0.15}
        yield "data.split", _Line(shares, "val steers training, and only the gate sees test.")
    elif "val" not in own:
        yield "data.split", _Line({"val": 0.15}, "Cut from the source's train.")
    if any(finding.kind in ("near_duplicates", "same_scene") for finding in audit.findings):
        advice = "Some photos look alike. A path pattern keeps related ones in one split."
        yield "data.group", _Line(r"(part\d+)_", advice, is_example=True)
    yield "audit.max_quarantined", _Line(0.05, "A run stops when more of the files can't be used.")
    mode = "boxes" if cuts_boxes else "whole"
    yield "crop.mode", _Line(mode, "One example per box (boxes) or per image (whole).")
    yield (
        "image.size",
        _Line(224, f"The typical example has a short side of {_typical_side(facts)} pixels."),
    )
    yield "model.backbone", _Line(recipe.model.backbone)
    advice = "Fine-tunes all of it, and not only the head: better, and slow on a CPU."
    yield "model.freeze", _Line(False, advice, is_example=True)
    advice = "If left and right never matter. Any augment key turns random crops on."
    yield "augment.flip", _Line(True, advice, is_example=True)
    yield (
        "train.epochs",
        _Line(20, "Only for fine-tuning. A frozen backbone takes none.", is_example=True),
    )
    images = (sum(counts.values()) for counts in audit.class_counts.values())
    skewed = is_skewed(audit.box_counts.values() if cuts_boxes else images)
    floor = {"balanced_accuracy" if skewed else "accuracy": 0.8}
    yield "gate.min", _Line(floor, "A model below this isn't pushed.", is_example=True)
    advice = "Says that it is unsure, so that its other answers are right this often."
    yield "decision.accuracy", _Line(0.98, advice, is_example=True)


def _for_records(facts: Inspection, recipe: Recipe) -> Iterator[tuple[str, _Line]]:
    profiles = facts.manifest.overview.features
    yield "data.path", _Line("", "Relative to this file.")
    shares = {"train": 0.7, "val": 0.15, "test": 0.15}
    yield "data.split", _Line(shares, "For the splits that the source doesn't have.")
    yield "data.exclude", _Line(["id"], "Leave identifiers out.", is_example=True)
    if not recipe.outputs:
        guess = next((name for name in ("label", "target", "y") if name in profiles), None)
        is_class = guess and profiles[guess].counts
        output = {"task": "classification" if is_class else "regression", "label": guess or "NAME"}
        advice = "What to predict: classification, multi_label or regression."
        yield "outputs.target", _Line(output, advice, is_example=not guess)
    yield "model.backbone", _Line("mlp", "Or your own file.py:function, which takes any shapes.")
    yield "train.batch_size", _Line(recipe.train.batch_size)
    yield "train.learning_rate", _Line(recipe.train.learning_rate)


def _typical_side(facts: Inspection) -> int:
    sides = []
    for row in facts.manifest.rows("used", ["width", "height", "boxes"]):
        boxes = row["boxes"] if facts.manifest.overview.cuts_boxes else []
        shares = [(box["xmax"] - box["xmin"], box["ymax"] - box["ymin"]) for box in boxes]
        sides += [min(x * row["width"], y * row["height"]) for x, y in shares or [(1, 1)]]
    return round(float(statistics.median(sides)))
