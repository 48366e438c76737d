"""Writes a pushed model for use elsewhere, and scores the file that it wrote."""

import os
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError, nearest, some
from components.core.progress import log
from components.core.registry import damage
from components.core.storage import files
from components.core.storage.text import require_utf8
from cropline.exporting import delivery, notes

if TYPE_CHECKING:
    from components.core.inference.served import ServedModel
    from pipelines.history import History
    from pipelines.workspace import Workspace

_ENDINGS = {"keras": ".keras", "tflite": ".tflite", "onnx": ".onnx", "saved_model": ""}
# A SavedModel's folder under such a name would pass for what it isn't.
_OTHER_ENDINGS = frozenset(
    ".bin .ckpt .engine .gguf .gz .h5 .hdf5 .hef .joblib .js .json .lite .litert .mlmodel "
    ".mlpackage .mnn .ncnn .npz .ort .pb .pbtxt .pickle .pkl .plan .pt .pt2 .pte .pth .rknn "
    ".safetensors .tar .tgz .torch .torchscript .trt .weights .xml .zip".split()
)


@dataclass(frozen=True)
class ExportRequest:
    kind: str
    path: str
    quantize: bool = False

    @classmethod
    def of(cls, kind: str | None, path: str | None, quantize: bool = False) -> "ExportRequest":
        path = files.absolute(path or "model")
        require_utf8(os.path.basename(path), "-o")  # The notes beside it have its name.
        stem, ending = os.path.splitext(path)
        if ending.lower() in _OTHER_ENDINGS:
            raise InputError(
                f"cropline doesn't write {ending} files. End -o with .onnx, .tflite or .keras, or "
                "give a folder's name for a SavedModel."
            )
        implied = next(
            (name for name, end in _ENDINGS.items() if end == ending.lower() != ""), None
        )
        kind = (kind or implied or "saved_model").lower().replace("savedmodel", "saved_model")
        if kind not in _ENDINGS:
            raise InputError(f"--format can't be {kind}. {nearest(kind, _ENDINGS)}")
        if implied not in (kind, None):
            raise InputError(f"{path} ends as {implied} does, and --format is {kind}.")
        if quantize and kind not in ("tflite", "onnx"):
            raise InputError("--quantize is for the formats onnx and tflite.")
        whole = (stem if implied else path) + _ENDINGS[kind]
        delivery.check(whole)
        return cls(kind, whole, quantize)


def check_fits(card: ModelCard, kind: str) -> None:
    """Refuses a format that can't hold this model's inputs."""
    if card.kind == "images" or kind == "saved_model":
        return
    if kind == "keras":
        raise InputError("A model of feature records is exported as saved_model, onnx or tflite.")
    if varying := [name for name, feature in card.inputs.items() if feature.varying]:
        raise InputError(
            f"The inputs {some(varying)} vary in length, which only saved_model can hold."
        )
    texts = [name for name, feature in card.inputs.items() if feature.dtype == "string"]
    if texts and kind == "tflite":
        raise InputError(f"The inputs {some(texts)} are text. Export it as onnx or saved_model.")


def export(
    workspace: "Workspace", wanted: ExportRequest, number: int | None = None
) -> dict[str, Any]:
    from pipelines.history import History

    number = number or int(workspace.model().rpartition("/")[2])
    version = workspace.version(number)
    if not version.is_intact:
        raise InputError(damage.describe(version.folder) or f"{version.folder} is damaged.")
    history = History(workspace)  # Before the work, since it may be refused.
    check_fits(version.card, wanted.kind)
    for warning in (warnings := notes.warnings(version.card)):
        log.warning("%s", warning)
    from cropline.exporting.calibration import training_views
    from cropline.exporting.formats import FORMATS

    # Nothing appears where the user wants it until it has been written and has run.
    with tempfile.TemporaryDirectory() as temporary, files.on_disk(version.folder) as model:
        name = os.path.basename(wanted.path)
        examples = _to_calibrate_on(workspace, history, version.folder) if wanted.quantize else None
        views = training_views(examples, version.card) if examples else None
        loaded = FORMATS[wanted.kind](model, files.join(temporary, name), wanted.quantize, views)
        scores = _scores(history, version.folder, version.card, loaded)
        for note, text in notes.beside(name, version.card, wanted.kind, number).items():
            files.write(files.join(temporary, note), text)
        paths = delivery.deliver(temporary, wanted.path)
        size = sum(info.size for info in files.walk(temporary).values())
    facts = {"format": wanted.kind, "version": number, "files": paths, "bytes": size}
    return facts | scores | {"warnings": warnings}


def _to_calibrate_on(workspace: "Workspace", history: "History", model: str) -> str | None:
    """Returns the model's own examples or, if they have been pruned, the newest."""
    from pipelines.runs import training_examples

    newest = history.newest("validator")
    return training_examples(workspace, model) or (newest.examples if newest else None)


def _scores(
    history: "History", model: str, card: ModelCard, exported: "ServedModel"
) -> dict[str, Any]:
    """Scores the exported file and the original on the newest held-out examples.

    It refuses a file that is too far from the original.
    """
    from components.core.artifacts.manifest import Manifest
    from components.core.inference import scoring
    from components.core.inference.example_set import ExampleSet
    from components.core.inference.tensorflow_model import TensorFlowModel
    from components.core.stage.workers import Workers
    from components.evaluator import measuring
    from cropline.exporting import fidelity

    unscored: dict[str, Any] = {"split": None, "examples": 0, "metrics": {}, "original_metrics": {}}
    run = history.newest("validator")
    if not (run and (examples := run.examples)):
        return unscored
    listed = Manifest.load(examples)
    if (split := listed.held_out) is None or listed.overview.kind != card.kind:
        return unscored
    held_out = ExampleSet(examples, split, model)
    # The original is the SavedModel that the file was made from, and not the version's int8 engine.
    sides = exported, TensorFlowModel(model)
    both = [scoring.score(held_out, model, Workers(), loaded) for loaded in sides]
    if any(both[0].unseen(head).empty for head in card.heads):
        return unscored
    ours, original = (measuring.measure(scored, split, ()) for scored in both)
    fidelity.check(ours, original, *both)
    summary = ours.model_dump(include={"split", "examples", "counts", "metrics"})
    return summary | {"original_metrics": original.metrics}
