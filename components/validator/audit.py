"""Looks for what is wrong with a data set, in its manifest alone."""

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from components.core.artifacts.findings import (
    AuditResult,
    Case,
    RawFinding,
    findings_of,
    layout_findings,
)
from components.core.artifacts.manifest import LABEL_CONFLICT, LEAK, NO_CLASS, Manifest
from components.core.errors import count, some
from components.core.features.balance import SKEWED, SMALL_CLASS
from components.core.images import near_duplicates
from components.core.recipe.data import SPLITS, Audit
from components.core.recipe.outputs import Tasks
from components.core.registry.serving import Version
from components.validator import features
from components.validator.drift import changes, drift


def audit(
    manifest: Manifest, limits: Audit, tasks: Tasks | None = None, in_service: Version | None = None
) -> AuditResult:
    kinds = {"images": _audit_images, "records": features.audit_records}
    result = kinds[manifest.overview.kind](manifest, limits, tasks or Tasks())
    overview = manifest.overview
    result.findings[:0] = layout_findings(overview.doubts)
    result.labels_from, result.splits_from = overview.labels_from, overview.splits_from
    result.tag_counts = features.tag_counts(tasks or Tasks(), overview.features, list(result.sizes))
    if in_service and in_service.card.data != manifest.digest:
        result.findings += drift(manifest, in_service, limits)
        result.changes = changes(manifest, in_service)
    return result


def _audit_images(manifest: Manifest, limits: Audit, tasks: Tasks) -> AuditResult:
    table = manifest.table
    texts = {pa.string(): pd.StringDtype("pyarrow")}
    rows = table.drop_columns(["boxes", "repairs", "thumbnail"]).to_pandas(types_mapper=texts.get)
    used = rows[rows.status == "used"]
    boxes = table["boxes"].combine_chunks()
    box_labels = pd.Series(
        pc.list_flatten(boxes).field("label").to_pandas(types_mapper=texts.get).array,
        index=pc.list_parent_indices(boxes).to_numpy(),
    )
    box_labels = box_labels[box_labels.index.isin(used.index)]
    labels = (
        pd.concat([used.label.dropna(), box_labels]).rename("label").reset_index().drop_duplicates()
    )
    labels = labels[labels.label != NO_CLASS].copy()
    labels["split"] = used.split.loc[labels["index"]].array
    splits = [split for split in SPLITS if (used.split == split).any()]
    counts = labels.groupby(["label", "split"]).size().unstack(fill_value=0).reindex(columns=splits)
    box_counts = box_labels.value_counts().sort_index()
    sizes = counts.sum(axis=1)
    if manifest.overview.cuts_boxes:
        uncut = used.label[~used.index.isin(box_labels.index)].value_counts()
        sizes = box_counts.add(uncut, fill_value=0)

    checks = list(_quarantine(rows))
    if len(used):
        checks += [*_copies(rows, used, limits), *_pictures(used, limits)]
    if len(counts):
        checks += _classes(counts, sizes, limits)
    repairs = pc.list_flatten(table.filter(pc.field("status") == "used")["repairs"])
    left_out = rows[(rows.status == "left_out") & ~rows.cause.isin([LEAK])]
    return AuditResult(
        format=manifest.overview.format,
        sizes={split: int((used.split == split).sum()) for split in splits},
        boxes=len(box_labels),
        class_counts=counts.to_dict("index"),
        box_counts=box_counts.to_dict(),
        class_names=manifest.overview.class_names,
        bit_depth=manifest.overview.bit_depth,
        repairs=repairs.to_pandas().value_counts().to_dict(),
        left_out=left_out.reason.value_counts().to_dict(),
        findings=findings_of(checks, limits),
        obstacle=_obstacle(counts, used, tasks, manifest),
    )


def _with_reasons(rows: pd.DataFrame) -> list[list[Case]]:
    return [[Case(path, reason, True)] for path, reason in zip(rows.path, rows.reason, strict=True)]


def _quarantine(rows: pd.DataFrame) -> Iterator[RawFinding]:
    bad = rows[rows.status == "quarantined"]
    total = int((rows.status != "left_out").sum())
    message = f"{len(bad):,} of {count(total, 'file')} can't be used, and went into quarantine."
    yield "quarantined", message, _with_reasons(bad), len(bad) / max(total, 1)


def _varying(rows: pd.DataFrame, by: str, column: str) -> pd.DataFrame:
    """The rows of each `by` group that has more than one value in `column`."""
    rows = rows[rows[by].notna() & rows[by].duplicated(keep=False)]
    return rows[rows.groupby(by)[column].transform("nunique") > 1]


def _cases(rows: pd.DataFrame, by: str, note: str = "") -> list[list[Case]]:
    notes = rows[note].fillna("boxes") if note else [""] * len(rows)
    cases: dict[object, list[Case]] = {}
    for key, path, message in zip(rows[by], rows.path, notes, strict=True):
        cases.setdefault(key, []).append(Case(path, message))
    return list(map(_varied_first, cases.values()))


def _varied_first(cases: list[Case]) -> list[Case]:
    """Starts with one of each label or split, since only the first few of a group are printed."""
    firsts = {case.note: case for case in reversed(cases)}
    return sorted(cases, key=lambda case: case is not firsts[case.note])


def _copies(rows: pd.DataFrame, used: pd.DataFrame, limits: Audit) -> Iterator[RawFinding]:
    total = len(used)
    identical = used[used.digest.duplicated(keep=False)]
    message = f"{count(len(identical), 'image')} are identical to another."
    yield "duplicates", message, _cases(identical, "digest"), len(identical) / total

    seen = used[used.contrast >= near_duplicates.BLANK]
    seen = seen.assign(
        look=near_duplicates.clusters(seen.perceptual_hash.to_numpy(), limits.near_distance)
    )
    alike = _varying(seen, "look", "digest")
    sizes = alike.groupby("look").digest.transform("nunique").to_numpy()
    frames = alike[near_duplicates.is_scene(sizes, used.digest.nunique())]
    message = (
        f"Many images show the same scene, as a fixed camera's do: {len(frames):,}. They don't "
        "count as copies. If some are of the same moment or item, name those with data.group."
    )
    yield "same_scene", message, _cases(frames, "look"), len(frames) / total

    seen, near = seen.drop(frames.index), alike.drop(frames.index)
    message = f"{count(len(near), 'image')} look nearly like another. They are kept."
    yield "near_duplicates", message, _cases(near, "look"), len(near) / total

    dropped = rows[rows.cause.isin([LEAK])]
    alike, grouped = _varying(seen, "look", "split"), _varying(used, "group", "split")
    leaking = len(dropped) + len(alike.index.union(grouped.index))
    message = f"{count(leaking, 'image')} leak between splits."
    if len(dropped):
        message += f" Exact copies ({len(dropped):,}) are left out of train."
    if len(alike):
        own = alike.source_split.isin(["val", "test"]).any()
        message += " Near copies make the score look better than it is. "
        message += (
            "Your data has its own splits, which data.group doesn't change. Put the copies in one."
            if own
            else "Keep related photos together with data.group or, from the next "
            "data.split_version on, with data.group_near_copies."
        )
    if len(grouped):
        message += " The source's own splits divide a group."
    cases = (
        _with_reasons(dropped) + _cases(alike, "look", "split") + _cases(grouped, "group", "split")
    )
    yield "leaks", message, cases, leaking / (total + len(dropped))

    clashing = rows[rows.cause.isin([LABEL_CONFLICT])]
    same = rows[rows.digest.isin(clashing.digest)]
    similar = _varying(seen, "look", "label")
    conflicts = len(same.index.union(similar.index))
    message = f"{count(conflicts, 'image')} look the same, or nearly, and have different labels."
    cases = _cases(same, "digest", "label") + _cases(similar, "look", "label")
    yield "label_conflicts", message, cases, conflicts / (total + len(clashing))


def _pictures(used: pd.DataFrame, limits: Audit) -> Iterator[RawFinding]:
    sides = used[["width", "height"]]
    short, long = sides.min(axis=1), sides.max(axis=1)
    tiny = f"Tiny, with a side below {limits.tiny_side} pixels"
    stretched = f"Oddly shaped, over {limits.odd_aspect:g} to 1"
    for kind, chosen, what in (
        ("tiny_images", short < limits.tiny_side, tiny),
        ("blank_images", used.contrast < near_duplicates.BLANK, "Blank, of one flat tone"),
        ("odd_shapes", long > limits.odd_aspect * short, stretched),
    ):
        odd = used[chosen]
        cases = [
            [Case(p, f"{w} x {h}")] for p, w, h in zip(odd.path, odd.width, odd.height, strict=True)
        ]
        yield kind, f"{what}: {count(len(odd), 'image')}.", cases, len(odd) / len(used)


def _classes(counts: pd.DataFrame, sizes: pd.Series, limits: Audit) -> Iterator[RawFinding]:
    images = counts.sum(axis=1)
    tiny = images[images < SMALL_CLASS]
    message = (
        f"Too small to learn and to judge, with under {SMALL_CLASS} images: "
        f"{count(len(tiny), 'class', 'classes')}."
    )
    cases = [[Case(note=f"{name} ({n})")] for name, n in tiny.items()]
    yield "tiny_classes", message, cases, len(tiny) / len(counts)

    lacking = counts[(counts == 0).any(axis=1)]
    cases = [
        [Case(note=f"{name} is not in {' or '.join(row.index[row == 0])}")]
        for name, row in lacking.iterrows()
    ]
    message = f"Missing from a split: {count(len(lacking), 'class', 'classes')}."
    yield "missing_classes", message, cases, len(lacking) / len(counts)

    ratio = float(sizes.max() / sizes.min())
    if ratio > min(SKEWED, limits.max_imbalance or SKEWED):
        message = (
            f"The largest class has {ratio:.1f} times the examples of the smallest. "
            "Read balanced accuracy, not accuracy."
        )
        ends = [
            Case(note=f"{name} ({int(sizes[name]):,})") for name in (sizes.idxmax(), sizes.idxmin())
        ]
        yield "imbalance", message, [ends], ratio


def _obstacle(
    counts: pd.DataFrame, used: pd.DataFrame, tasks: Tasks, manifest: Manifest
) -> str | None:
    if not len(used):
        return "No image with a label can be used."
    if tasks.inputs:
        return "inputs names the features of records. A model of images takes only the image."
    if tasks.outputs:
        return " ".join(features.label_faults(tasks, manifest.overview.features)) or None
    trained = counts.index[counts["train"] > 0] if "train" in counts else []
    if not len(trained):
        return "No image with a label is in train. Add images."
    for split in counts.columns[~counts.loc[trained].any()]:
        unknown = some(counts.index[counts[split] > 0])
        return f"{split} has none of train's classes, only {unknown}. Check its labels."
    return None
