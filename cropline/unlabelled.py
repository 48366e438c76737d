"""`evaluate` for photos without labels: says whether they have drifted, and writes a report."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, NamedTuple

import pandas as pd

from components.core import progress
from components.core.artifacts import held_out_photos
from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.manifest import Manifest
from components.core.drift import looks, photos, wording
from components.core.drift.comparison import Drift, Output, Reference
from components.core.errors import InputError, TooFewLabelsError, count, some
from components.core.images.geometry import whole
from components.core.inference import loading, scoring
from components.core.inference.example_set import ExampleSet
from components.core.inference.held_out import KINDS, Example
from components.core.inference.served import ServedModel
from components.core.recipe import Recipe
from components.core.registry import seen
from components.core.report import page
from components.core.report.pictures import Pictures, thumbnail
from components.core.report.status import Status
from components.core.stage.workers import Workers
from components.core.storage import files, text
from components.evaluator import drift_reference
from components.example_gen.ingestion import ImageSource
from components.example_gen.layouts import class_folders
from components.example_gen.source import list_source, locate
from cropline import keeping, output_files, prediction
from cropline.prediction import Input
from pipelines import notebooks, runs
from pipelines.workspace import Workspace

_STRANGEST, _TYPICAL = 18, 6


@dataclass(frozen=True)
class DriftResult:
    drift: Drift
    model: str
    seen: int  # The examples that were left out, since the model was trained on them.
    strangest: list[str]
    warnings: list[str]
    report: str

    @property
    def drifted(self) -> bool:
        return self.drift.drifted

    def _repr_html_(self) -> str | None:
        return notebooks.framed(self.report)

    def as_json(self) -> dict[str, Any]:
        drift = self.drift
        outputs = {name: _output_as_json(own) for name, own in drift.outputs.items()}
        main = next(iter(outputs.values()))
        return {
            "model": self.model,
            "drifted": drift.drifted,
            "examples": drift.examples,
            "scenes": drift.scenes,
            "seen": self.seen,
            **main,
            "estimate_trusted": wording.trusts_estimate(drift),
            "outputs": outputs,
            "causes": [signal.name for signal in drift.looks if signal.moved],
            "signals": {
                own.key: {"value": own.value, "held_out": own.held_out, "moved": own.moved}
                for own in drift.signals
            },
            "strangest": self.strangest,
            "warnings": self.warnings,
            "report": self.report,
        }


def _output_as_json(output: Output) -> dict[str, Any]:
    held_out = output.held_out._asdict() | {"accuracy": output.accuracy}
    estimate = {"estimated_accuracy": output.estimated_accuracy}
    return output.shares._asdict() | estimate | {"held_out": held_out}


def has_no_labels(recipe: Recipe, card: ModelCard) -> bool:
    """Says whether nothing labels the photos, or only names such as `cam1_07.jpg` and `lot_2/`."""
    data = recipe.data.model_copy(update={"targets": ()})
    if card.kind != "images" or data.format != "auto" or data.labels:
        return False
    classes = {*card.rename, *data.rename, *(name for head in card.heads for name in head.classes)}
    try:
        source = list_source(data, recipe.code_folder)
    except TooFewLabelsError:  # It may be that only one split has no labels.
        return classes.isdisjoint(folder.rpartition("/")[2] for folder in locate(data)[0].folders)
    except InputError:  # The reading of labelled data will say what is wrong.
        return False
    if not isinstance(source, ImageSource) or classes & source.listing.classes:
        return False
    places = [name for name in source.listing.classes if not class_folders.is_unlabelled(name)]
    layout = source.listing.format
    return layout == "filenames" or (layout == "folders" and class_folders.is_storage(places))


class _Strange(NamedTuple):
    strangeness: float
    row: dict[str, Any]
    path: str
    example: Example


@dataclass
class _Reading:
    """What is noted of a folder beside its table."""

    trained_on: int = 0
    unusable: list[str] = field(default_factory=list)
    strangest: list[_Strange] = field(default_factory=list)


def evaluate(
    recipe: Recipe, workspace: Workspace, model: str, report: str, boxes: str | None = None
) -> DriftResult:
    card, reading = ModelCard.load(model), _Reading()
    if card.kind != "images":
        raise InputError(f"Drift is measured for photos, and the model takes {card.kind}.")
    tree, data = locate(recipe.data)
    paths = [tree.full(path) for path in sorted(tree.without(data.ignore).photos, key=_by_numbers)]
    if not paths:
        raise InputError(f"There are no images in {recipe.data.path}.")
    if 2 * sum(map(keeping.is_kept, paths)) > len(paths):
        raise InputError(
            f"The photos in {recipe.data.path} were kept by `serve --keep` for being strange, so "
            "they would always seem to have drifted. Give a folder of photos as they came."
        )
    reader = prediction.reader_for(card, prediction.Request(paths, boxes, recipe))
    progress.log.info("Without labels, the photos are compared with the model's held-out ones.")
    examples = runs.training_examples(workspace, model)
    served = loading.shared(model, recipe.resources)
    reference = Reference(card, _held_out(model, examples))
    tables = list(_tables(served, _new_to(model, reader, reading), reading))
    notes = [
        f"Left out: {count(reading.trained_on, 'example')} that the model was trained on."
    ] * bool(reading.trained_on)
    if reading.unusable:
        notes.append(
            f"{count(len(reading.unusable), 'file')} can't be used: {some(reading.unusable)}."
        )
    if not tables:
        raise InputError(f"{recipe.data.path} has nothing to compare.", *notes)
    drift = reference.compare(pd.concat(tables, ignore_index=True))
    strangest = list(dict.fromkeys(photo.path for photo in reading.strangest))
    warnings = [*notes, *wording.warnings(drift)]
    result = DriftResult(
        drift, files.absolute(model), reading.trained_on, strangest, warnings, report
    )
    html = _page(result, text.storable(tree.root), reading.strangest, reference, examples)
    output_files.write(report, html.encode(), "report")
    return result


def _by_numbers(path: str) -> str:
    """Sorts `9.jpg` before `10.jpg`, so that a video's frames are neighbours."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path)


def _held_out(model: str, examples: str | None) -> pd.DataFrame:
    """Returns the model's own record, or makes one from the examples of the run that pushed it."""
    rows = held_out_photos.load(extra(model))
    if rows is None and examples and (split := Manifest.load(examples).held_out):
        held_out = ExampleSet(examples, split, model)
        rows = drift_reference.record(held_out, scoring.score(held_out, model, Workers()))
    if rows is None:
        raise InputError(
            f"Photos without labels are compared with the held-out photos of {model}, and neither "
            "it nor the workspace has any.",
            "For an exported model, give the --workspace that it came from. Otherwise, `cropline "
            "run` with a val or test split publishes a version that has a record of them.",
        )
    return rows


def _new_to(model: str, reader: prediction.Reader, reading: _Reading) -> Iterator[Input]:
    """Yields the readable examples that the model wasn't trained on, and notes the others."""
    trained_on = set(seen.load_trained_on(extra(model)).tolist())
    with progress.track("Predicting", reader.size) as advance:
        for own in reader.inputs():
            if own.error:
                reading.unusable.append(f"{own.about['path']} {own.error}")
            elif seen.hashes([own.digest]).item() in trained_on:
                reading.trained_on += 1
            else:
                yield own
            advance(own.done)


def _tables(
    served: ServedModel, inputs: Iterator[Input], reading: _Reading
) -> Iterator[pd.DataFrame]:
    """Yields the table of each batch, and keeps the strangest photos so far."""
    while batch := list(islice(inputs, KINDS["images"].batch)):
        examples, measured = [own.example for own in batch if own.example], []
        for image, crops in groupby(examples, lambda example: example.content):
            measured += looks.of(image, [example.box or whole("") for example in crops])
        rows = photos.answered(served.card, served.predict(examples)).join(pd.DataFrame(measured))
        paths = [own.about["path"] for own in batch]
        scores = photos.strangeness(served.card, rows)
        candidates = [
            *reading.strangest,
            *map(_Strange, scores, rows.to_dict("records"), paths, examples),
        ]
        reading.strangest = heapq.nlargest(_STRANGEST, candidates, lambda own: own.strangeness)
        yield rows.assign(group=[own.done for own in batch])


def _page(
    result: DriftResult,
    folder: str,
    strangest: list[_Strange],
    reference: Reference,
    examples: str | None,
) -> str:
    drift, card = result.drift, reference.card
    colour, heading = (
        ("bad", "The photos have drifted") if drift.drifted else ("good", "No drift found")
    )
    return page.render_drift(
        drift=drift,
        status=Status(colour, heading, wording.verdict(drift), wording.advice(drift)),
        cause=wording.cause(drift),
        doubts=wording.estimate_doubts(drift),
        warnings=result.warnings,
        wording=wording,
        folder=folder,
        model=text.storable(result.model),
        unit=card.unit,
        passes_parts=bool(card.passing),
        strangest=[
            {
                "picture": thumbnail(photo.example.content, photo.example.box),
                "answer": _answer(card, photo.row),
                "path": photo.path.removeprefix(f"{folder}/"),
            }
            for photo in strangest
        ],
        typical=_typical(reference, examples) if examples else [],
    )


def _answer(card: ModelCard, row: dict[str, Any]) -> str:
    head = photos.main_head(card)
    words = ["fails" if row["failed"] else "passes"] if card.passing else []
    words += [row[head.named("answer")]] if head in photos.classifiers(card) else []
    return ", ".join(filter(None, [*words, row[head.named("abstained")]]))


def _typical(reference: Reference, examples: str) -> list[str]:
    """Returns pictures of the held-out photos that are neither the most nor the least strange."""
    rows = reference.sample
    middle = (photos.strangeness(reference.card, rows).rank(pct=True) - 0.5).abs()
    chosen = rows.loc[middle.nsmallest(_TYPICAL).index]
    sources = Pictures(examples, Manifest.load(examples)).records(chosen.path)
    return [
        thumbnail(source.image, source.examples(reference.card.cuts_boxes)[0])
        for source in sources.values()
    ]
