"""Checks the features that the recipe names against those in the records."""

from collections.abc import Iterator, Mapping

from components.core.artifacts.findings import AuditResult, Case, findings_of
from components.core.artifacts.manifest import Manifest
from components.core.errors import nearest, some
from components.core.features.heads import Head, head_of, inputs_of
from components.core.features.profiles import MOST_VALUES, Profile
from components.core.features.values import shown
from components.core.recipe.data import Audit
from components.core.recipe.outputs import Tasks

# Of a text that the default model takes as a category.
MOST_CATEGORIES = 1000
_FEWEST_NAMES = 20  # Fewer texts may all differ by chance.


def audit_records(manifest: Manifest, limits: Audit, tasks: Tasks) -> AuditResult:
    overview, sizes = manifest.overview, manifest.split_sizes
    profiles = overview.features
    inputs = inputs_of(tasks.inputs, tasks.outputs, profiles)
    if "train" not in sizes:
        faults = ["No record is in the train split."]
    elif not tasks.outputs:
        faults = [
            "Feature records need outputs, as in --set outputs.NAME=regression, where NAME is the "
            f"label: one of {some(sorted(profiles), 30)}."
        ]
    else:
        faults = [*_input_faults(inputs, tasks, profiles), *label_faults(tasks, profiles)]
    gaps = [
        [Case(note=f"{name}: {profile.non_finite:,}, first in {profile.firsts['non_finite']}")]
        for name, profile in profiles.items()
        if name in inputs and profile.non_finite
    ]
    unique = [[Case(note=name)] for name in inputs if _never_repeats(profiles.get(name))]
    names = some(case[0].note for case in unique)
    useless = (
        f"Nearly each record has a text of its own under {names}. As a category, it says nothing "
        "of a new record. Leave it out with data.exclude."
    )
    message = "Some inputs are NaN or infinite. They are left out of the statistics."
    checks = [
        ("non_finite", message, gaps, len(gaps)),
        ("identifiers", useless, unique, len(unique)),
    ]
    return AuditResult(
        unit="record",
        format=overview.format,
        sizes=sizes,
        features={name: str(profile.feature) for name, profile in sorted(profiles.items())},
        left_out={"fails data.filter": overview.filtered} if overview.filtered else {},
        findings=findings_of(checks, limits),
        obstacle=" ".join(faults) or None,
    )


def _never_repeats(profile: Profile | None) -> bool:
    counts = (profile.counts or {}).get("train", {}) if profile else {}
    is_text = profile is not None and profile.feature.dtype == "string"
    return is_text and len(counts) >= _FEWEST_NAMES and len(counts) > 0.9 * sum(counts.values())


def tag_counts(
    tasks: Tasks, profiles: Mapping[str, Profile], splits: list[str]
) -> dict[str, dict[str, dict[str, int]]]:
    """Returns how many examples have each tag of each multi-label output, by split."""
    by_output = {}
    for name, output in tasks.outputs.items():
        profile = profiles.get(output.label or name)
        is_tags = profile and output.kind == "multi_label" and profile.usual.dtype == "string"
        if profile and is_tags and (counts := profile.counts):
            by_output[name] = {
                tag: {split: counts.get(split, {}).get(tag, 0) for split in splits}
                for tag in profile.names()
            }
    return by_output


def _unknown(key: str, name: str, profiles: Mapping[str, Profile]) -> str:
    first = next((profile.forms[0].first for profile in profiles.values()), "the first record")
    return f"{key}: the feature {name} is not in {first}, or any other. {nearest(name, profiles)}"


def _form_faults(name: str, profile: Profile) -> Iterator[str]:
    if mismatch := profile.mismatch:
        shape = (None, *profile.usual.shape[1:])
        same = mismatch.dtype == profile.usual.dtype and mismatch.shape[1:] == shape[1:]
        mend = f"If its length may vary, set data.features.{name}.shape to {shown(shape)}."
        yield f"The feature {name} is {profile.contrast(mismatch)}. {mend if same else ''}".strip()
    elif "missing" in profile.firsts and not profile.feature.varying:
        yield (
            f"The feature {name} is missing in {profile.firsts['missing']}. Give it a default "
            "under data.features, or leave such records out with data.filter."
        )


def _input_faults(
    inputs: list[str], tasks: Tasks, profiles: Mapping[str, Profile]
) -> Iterator[str]:
    if not inputs:
        yield "The records have no feature beside the labels."
    labels = {output.label or name for name, output in tasks.outputs.items()}
    for name in inputs:
        if name not in profiles:
            yield _unknown("inputs", name, profiles)
        elif name in labels:
            yield f"inputs holds {name}, which is a label."
        elif faults := list(_form_faults(name, profile := profiles[name])):
            yield from faults
        elif tasks.default_model and profile.feature.varying:
            yield _needs_own_model(name, profile)
        elif tasks.default_model and _is_free_text(profile):
            yield (
                f"The feature {name} is text or bytes, as in {profile.usual.first}, and too varied "
                "to be a category. Leave it out with data.exclude, or decode it with "
                f"data.features.{name}.raw."
            )


def _is_free_text(profile: Profile) -> bool:
    is_varied = profile.counts is None or len(profile.names()) > MOST_CATEGORIES
    return profile.feature.dtype == "string" and is_varied


def _needs_own_model(name: str, profile: Profile) -> str:
    other = next((form for form in profile.forms if form is not profile.usual), None)
    seen = profile.contrast(other) if other else f"{profile.feature} in {profile.usual.first}"
    return (
        f"The feature {name} varies in shape: it is {seen}. The default model takes fixed shapes, "
        "so leave it out, or give model.backbone a model of your own."
    )


def label_faults(tasks: Tasks, profiles: Mapping[str, Profile]) -> Iterator[str]:
    for name, output in tasks.outputs.items():
        label = output.label or name
        if label not in profiles:
            yield _unknown(f"outputs.{name}", label, profiles)
            continue
        profile, head = profiles[label], head_of(name, tasks.outputs, profiles)
        is_list = head.task == "multi_label" and head.by_name
        if "non_finite" in profile.firsts:
            yield (
                f"The label {label} is NaN, infinite or no number in {profile.firsts['non_finite']}"
                f" ({profile.non_finite:,} in all). Mend or remove those."
            )
        elif not is_list and (faults := list(_form_faults(label, profile))):
            yield from faults
        elif misfit := _label_problem(head, profile):
            yield f"outputs.{name}: the loss {head.loss} doesn't fit the label {label}, {misfit}"
        elif tasks.default_model and head.per_item:
            yield _needs_own_model(label, profile)


def _label_problem(head: Head, profile: Profile) -> str | None:
    firsts, usual = profile.firsts, profile.usual
    if head.task == "regression":
        if usual.dtype == "string":
            return f"which is text in {usual.first}. Use classification, or decode it with `raw`."
        if head.loss == "mape" and "zero" in firsts:
            return f"which is 0 in {firsts['zero']}, so a percentage of it is endless. Use mae."
        return None
    if not head.by_name:
        place = firsts.get("beyond_unit")
        return place and f"whose numbers must lie between 0 and 1, and don't in {place}."
    if "fraction" in firsts:
        return f"which is no whole number in {firsts['fraction']}. Use regression."
    if head.task == "classification" and any(size > 1 for size in head.feature.item_shape):
        return f"which has several values in {usual.first}. Use multi_label."
    if profile.counts is None:
        return f"which has over {MOST_VALUES:,} values, or long ones, from {usual.first} on."
    if len(trained := profile.names("train")) < (2 if head.task == "classification" else 1):
        return f"which in train is always {some(trained) or 'empty'}, from {usual.first} on."
    return None
