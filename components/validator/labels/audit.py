"""Turns what the embeddings show into findings, and into a queue for a person."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from components.core.artifacts.card import extra
from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.findings import Case, RawFinding, findings_of
from components.core.artifacts.label_audit import TAG_SEPARATOR, LabelAudit, Picture, Question
from components.core.artifacts.manifest import LABEL_CONFLICT, Manifest
from components.core.errors import count
from components.core.features.heads import Head
from components.core.recipe.data import Audit
from components.core.registry import seen, serving
from components.core.related import cropped, groups
from components.validator.labels import suspects
from components.validator.labels.examples import EmbeddedExamples

_SHOWN_NEIGHBOURS = 5
_OUTLYING = 3.0  # Robust standard deviations.
_FEWEST_FOR_OUTLIERS = 30
_FEWEST_NEW = 5
_USUALLY_STRANGE = 0.02  # The share of known images that count as unlike the others.
_DRIFTING = 0.15  # The share of new ones from which that is reported.


def audit_labels(
    examples: EmbeddedExamples,
    manifest: Manifest,
    in_service: serving.Version | None = None,
    matches: cropped.Matches | None = None,
) -> LabelAudit:
    rows, names = examples.index.place.tolist(), examples.index.key.tolist()
    pairs = list(cropped.pairs(examples.neighbours, examples.folder, rows, names, matches))
    copies = cropped.of_images(pairs, examples.index.digest)
    # A copy in another fold would vouch for an example's label.
    related = groups.of_examples(examples.folder, examples.index.digest, copies)
    questions = [*_conflicts_of_files(manifest)]
    confused: list[list[Case]] = []
    for head in examples.heads:
        targets = examples.targets(head)
        logits = suspects.out_of_fold_logits(head.task, examples.vectors, targets, related)
        questions += _suspects(examples, head, suspects.judge(head.task, logits, targets))
        if head.task == "classification":
            confused += _confused(head, logits, targets)
    questions += [*_conflicts_of_copies(examples, pairs), *_outliers(examples)]
    queue = _once_each(questions, set(manifest.overview.reviewed))
    unit = examples.data.model_card(examples.settings.image).unit[:-1]
    message = f"Can't be told apart: {count(len(confused), 'pair')} of classes."
    message += " Merge them, or check their labels."
    checks = [
        *_of_queue(queue, unit, len(examples.index)),
        ("confused_classes", message, confused, len(confused)),
        _copies(examples, pairs),
        *(_drift(examples, in_service, unit) if in_service else ()),
    ]
    return LabelAudit(findings=findings_of(checks, Audit()), queue=queue, copies=copies)


def _confused(head: Head, logits: Vectors, targets: Vectors) -> Iterator[list[Case]]:
    for first, second, accuracy in suspects.confused_pairs(logits, targets.argmax(axis=1)):
        names = f"{head.classes[first]} and {head.classes[second]}"
        yield [Case(note=f"{names}: right {accuracy:.0%} of the time, where guessing gives 50%")]


def _question(
    examples: EmbeddedExamples, row: int, head: Head | None, **details: object
) -> Question:
    near = zip(*(part[row, :_SHOWN_NEIGHBOURS] for part in examples.neighbours), strict=True)
    shown = [examples.picture(other, head) for other, similarity in near if similarity > -1]
    own = examples.picture(row, head).model_dump()
    return Question.model_validate(
        {**own, "column": head.column if head else "", "neighbours": shown, **details}
    )


def _suspects(
    examples: EmbeddedExamples, head: Head, judged: suspects.Judgement
) -> Iterator[Question]:
    for row in np.flatnonzero(judged.wrong > 0.5).tolist():
        names = TAG_SEPARATOR.join(head.classes[n] for n in np.flatnonzero(judged.suggested[row]))
        yield _question(
            examples, row, head, kind="suspect_label", suggested=names, score=judged.wrong[row]
        )


def _conflicts_of_files(manifest: Manifest) -> Iterator[Question]:
    """Yields identical files under different labels. ExampleGen has set them aside."""
    rows = manifest.rows("quarantined", ["path", "digest", "label", "cause"])
    by_digest: dict[str, list[Picture]] = {}
    for row in (row for row in rows if row["cause"] == LABEL_CONFLICT and row["label"]):
        by_digest.setdefault(row["digest"], []).append(Picture.model_validate(row))
    for first, *others in by_digest.values():
        other = next((picture.label for picture in others if picture.label != first.label), None)
        yield Question(
            **dict(first), kind="conflict", suggested=other, score=0.5, neighbours=others
        )


def _conflicts_of_copies(
    examples: EmbeddedExamples, pairs: list[tuple[int, int]]
) -> Iterator[Question]:
    for head in examples.heads:
        for own, other in (rows for pair in pairs for rows in (pair, pair[::-1])):
            if (label := examples.label(other, head)) != examples.label(own, head):
                yield _question(examples, own, head, kind="conflict", suggested=label, score=0.5)


def _outliers(examples: EmbeddedExamples) -> Iterator[Question]:
    """Yields the examples that are far from their neighbours, and so from every class."""
    if examples.index.digest.nunique() < _FEWEST_FOR_OUTLIERS:
        return
    distances = examples.strangeness()
    spread = max(stats.median_abs_deviation(distances, scale="normal"), 1e-3)
    excess = (distances - np.median(distances)) / spread
    for row in np.flatnonzero(excess > _OUTLYING).tolist():
        # Below 0.5, so that outliers follow the labels that are likely wrong.
        score = 0.5 * (1 - _OUTLYING / excess[row])
        yield _question(
            examples, row, next(iter(examples.heads), None), kind="outlier", score=score
        )


def _once_each(questions: list[Question], reviewed: set[tuple[str, ...]]) -> list[Question]:
    """Sorts them by doubt, and drops those that a person has answered."""
    queue: dict[tuple[str, str, str], Question] = {}
    for question in sorted(questions, key=lambda question: -question.score):
        subject = question.digest, question.box, question.column
        if subject not in reviewed and subject[:2] not in reviewed:
            queue.setdefault(subject, question)
    return list(queue.values())


def _case(picture: Picture, note: str) -> Case:
    return Case(picture.path, note, box=picture.box)


def _of_queue(queue: list[Question], unit: str, total: int) -> Iterator[RawFinding]:
    doubted = [q for q in queue if q.kind == "suspect_label"]
    cases = [
        [_case(q, f"labelled {q.label or 'with no tag'}, looks like {q.suggested or 'none'}")]
        for q in doubted
    ]
    message = (
        f"Likely wrong: the labels of {count(len(cases), unit)}. Check them with `cropline review`."
    )
    yield "suspect_labels", message, cases, len(cases) / total
    cases = [[_case(q, q.label or "")] for q in queue if q.kind == "outlier"]
    yield (
        "outliers",
        f"Unlike the rest, and perhaps of no class: {count(len(cases), unit)}.",
        cases,
        len(cases) / total,
    )


def _copies(examples: EmbeddedExamples, pairs: list[tuple[int, int]]) -> RawFinding:
    splits, leaked = examples.index.split.to_numpy(), set()
    across: list[list[Case]] = []
    within: list[list[Case]] = []
    for pair in pairs:
        case = [_case(examples.picture(row), splits[row]) for row in pair]
        is_leak = sorted(splits[row] == "train" for row in pair) == [False, True]
        (across if is_leak else within).append(case)
        leaked |= {
            examples.picture(row).digest for row in pair if is_leak and splits[row] != "train"
        }
    message = f"Copies, perhaps mirrored, turned or cropped: {count(len(pairs), 'pair')}."
    if across:
        message += (
            f" Between train and a held-out split: {len(across):,}, which the gate leaves out."
        )
    return "copies", message, across + within, len(leaked) / len(splits)


def _drift(examples: EmbeddedExamples, version: serving.Version, unit: str) -> Iterator[RawFinding]:
    """Compares the new examples alone with those that the model in service saw."""
    if (saw := seen.load_files(extra(version.folder))) is None:
        return
    is_old = examples.index.digest.isin(saw["digest"].to_pandas()).to_numpy()
    # A new class is expected to look new.
    known = {
        name
        for head in version.card.heads[:1]
        if head.task == "classification"
        for name in head.classes
    }
    unseen = np.flatnonzero(~is_old).tolist()
    new = np.array([row for row in unseen if not known or str(examples.label(row)) in known], int)
    if len(new) < _FEWEST_NEW or is_old.sum() < _FEWEST_FOR_OUTLIERS:
        return
    old = np.flatnonzero(is_old)
    usual = examples.strangeness(np.random.default_rng(0).permutation(old)[:2000], old)
    distances = examples.strangeness(new, old)
    strange = np.flatnonzero(distances > np.quantile(usual, 1 - _USUALLY_STRANGE))
    share = len(strange) / len(new)
    chance = stats.binom.sf(len(strange) - 1, len(new), _USUALLY_STRANGE + 1 / len(usual))
    if share >= _DRIFTING and chance < 0.001:
        worst = new[strange[np.argsort(-distances[strange], kind="stable")]]
        message = (
            f"Unlike what version {version.number} saw: {len(strange):,} of the {len(new):,} new "
            f"{unit}s, where {_USUALLY_STRANGE:.0%} would be usual. Has the camera, the light or "
            "the subject changed?"
        )
        yield "new_drift", message, [[_case(examples.picture(row), "")] for row in worst], share
