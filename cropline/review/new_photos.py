"""Makes the queue for a folder of unlabelled photos."""

import math
import posixpath
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import special

from components.core import digests
from components.core.artifacts.embeddings import Vectors, unit_length
from components.core.artifacts.label_audit import TAG_SEPARATOR, Picture, Question
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, UnusableFileError, count, some
from components.core.images import picture
from components.core.models import solver
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.related import neighbours
from components.core.stage.workers import Workers, in_chunks
from components.core.storage import files, text
from components.embedder import new_images
from components.embedder.executor import needs_patches
from components.embedder.store import Store
from components.example_gen import corrections
from components.example_gen.folder.tree import Tree
from components.validator.labels.examples import EmbeddedExamples
from cropline.review.pictures import Pictures
from pipelines.workspace import Workspace

UNSURE = "Not sure"
_MIXED = "Probably as suggested"
_FEWEST_FOR_A_GROUP = 4  # Or a hundred classes would give a hundred groups of one.
_SURE = 0.9
_STRANGE = 0.98  # A photo that is stranger than this share of the known ones is never sure.
_FAILED = "failed-"  # How `serve --keep` names a part that didn't pass.
_VARIED = 200  # So many of the first are chosen for their variety.
_MOST_GROUPS = 40
_SHOWN_NEIGHBOURS = 5


def questions(
    folder: str,
    recipe: Recipe,
    workspace: Workspace,
    examples: EmbeddedExamples | None,
    pictures: Pictures,
) -> list[Question]:
    """Returns a question for each photo that is neither an example nor decided already."""
    decided = {
        row.digest for row in corrections.load(corrections.location(recipe.data, workspace.folder))
    }
    new = {digest: path for digest, path in _readable(folder, pictures) if digest not in pictures}
    # Whole paths, since the pipeline changes the working directory while the page is open.
    pictures.files |= {digest: files.absolute(path) for digest, path in new.items()}
    if not (paths := {digest: path for digest, path in new.items() if digest not in decided}):
        return []
    data = (
        examples.data
        if examples
        else Transformed(digest="", source="", shards={}, short_side=recipe.cutting.short_side)
    )
    keeps_patches = examples is not None and needs_patches(
        examples.folder, recipe.training, workspace.folder
    )
    store = Store.open(workspace.folder, recipe.embedding, data, recipe.code_folder, keeps_patches)
    vectors = new_images.embed(store, list(paths), pictures.image, recipe.resources)
    photos = [Picture(path=text.storable(path), digest=digest) for digest, path in paths.items()]
    # One class can't say what a photo is, and would suggest that every failed part is good.
    if examples is None or (examples.heads[0].task, examples.heads[0].width) == (
        "classification",
        1,
    ):
        return list(_by_likeness(photos, solver.Scaling.of(vectors).applied(vectors)))
    return list(_by_suggestion(photos, examples.scaling.applied(vectors), examples))


def _readable(folder: str, pictures: Pictures) -> Iterator[tuple[str, str]]:
    """Yields the digest and the path of each photo, and warns of those that can't be read."""
    if not (paths := [files.join(folder, name) for name in Tree(folder).images]):
        raise InputError(f"--new {folder} has no images.")
    faults = pictures.unreadable

    def check(chunk: list[str]) -> list[tuple[str, str]]:
        sound = []
        for path in chunk:
            try:
                picture.Picture(data := pictures.read_file(path), pictures.limits.pixels).decode(
                    scale=0
                )
                sound.append((digests.of_bytes(data), path))
            except UnusableFileError as error:
                faults.append(f"{text.storable(path)} {error}")
        return sound

    chunks = in_chunks(paths)
    for part in Workers().map("Checking images", check, chunks, list(map(len, chunks))):
        yield from part
    if faults:
        log.warning("Passed over %s: %s.", count(len(faults), "file"), some(sorted(faults)))


def _by_likeness(photos: list[Picture], vectors: Vectors) -> Iterator[Question]:
    """Yields groups of like photos, the largest first, each from its most typical photo on."""
    from sklearn.cluster import KMeans

    # More groups than there are likely to be classes, so that most hold a single class.
    number = min(max(round(math.sqrt(len(photos) / 2)), 1), _MOST_GROUPS)
    vectors = unit_length(vectors)
    means = KMeans(number, n_init=3, random_state=0).fit(vectors)
    distances = np.linalg.norm(vectors - means.cluster_centers_[means.labels_], axis=1) / 2
    for place, group in enumerate(np.argsort(-np.bincount(means.labels_), kind="stable"), 1):
        for row in sorted(np.flatnonzero(means.labels_ == group), key=distances.__getitem__):
            yield Question(
                **dict(photos[row]), kind="new", score=distances[row], section=f"Group {place}"
            )


def _by_suggestion(
    photos: list[Picture], vectors: Vectors, examples: EmbeddedExamples
) -> Iterator[Question]:
    """Yields the photos that need a person, and then the sure ones by their suggested class."""
    suggested, confidence = _predicted(vectors, examples)
    near = neighbours.nearest(vectors, examples.vectors)
    is_strange = 1 - near.similarities.mean(axis=1) > np.quantile(examples.strangeness(), _STRANGE)
    # The model that failed a part has seen in its patches what these embeddings may miss.
    is_strange |= [posixpath.basename(photo.path).startswith(_FAILED) for photo in photos]
    doubt = np.where(is_strange, np.maximum(1 - confidence, 0.5), 1 - confidence)
    unsure, sure = (np.flatnonzero((doubt > 1 - _SURE) == side) for side in (True, False))
    first = unsure[_varied_first(vectors[unsure], doubt[unsure])]
    sizes = Counter(suggested[row] for row in sure)
    is_rare = [sizes[name] < _FEWEST_FOR_A_GROUP for name in suggested]
    for row in [*first, *sorted(sure, key=lambda row: (is_rare[row], suggested[row], -doubt[row]))]:
        shown = [
            examples.picture(other)
            for other in near.rows[row, : min(_SHOWN_NEIGHBOURS, len(examples.index))]
        ]
        group = _MIXED if is_rare[row] else f"Probably {suggested[row] or 'no tag'}"
        section = UNSURE if doubt[row] > 1 - _SURE else group
        details = {"suggested": suggested[row], "score": doubt[row], "section": section}
        yield Question(**dict(photos[row]), kind="new", neighbours=shown, **details)


def _predicted(vectors: Vectors, examples: EmbeddedExamples) -> tuple[list[str], Vectors]:
    """Returns each photo's likeliest class or tags, by a head on all the labels, and its chance."""
    [head] = examples.heads
    ones = np.ones(len(examples.index), np.float32)
    problem = solver.Problem(head.task, examples.vectors, examples.targets(head), ones)
    parameters = solver.solve(
        problem, solver.penalty_from_sample(problem, examples.index.group.to_numpy())
    )
    logits = vectors @ parameters[:-1] + parameters[-1]
    if head.task == "classification":
        return [head.classes[n] for n in logits.argmax(axis=1)], special.softmax(
            logits, axis=1
        ).max(axis=1)
    tags = [TAG_SEPARATOR.join(head.classes[n] for n in np.flatnonzero(row > 0)) for row in logits]
    return tags, special.expit(np.abs(logits)).min(axis=1)


def _varied_first(vectors: Vectors, doubt: NDArray[np.float32]) -> NDArray[np.int64]:
    """Orders photos by doubt, but keeps those that are like an earlier one off the top."""
    vectors, gaps, order = unit_length(vectors), np.ones(len(doubt)), []
    for _ in range(min(_VARIED, len(doubt))):
        order.append(chosen := int((doubt * gaps).argmax()))
        gaps = np.minimum(gaps, (1 - vectors @ vectors[chosen]).clip(0))
        gaps[chosen] = -np.inf
    rest = np.argsort(-doubt, kind="stable")
    return np.array([*order, *rest[~np.isin(rest, order)]], np.int64)
