"""Compares the data with what the model in service saw."""

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from components.core.artifacts.card import extra
from components.core.artifacts.findings import Case, Changes, Finding, RawFinding, findings_of
from components.core.artifacts.manifest import CORRECTED, NO_CLASS, Manifest
from components.core.errors import count, some
from components.core.features.balance import SMALL_CLASS
from components.core.recipe.data import Audit
from components.core.registry import seen
from components.core.registry.serving import Version

# Smaller shifts aren't worth a word, unless the recipe's limit is lower.
_NOTABLE = {"class_shift": 0.1, "size_shift": 1.25, "brightness_shift": 0.05}


def drift(manifest: Manifest, version: Version, limits: Audit) -> list[Finding]:
    since = f"since version {version.number}"
    before = seen.load_files(extra(version.folder))
    if manifest.overview.kind == "images" and before is not None:
        checks = [*_of_images(manifest, before, since)]
    else:
        checks = [*_of_records(manifest, version, since)]
    return [
        finding
        for finding in findings_of(checks, limits, is_change=True)
        if finding.stops or finding.value > _NOTABLE.get(finding.kind, -1)
    ]


def changes(manifest: Manifest, version: Version) -> Changes | None:
    earlier = seen.load_files(extra(version.folder))
    if earlier is None or manifest.overview.kind != "images":
        return None
    if not len(current := seen.files_of(manifest)):
        return None
    before, now = _frame(earlier), _frame(current)
    return Changes(
        added=int((~now.digest.isin(before.digest)).sum()),
        removed=int((~before.digest.isin(now.digest)).sum()),
        relabelled=len(_known_and_changed(before, now)[1]),
        new_classes=sorted(set(_shares(current).index) - set(_shares(earlier).index)),
    )


def _of_records(manifest: Manifest, version: Version, since: str) -> Iterator[RawFinding]:
    before = sum(version.card.examples.values())
    now = sum(size for shard, size in manifest.shard_sizes.items() if shard)
    if now < before:
        message = f"There are {before - now:,} fewer records {since}."
        yield "vanished", message, [[Case(note=f"{before:,} then, {now:,} now")]], 1 - now / before
    for head in version.card.heads:
        profile = manifest.overview.features.get(head.label)
        if head.task == "classification" and head.by_name and profile and profile.counts:
            yield _vanished_classes(set(head.classes), set(profile.names()), since)


def _frame(table: pa.Table) -> pd.DataFrame:
    labels = table["labels"]
    columns = {
        "classes": pc.binary_join(labels, "\n"),
        "boxes": pc.list_value_length(labels),
        "label": pc.list_element(labels, 0),
        "side": pc.min_element_wise(table["width"], table["height"]),
    }
    kept = pa.table({**{n: table[n] for n in ("path", "digest", "brightness")}, **columns})
    return kept.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)


def _shares(table: pa.Table) -> pd.Series:
    labels = pc.list_flatten(table["labels"]).to_pandas()
    return labels[labels != NO_CLASS].value_counts(normalize=True)


def _vanished_classes(before: set[str], now: set[str], since: str) -> RawFinding:
    gone = sorted(before - now)
    message = f"Gone {since}: {count(len(gone), 'class', 'classes')}."
    cases = [[Case(note=name)] for name in gone]
    return "vanished_classes", message, cases, len(gone) / max(len(before), 1)


def _of_images(manifest: Manifest, earlier: pa.Table, since: str) -> Iterator[RawFinding]:
    current = seen.files_of(manifest)
    if not len(current):
        return
    before, now = _frame(earlier), _frame(current)
    there = pc.or_(
        *(pc.is_in(earlier[n], manifest.table[n].combine_chunks()) for n in ("path", "digest"))
    )
    gone = before.path[~there.to_numpy()]
    message = f"Gone {since}: {len(gone):,} of {count(len(before), 'image')}."
    yield "vanished", message, [[Case(path)] for path in gone], len(gone) / len(before)
    was, shares = _shares(earlier), _shares(current)
    yield _vanished_classes(set(was.index), set(shares.index), since)
    # A person's corrections are no accident.
    repairs = manifest.table["repairs"].combine_chunks()
    rows = pc.list_parent_indices(repairs).filter(pc.equal(pc.list_flatten(repairs), CORRECTED))
    corrected = manifest.table["digest"].take(rows).to_pylist()
    yield _relabelled(before, now[~now.digest.isin(corrected)], since)
    change = shares.sub(was, fill_value=0)
    moved = [
        [Case(note=f"{name}: {was.get(name, 0):.1%} then, {shares.get(name, 0):.1%} now")]
        for name in change.abs().nlargest(3).index
    ]
    yield "class_shift", f"The classes' shares have moved {since}.", moved, change.abs().sum() / 2
    sides = before.side.median(), now.side.median()
    note = f"The median short side was {sides[0]:.0f} pixels, and is {sides[1]:.0f}."
    message = f"The images' sizes have changed {since}."
    yield "size_shift", message, [[Case(note=note)]], max(sides) / min(sides)
    tones = before.brightness.mean() / 255, now.brightness.mean() / 255
    note = f"The mean was {tones[0]:.0%} of white, and is {tones[1]:.0%}."
    message = f"The images' brightness has changed {since}."
    yield "brightness_shift", message, [[Case(note=note)]], abs(tones[0] - tones[1])


def _known_and_changed(
    before: pd.DataFrame, now: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the images that were there before, and those of them with another label."""
    known = before.drop_duplicates("digest").merge(
        now.drop_duplicates("digest"), on="digest", suffixes=("_then", "")
    )
    # A box more or fewer is work on the annotation, and not another label.
    known = known[known.boxes == known.boxes_then]
    unlike = known[known.classes != known.classes_then]
    pairs = zip(unlike.classes, unlike.classes_then, strict=True)
    return known, unlike.loc[[sorted(a.split("\n")) != sorted(b.split("\n")) for a, b in pairs]]


def _relabelled(before: pd.DataFrame, now: pd.DataFrame, since: str) -> RawFinding:
    """Finds changed labels. Its value is that of the class that changed most."""
    known, changed = _known_and_changed(before, now)
    numbers = changed.label_then.value_counts()
    shares = (numbers[numbers >= SMALL_CLASS] / known.label_then.value_counts()).dropna()
    worst = shares.sort_values(ascending=False)
    message = f"{count(len(changed), 'known image')} changed label {since}"
    message += f", most of all in {some(worst.index)}." if len(worst) else "."
    cases = [
        [Case(path, f"was {some(dict.fromkeys(was.splitlines()))}")]
        for path, was in zip(changed.path, changed.classes_then, strict=True)
    ]
    overall = len(changed) / max(len(known), 1)
    return "relabelled", message, cases, max([overall * (len(changed) >= SMALL_CLASS), *worst])
