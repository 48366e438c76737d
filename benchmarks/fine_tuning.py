"""Sets fine-tuning beside the frozen model, and beside timm with the same size and epochs.

Both get the same split and precision, and each seed deals the splits anew. The time is that of the
training alone: for cropline it includes solving the head, tracing the step and writing checkpoints.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import measuring, photos, pytorch
from components.core.recipe.training import DINOV2, RESNET

_EPOCHS = 5
_SPLIT = "data.split={val: 0.1, test: 0.3}"


class Case(NamedTuple):
    settings: list[str]
    tuning: list[str]  # What turns the frozen model into a fine-tuned one.
    timm: dict[str, Any]


_PHOTOS = Case(
    [f"model.backbone={RESNET}", "image.size=128", _SPLIT],
    ["model.freeze=false"],
    {"model": "resnet18.a1_in1k", "size": 128, "blocks": 0, "learning_rate": 1e-3, "flip": True},
)
_DIGITS = Case(
    [f"model.backbone={DINOV2}", "image.size=112", _SPLIT],
    ["model.train_blocks=2", "augment.flip=false"],
    {
        "model": "vit_small_patch14_dinov2.lvd142m",
        "size": 112,
        "blocks": 2,
        "learning_rate": 3e-4,
        "flip": False,
    },
)


def _cropline(data: Path, work: Path, settings: list[str]) -> tuple[float, float, float]:
    """Returns the accuracy on test, and the seconds of the training and of all the stages."""
    import cropline
    from components.trainer.training import Job

    train, seconds = Job.train, [0.0]

    def timed(job: Job[Any]) -> Any:
        job.built  # noqa: B018  (timm's time leaves out loading the weights too.)
        started, loop = time.perf_counter(), train(job)
        seconds[0] = time.perf_counter() - started
        return loop

    Job.train = timed  # type: ignore[method-assign, assignment]
    result = cropline.run(cropline.load_recipe(data, settings), work, until="evaluator")
    return result.metrics["accuracy"], seconds[0], sum(s.seconds for s in result.stages.values())


def _examples(data: Path, work: Path, settings: list[str]) -> tuple[list[dict[str, Any]], bool]:
    """Returns each example as cropline splits it, and whether it trains in bfloat16 here."""
    import cropline
    from components.trainer.loop import precision
    from cropline import inspection
    from pipelines.workspace import Workspace

    workspace = Workspace(work)
    recipe = cropline.load_recipe(data, settings)
    examples = [
        {"path": str(data / image["path"]), "split": image["split"], "label": image["label"]}
        for image in inspection.inspect(recipe, workspace).as_json()["images"]
    ]
    return examples, precision.fastest(has_gpus=False) == "mixed_bfloat16"


def _compare(case: Case, data: Path, work: Path, python: str, seeds: int) -> None:
    print(case.timm["model"], flush=True)
    rows = []
    for seed in range(1, seeds + 1):
        settings = [*case.settings, f"data.split_version={seed}", f"seed={seed}"]
        frozen = measuring.apart(_cropline, data, work, settings)[0]
        examples, bfloat16 = measuring.apart(_examples, data, work, settings)
        settings += [*case.tuning, f"train.epochs={_EPOCHS}"]
        ours = measuring.apart(_cropline, data, work, settings)
        job = case.timm | {"epochs": _EPOCHS, "seed": seed, "bfloat16": bfloat16}
        (file := work / "job.json").write_text(json.dumps(job | {"examples": examples}))
        script = Path(__file__).with_name("timm_script.py")
        theirs = json.loads(subprocess.check_output([python, script, file]))
        rows.append([frozen, *ours, theirs["accuracy"], theirs["seconds"]])
        _print(f"seed {seed}, {'bfloat16' if bfloat16 else 'float32'}", rows[-1])
    _print("mean", list(map(statistics.mean, zip(*rows, strict=True))))


def _print(name: str, row: list[float]) -> None:
    frozen, accuracy, seconds, stages, their_accuracy, their_seconds = row
    print(
        f"  {name:17} {accuracy:.3f} against {frozen:.3f} frozen and timm's {their_accuracy:.3f}; "
        f"{seconds:.0f} s against {their_seconds:.0f} s: {seconds / their_seconds:.2f}; "
        f"all stages {stages:.0f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--python", help=pytorch.HELP)
    parser.add_argument("--only", choices=["photos", "digits"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        python = arguments.python or pytorch.installed_in(scratch / "torch")
        if arguments.only != "digits":
            _compare(_PHOTOS, arguments.photos.resolve(), scratch / "photos", python, seeds=3)
        if arguments.only != "photos":
            digits = measuring.apart(photos.digits, scratch / "digits")
            _compare(_DIGITS, digits, scratch / "of-digits", python, seeds=1)


if __name__ == "__main__":
    main()
