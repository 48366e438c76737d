"""Sets `model.small` beside the default model, and beside the same network without a teacher.

    python -m benchmarks.small_model accuracy WORK FOLDER...   # trains, and exports in 8 bits
    python -m benchmarks.small_model speed WORK FOLDER...      # serves what `accuracy` trained
    python -m benchmarks.small_model exports WORK FOLDER...    # quantises other backbones

WORK keeps a workspace for each model, so a second call trains nothing again.
"""

import argparse
import contextlib
import shutil
import statistics
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cropline
from benchmarks.serving import Server
from components.core.errors import InputError
from components.core.recipe.training import RESNET, SMALL

_SHARES = "data.split={train: 0.7, val: 0, test: 0.3}"
_BACKBONES = (SMALL, "hf://timm/efficientnet_b0.ra_in1k", RESNET)
_TURNS = 3
_REQUESTS = {"default": 160, "small": 800}  # In each turn.


def _accuracy_of(folder: Path, workspace: Path, *settings: str) -> float:
    started = time.perf_counter()
    result = cropline.run(cropline.load_recipe(folder, [_SHARES, *settings]), workspace)
    assert result.evaluation
    score, seconds = result.evaluation.metrics["accuracy"], time.perf_counter() - started
    print(
        f"{workspace.name}: {score:.3f} of {result.evaluation.examples}, in {seconds:.0f} s",
        flush=True,
    )
    return float(score)


def _export(workspace: Path, ending: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = cropline.export(f"{folder}/int8.{ending}", workspace, quantize=True)
        except InputError as error:
            print(f"    {ending} is refused: {error}")
            return
    ours, original = (result[key]["accuracy"] for key in ("metrics", "original_metrics"))
    print(f"    {ending}: {result['bytes'] / 1e6:.1f} MB, {ours:.3f} against {original:.3f}")


def _on_backbone(folder: Path, work: Path, backbone: str) -> tuple[Path, float]:
    workspace = work / f"{folder.name}-{backbone.rpartition('/')[2]}"
    # Like the small model, it learns from the very pixels that it is served.
    settings = f"model.backbone={backbone}", "crop.stored_size=full"
    return workspace, _accuracy_of(folder, workspace, *settings)


def accuracy(folder: Path, work: Path, endings: list[str]) -> None:
    default, small = (work / f"{folder.name}-{name}" for name in _REQUESTS)
    teacher = _accuracy_of(folder, default)
    if not small.exists():  # With the default model's embeddings, and no version to beat.
        shutil.copytree(default / "embeddings", small / "embeddings")
        shutil.copy(default / "cropline-workspace.json", small)
    taught = _accuracy_of(folder, small, "model.small=true")
    for ending in endings:
        _export(small, ending)
    _, untaught = _on_backbone(folder, work, SMALL)
    print(
        f"{folder.name}: the small model is {100 * (taught - teacher):+.1f} points from its "
        f"teacher, and {100 * (taught - untaught):+.1f} from the same network without one."
    )


def exports(folder: Path, work: Path, endings: list[str]) -> None:
    for backbone in _BACKBONES:
        workspace, _ = _on_backbone(folder, work, backbone)
        for ending in endings:
            _export(workspace, ending)


def speed(folder: Path, work: Path, _endings: list[str]) -> None:
    paths = sorted(folder.glob("*/*"), key=lambda path: path.name)[: max(_REQUESTS.values())]
    photos, rates = [path.read_bytes() for path in paths], {}
    for name, number in _REQUESTS.items():
        with contextlib.closing(Server(work / f"{folder.name}-{name}")) as server:
            server.ask_together(photos[:32])
            turns = []
            for _ in range(_TURNS):
                started = time.perf_counter()
                replies = server.ask_together(list(islice(cycle(photos), number)))
                turns.append(number / (time.perf_counter() - started))
                assert {reply.status for reply in replies} == {200}
        rates[name] = statistics.median(turns)
    print(
        f"{folder.name}: {rates['small']:.0f} images a second against {rates['default']:.0f}, "
        f"or {rates['small'] / rates['default']:.1f} times as many."
    )


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, speed, exports)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("work", type=Path, help="a folder for the workspaces")
    parser.add_argument("folders", type=Path, nargs="+", help="folders of class folders")
    parser.add_argument("--formats", nargs="*", default=["tflite", "onnx"])
    given = parser.parse_args()
    for folder in given.folders:
        parts[given.part](folder.resolve(), given.work.resolve(), given.formats)


if __name__ == "__main__":
    main()
