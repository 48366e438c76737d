"""The Trainer's work for `model.small`: it solves the default model, which teaches a small one.

The student's backbone stays frozen, so teaching costs one pass of each network over the views.

The student's head learns half from the labels and half from the teacher's answers. Its decisions
rest on folds in which neither network had the examples.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from components.core import progress
from components.core.artifacts import fast_engine, gallery, linear_heads
from components.core.artifacts import unlabelled as stored_unlabelled
from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.embeddings import Vectors, read_vectors
from components.core.artifacts.fast_engine import FastEngine
from components.core.artifacts.linear_heads import LinearHead
from components.core.artifacts.source_record import SourceRecord
from components.core.artifacts.summary import TEACHER, NetworkCost, Teaching, TrainingSummary
from components.core.errors import CroplineError, InputError, count, some
from components.core.images.geometry import whole
from components.core.images.views import Pixels, evaluation_view
from components.core.inference.held_out import KINDS
from components.core.inference.preprocessing import Preprocessing
from components.core.models import conversion
from components.core.models.litert import Converted, LiteRtNetwork
from components.core.models.outputs import Outputs
from components.core.progress import log
from components.core.registry import seen
from components.core.related.groups import folds
from components.core.stage.model_folder import saved_model_in
from components.core.storage import files
from components.trainer import learning_curves
from components.trainer.decisions.evidence import Evidence
from components.trainer.embedding_job import EmbeddingJob
from components.trainer.head_solving import HeadSolver
from components.trainer.image_job import ImageJob
from components.trainer.teaching import imitation, unlabelled, views

_MOST_VIEWS = 6000  # The default backbone takes under two minutes for them, on two cores.
_BATCH = 64


class _Network:
    """A backbone in LiteRT, which notes how fast it is."""

    def __init__(self, name: str, converted: Converted, threads: int | None) -> None:
        self._name, self._bytes = name, len(converted.content)
        self._network = LiteRtNetwork(*converted, threads)
        self._images, self._seconds = 0, 0.0

    def __call__(self, pixels: Iterable[Pixels]) -> Vectors:
        stream, embeddings = iter(pixels), []
        while batch := list(islice(stream, _BATCH)):
            started = time.perf_counter()
            embeddings += [features.embedding for features in self._network.run(np.array(batch))]
            self._images += len(batch)
            self._seconds += time.perf_counter() - started
        return np.array(embeddings)

    @property
    def cost(self) -> NetworkCost:
        rate = self._images / self._seconds
        return NetworkCost(backbone=self._name, images_a_second=rate, bytes=self._bytes)


class _Lessons(NamedTuple):
    """A row for each view: the student's embedding, and the teacher's."""

    student: Vectors
    teacher: Vectors
    shown: NDArray[np.int64]  # Two numbers of train's examples, which it shows or is nearest to.


@dataclass
class TeachingJob(EmbeddingJob):
    originals: str  # ExampleGen's artifact.
    _embedded: dict[tuple[str, int], Vectors] = field(default_factory=dict, init=False)

    def run(self, model: str, model_run: str) -> ModelCard:
        self._check()
        self.say_what_it_sees()
        train = self.describe(self.data, "train").sort_values("digest", kind="stable")
        solver = self.solver_for(train, partial(self._vectors, "train"), self.groups)
        offered = list(stored_unlabelled.read(self.originals))
        images, of_images = self._usable(offered)
        lessons = self._lessons(solver.sample.index.to_numpy(), images, of_images)
        plain = len(solver.sample) + len(images)
        job, folder = self._student_job, saved_model_in(model)
        student = self.solver_for(solver.sample, partial(self._embed, "train"), job.groups)
        heads, out_of_fold = self._taught(lessons, plain, solver, student)
        views_shown = count(len(lessons.shown), "view")
        sources = count(len(solver.sample), "labelled example"), f"{len(images):,}"
        log.info("Taught the small model on %s, of %s and %s unlabelled.", views_shown, *sources)
        TrainingSummary(
            regularization=student.penalties,
            samples=self._samples(),
            learning_curves=learning_curves.by_output(student),
            teaching=Teaching(
                views=len(lessons.shown),
                unlabelled=len(images),
                passed_over=len(offered) - len(images),
                teacher=self._teacher.cost,
                student=self._student.cost,
            ),
        ).save(model_run)
        self._keep_teacher(solver.solved(), files.join(model_run, TEACHER))

        source = self.evidence_from(self.data, self._embed, gallery.MOST_EXAMPLES, job.groups)
        card, evidence = self.with_decisions(
            self.card(),
            lambda: source.gather(
                lambda vectors: {name: vectors @ h.kernel + h.bias for name, h in heads.items()},
                (solver.sample.index, out_of_fold),
                uses_val="test" in self.data.shards,
            ),
        )
        for name, head in heads.items():
            job.built.dense[name].set_weights(head)
        outputs = Outputs(card, evidence.references)
        card = job.export(job.built, job.with_layout(card), outputs, folder)
        self.record_origin(folder, evidence)
        if images:  # If one gets a label later, it is still not new to this model.
            digests = seen.hashes(image.digest for image in images)
            seen.save_trained_on(extra(folder), digests, seen.UNLABELLED)
        return card

    def _check(self) -> None:
        self.settings.check_solvable()
        if self.has_one_class:
            raise self.one_class_error("model.small must be off")
        if self.good:
            raise InputError(
                f"model.small can't pass or fail parts, and {some(self.good.good)} counts as good.",
                "Remove model.small, or set decision.good=[] for a model that only classifies.",
            )

    @cached_property
    def _teacher(self) -> _Network:
        backbone, threads = self.settings.model.backbone, self.running.resources.intra_op_threads
        if (engine := FastEngine.within(self.embeddings)) is None:
            raise InputError(
                f"model.small needs a teacher that LiteRT can run, and it can't run {backbone}.",
                "Remove model.backbone or model.small.",
            )
        content = files.read(files.join(self.embeddings, fast_engine.NETWORK))
        return _Network(backbone, Converted(engine, content), threads)

    @cached_property
    def _student_job(self) -> ImageJob:
        """The job that builds and exports the student. It trains nothing."""
        return ImageJob(self.examples, self.settings.student, self.running, self.workspace)

    @cached_property
    def _student(self) -> _Network:
        job = self._student_job
        if not (offered := conversion.convert(job.built, with_patches=False, wants_int8=False)):
            raise CroplineError("model.small: LiteRT can't run the small network on this machine.")
        threads = self.running.resources.intra_op_threads
        return _Network(job.settings.model.backbone, offered[0], threads)

    @cached_property
    def _preprocess(self) -> Preprocessing:
        return Preprocessing(self.data.model_card(self.settings.image))

    def _pictures(self, split: str, numbers: Iterable[int]) -> Iterator[Pixels]:
        """Yields some examples, in the split's order, as the served model cuts and shrinks them.

        Transform's JPEGs won't do. The student would lose several points to their artefacts.
        """
        shards = (files.join(self.originals, shard.path) for shard in self.data.shards[split])
        examples = (e for s in shards for e in KINDS["images"].examples(s, self._preprocess.card))
        wanted = set(numbers)
        chosen = (example for number, example in enumerate(examples) if number in wanted)
        for content, own in groupby(chosen, key=lambda example: example.content):
            yield from self._preprocess.cut(content, [example.box or whole("") for example in own])

    def _pictures_of(self, images: Iterable[SourceRecord]) -> Iterator[Pixels]:
        return (own for image in images for own in self._preprocess.cut(image.image, [whole("")]))

    def _plain(self, pictures: Iterable[Pixels]) -> Iterator[Pixels]:
        return (evaluation_view(picture, self.settings.image) for picture in pictures)

    def _embed(self, split: str, numbers: NDArray[Any]) -> Vectors:
        """Returns the student's embeddings of some examples. Each is computed once."""
        if missing := sorted({n for n in numbers if (split, n) not in self._embedded}):
            vectors = self._student(self._plain(self._pictures(split, missing)))
            self._embedded.update(zip(((split, n) for n in missing), vectors, strict=True))
        return np.array([self._embedded[split, n] for n in numbers])

    def _usable(self, offered: list[SourceRecord]) -> tuple[list[SourceRecord], list[_Lessons]]:
        """Returns the unlabelled images that may teach, and the lessons of their plain views."""
        if offered and self.data.cuts_boxes:
            log.info("The unlabelled images have no boxes, so they can't teach a model of crops.")
        if (
            not offered
            or self.data.cuts_boxes
            or (listed := seen.load_files(self.examples)) is None
        ):
            return [], []
        plain = (views.View(own, (0, 0)) for own in self._plain(self._pictures_of(offered)))
        both = self._through_both(plain, len(offered), "Asking about unlabelled images")
        index, width = self._index, self._stored.own_width
        known = read_vectors(self.embeddings, index, width)
        nearest = index.assign(place=index.groupby("split").cumcount()).iloc[
            unlabelled.nearest_rows(both.teacher[:, :width], known)
        ]
        labelled = listed.select(["digest", "split", "thumbnail"]).to_pandas()
        pictures = self._pictures_of(offered)
        kept = np.flatnonzero(unlabelled.may_teach(offered, pictures, nearest, labelled))
        shown = np.stack([nearest.place.to_numpy()[kept]] * 2, axis=1)
        return [offered[n] for n in kept], [_Lessons(both.student[kept], both.teacher[kept], shown)]

    def _lessons(
        self, numbers: NDArray[Any], images: list[SourceRecord], of_images: list[_Lessons]
    ) -> _Lessons:
        """Returns those of these examples of train, then `of_images`, and then augmented views."""
        both = self._embed("train", numbers), self._vectors("train", numbers)
        plain = _joined([_Lessons(*both, np.stack([numbers] * 2, axis=1)), *of_images])
        # The views are made in the split's order, and the plain rows are in that of `numbers`.
        shown = np.append(np.sort(numbers), plain.shown[len(numbers) :, 0])
        pictures = chain(self._pictures("train", numbers), self._pictures_of(images))
        total, size = min(views.KINDS * len(shown), _MOST_VIEWS), self.settings.image.size
        drawn = views.augmented(pictures, total / len(shown), size, self.settings.seed)
        augmented = self._through_both(drawn, total, "Teaching the small model")
        return _joined([plain, augmented._replace(shown=shown[augmented.shown])])

    def _through_both(self, stream: Iterator[views.View], total: int, title: str) -> _Lessons:
        parts: list[_Lessons] = []
        teacher, student = self._teacher, self._student
        with progress.track(title, total) as advance:
            while batch := list(islice(stream, _BATCH)):
                pixels, sources = zip(*batch, strict=True)
                parts.append(_Lessons(student(pixels), teacher(pixels), np.array(sources)))
                advance(min(len(parts) * _BATCH, total))
        return _joined(parts)

    def _taught(
        self, lessons: _Lessons, plain: int, teacher: HeadSolver, student: HeadSolver
    ) -> tuple[dict[str, LinearHead], dict[str, Vectors]]:
        """Returns the student's heads, and their out-of-fold logits on the sample.

        Each head is the mean of one that imitates the teacher, and one that is solved on the
        labels. The first `plain` lessons aren't augmented, and begin with the sample.
        """
        sample, projection = teacher.sample, student.projections()[-1]
        inputs = projection.applied(lessons.student.copy())
        is_plain = np.arange(len(inputs)) < plain

        def imitating(heads: Mapping[str, LinearHead], rows: Any) -> dict[str, Vectors]:
            logits = [(lessons.teacher @ own.kernel + own.bias)[rows] for own in heads.values()]
            kernel = imitation.solve(inputs[rows], np.hstack(logits), is_plain[rows])
            ends = np.cumsum([own.shape[1] for own in logits])[:-1]
            return dict(zip(heads, np.hsplit(kernel, ends), strict=True))

        heads, out_of_fold = student.solved(), student.out_of_fold_logits()
        for name, kernel in imitating(teacher.solved(), slice(None)).items():
            pairs = zip(heads[name], projection.folded(kernel[:-1], kernel[-1]), strict=True)
            heads[name] = LinearHead(*(np.asarray((a + b) / 2, np.float32) for a, b in pairs))
        # Neither network has seen anything of a fold's examples, nor of their labels.
        for kept, unseen in folds(sample.group.to_numpy()):
            rows = ~np.isin(lessons.shown, sample.index[unseen]).any(axis=1)
            for name, kernel in imitating(teacher.solved_on(kept), rows).items():
                imitated = inputs[unseen] @ kernel[:-1] + kernel[-1]
                out_of_fold[name][unseen] = (out_of_fold[name][unseen] + imitated) / 2
        return heads, out_of_fold

    def _keep_teacher(self, heads: Mapping[str, LinearHead], folder: str) -> None:
        """Writes what the Evaluator needs to score it from the stored embeddings."""
        self.card().save(folder)
        linear_heads.save(folder, heads)
        self.record_origin(folder, Evidence())


def _joined(parts: Sequence[_Lessons]) -> _Lessons:
    return _Lessons(*map(np.concatenate, zip(*parts, strict=True)))
