"""Times an unchanged run and `runs` in a workspace with one run, and with 180 daily ones.

Once a month there are new images, and so a new model.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import photos
from benchmarks.measuring import apart

_SETTINGS = ["model.backbone=small_cnn", "model.args.width=4", "image.size=16", "augment=none"]
_SETTINGS += ["train={epochs: 3, batch_size: 8, learning_rate: 0.02}", "gate.significance=null"]
_REPEAT = 3


def _live(folder: Path, days: range) -> None:
    from components.core.recipe import load_recipe
    from pipelines import local
    from pipelines.workspace import Workspace

    for day in days:
        if day % 30 == 0:
            photos.small(folder / "images", range(day and 90 + day, 93 + day), 3)
        local.run(load_recipe(folder / "images", _SETTINGS), Workspace(folder / "workspace"))


def _seconds(folder: Path, *arguments: str) -> float:
    started = time.perf_counter()
    command = Path(sys.executable).with_name("cropline")
    subprocess.run([command, *arguments], cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=180)
    number = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch:
        young, old = Path(scratch, "young"), Path(scratch, "old")
        apart(_live, young, range(1))
        apart(_live, shutil.copytree(young, old), range(1, number))
        print(f"{number} runs have pushed {len(list(old.glob('workspace/serving/*')))} versions.")
        for command in (["runs"], ["run", "images", *(f"--set={each}" for each in _SETTINGS)]):
            turns = [[_seconds(f, *command) for f in (young, old)] for _ in range(_REPEAT)]
            one, many = map(statistics.median, zip(*turns, strict=True))
            print(
                f"{command[0]:5}{one:6.2f} s after one, {many:.2f} s after all: {many / one:.2f}x"
            )


if __name__ == "__main__":
    main()
