"""The commented recipe that `init` writes for what it found."""

import textwrap
from typing import Any

import pyarrow.compute as pc
import yaml

from components.errors import count, some
from components.recipe import Recipe
from components.validator.balance import is_skewed
from pipelines.inspection import Inspection

_SIZES = (32, 64, 96, 128, 160, 224)


def compose(found: Inspection, recipe: Recipe, data_path: str) -> str:
    """`recipe` holds what was given with --set, which is kept."""
    audit, overview = found.audit, found.manifest.overview
    given = recipe.model_dump(mode="json", exclude_defaults=True, exclude={"code_folder"})
    given["data"]["path"] = data_path
    used = found.manifest.table.filter(pc.field("status") == "used")
    own_splits = sorted(set(used["source_split"].drop_null().to_pylist()))
    side = _typical_side(found)
    sizes = (
        audit.box_counts.values()
        if overview.cuts_boxes
        else (sum(c.values()) for c in audit.class_counts.values())
    )
    metric = "balanced_accuracy" if is_skewed(sizes) else "accuracy"
    kinds = {finding.kind: finding for finding in audit.findings}

    # Key, value, comment, and whether it is only an example to uncomment.
    entries: list[tuple[str, Any, str, bool]] = [
        ("data.path", data_path, "Relative to this file.", False),
        ("data.format", audit.format, "", False),
    ]
    if not own_splits:
        shares = {"train": 0.7, "val": 0.15, "test": 0.15}
        entries.append(
            ("data.split", shares, "val steers training, and only the gate sees test.", False)
        )
    elif "val" not in own_splits:
        entries.append(
            ("data.split", {"val": 0.15}, "Cut from the source's train; it has no val.", False)
        )
    if "near_duplicates" in kinds:
        entries.append(
            (
                "data.group",
                r"(part\d+)_",
                "Some photos look alike. A path pattern keeps related ones in one split.",
                True,
            )
        )
    entries += [
        ("audit.max_quarantined", 0.05, "A run stops when more of the files can't be used.", False),
        (
            "crop.mode",
            "boxes" if overview.cuts_boxes else "whole",
            "One example per box (boxes) or per image (whole).",
            False,
        ),
        (
            "image.size",
            next((s for s in _SIZES if s >= side), _SIZES[-1]),
            f"The typical example is {side} pixels on its short side.",
            False,
        ),
        (
            "model.backbone",
            recipe.model.backbone,
            "Or hf://timm/resnet50.a1_in1k, or small_cnn.",
            False,
        ),
        (
            "model.freeze",
            recipe.model.frozen,
            "true trains only the head. false fine-tunes: better, and slow on a CPU.",
            False,
        ),
        (
            "augment.flip",
            False,
            "For digits and text. Any augment key turns random crops on.",
            True,
        ),
        ("train.batch_size", recipe.train.batch_size, "", False),
        ("train.learning_rate", recipe.train.learning_rate, "", False),
        ("train.epochs", 20, "", True),
        ("gate.min", {metric: 0.8}, "A model below this isn't pushed.", True),
    ]
    classes = [audit.shown(name) for name in overview.classes]
    about = f"{count(sum(audit.images.values()), 'image')} in {count(len(classes), 'class', 'classes')}: {some(classes, 8)}."
    if own_splits:
        about += f" The source has its own {', '.join(own_splits)}."
    printable = "".join(c if c.isprintable() else " " for c in about)
    lines = [f"# {line}" for line in textwrap.wrap(printable, 96)]
    for section in dict.fromkeys([key.partition(".")[0] for key, *_ in entries] + list(given)):
        lines += ["", *_section(section, entries, given.get(section, {}))]
    return "\n".join(lines) + "\n"


def _section(name: str, entries: list[tuple[str, Any, str, bool]], given: Any) -> list[str]:
    if not isinstance(given, dict):
        return [f"{name}: {_inline(given)}"]
    mine = {key.partition(".")[2]: rest for key, *rest in entries if key.startswith(f"{name}.")}
    mine |= {key: [value, mine.get(key, [None, ""])[1], False] for key, value in given.items()}
    lines = [
        f"  {'# ' * example}{key}: {_inline(value)}{f' # {comment}' if comment else ''}"
        for key, (value, comment, example) in mine.items()
    ]
    return [f"{name}:", *lines]


def _inline(value: Any) -> str:
    """As YAML on one line, quoted where it has to be."""
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    listed = yaml.safe_dump(
        [value],
        default_flow_style=True,
        default_style=style,
        width=1 << 20,
        allow_unicode=True,
        sort_keys=False,
    )
    return listed.strip()[1:-1]


def _typical_side(found: Inspection) -> int:
    sides = []
    for row in found.manifest.rows("used", ["width", "height", "boxes"]):
        boxes = row["boxes"] if found.manifest.overview.cuts_boxes else []
        shares = [(box["xmax"] - box["xmin"], box["ymax"] - box["ymin"]) for box in boxes] or [
            (1, 1)
        ]
        sides += [min(x * row["width"], y * row["height"]) for x, y in shares]
    return int(sorted(sides)[len(sides) // 2])
