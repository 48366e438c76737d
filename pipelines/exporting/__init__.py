"""Writes a pushed model for use elsewhere, and scores the file that it wrote."""

import os
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError, nearest
from components.core.storage import files
from pipelines.exporting import notes

if TYPE_CHECKING:
    from components.core.inference.served import ServedModel
    from pipelines.workspace import Workspace

_ENDINGS = {"keras": ".keras", "tflite": ".tflite", "saved_model": ""}


@dataclass(frozen=True)
class ExportRequest:
    kind: str
    path: str
    quantize: bool = False

    @classmethod
    def of(cls, kind: str | None, path: str | None, quantize: bool = False) -> "ExportRequest":
        implied = next(name for name, end in _ENDINGS.items() if (path or "").endswith(end))
        kind = (kind or implied).lower().replace("savedmodel", "saved_model")
        if kind not in _ENDINGS:
            raise InputError(f"--format can't be {kind}. {nearest(kind, _ENDINGS)}")
        if implied not in (kind, "saved_model"):
            raise InputError(f"{path} ends as {implied} does, and --format is {kind}.")
        if quantize and kind != "tflite":
            raise InputError("--quantize is for --format tflite.")
        stem = files.absolute(path or "model").removesuffix(_ENDINGS[kind])
        if files.info(whole := stem + _ENDINGS[kind]) or files.names(whole):
            raise InputError(f"{whole} exists already. Name another with -o.")
        return cls(kind, whole, quantize)


def export(
    workspace: "Workspace", wanted: ExportRequest, number: int | None = None
) -> dict[str, Any]:
    from pipelines.workspace import model_folder

    number = number or int(model_folder(workspace.folder).rpartition("/")[2])
    version = workspace.version(number)
    if not version.is_intact:
        raise InputError(f"{version.folder} is damaged. A run pushes its model again.")
    if version.card.kind != "images" and wanted.kind != "saved_model":
        raise InputError(
            "A model of feature records is exported as saved_model, which alone can hold its "
            "parsing and its ragged inputs."
        )
    from pipelines.exporting.formats import FORMATS

    # Nothing appears where the user wants it until it has been written and has run.
    with tempfile.TemporaryDirectory() as temporary, files.on_disk(version.folder) as model:
        folder, name = os.path.split(wanted.path)
        loaded = FORMATS[wanted.kind](model, files.join(temporary, name), wanted.quantize)
        scores = _scores(workspace, version.folder, version.card, loaded)
        for note, text in notes.beside(name, version.card, wanted.kind, number).items():
            files.write(files.join(temporary, note), text.encode())
        files.copy_folder(temporary, folder)
        written = sorted(files.names(temporary), key=lambda other: other != name)
        size = sum(info.size for info in files.walk(temporary).values())
    paths = [files.join(folder, other) for other in written]
    return {"format": wanted.kind, "version": number, "files": paths, "bytes": size, **scores}


def _scores(
    workspace: "Workspace", model: str, card: ModelCard, exported: "ServedModel"
) -> dict[str, Any]:
    """Scores the exported file and the original on the newest held-out examples."""
    from components.core.artifacts import manifest
    from components.core.inference import scoring
    from components.core.stage.workers import Workers
    from components.evaluator import measuring
    from pipelines.history import History

    unscored: dict[str, Any] = {"split": None, "examples": 0, "metrics": {}, "original_metrics": {}}
    history = History(workspace)
    steps = history.steps(history.newest("validator") or "")
    examples = steps["example_gen"].outputs["examples"] if steps else ""
    is_there = files.info(files.join(examples, manifest.FILE))
    listed = manifest.Manifest.load(examples) if is_there else None
    if listed is None or (split := listed.held_out) is None or listed.overview.kind != card.kind:
        return unscored
    both = [
        scoring.score(examples, listed, split, model, card, Workers(), m) for m in (exported, None)
    ]
    if any(both[0].unseen(head).empty for head in card.heads):
        return unscored
    ours, original = (measuring.measure(scored, split, ()) for scored in both)
    summary = ours.model_dump(include={"split", "examples", "counts", "metrics"})
    return summary | {"original_metrics": original.metrics}
