"""Lists, fingerprints, splits and audits as many files as ImageNet has, as `inspect` does.

The files are real and empty. What decoding would find in each is made up, since `many_images` times
that.
"""

import argparse
import os
import random
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.measuring import Cost, apart, cost_of
from components.core.recipe import load_recipe
from components.core.stage.workers import Workers
from components.example_gen.source import open_source
from components.validator.audit import audit


class _WithoutReading(Workers):
    def map(
        self, title: str, work: Callable[[Any], Any], tasks: Sequence[Any], sizes: Sequence[int]
    ) -> list[Any]:
        draw = random.Random(0)
        for item in (item for chunk in tasks for item in chunk):
            item.digest, item.perceptual_hash = draw.randbytes(16).hex(), draw.getrandbits(64)
            item.width, item.height = draw.randint(300, 500), draw.randint(300, 500)
            item.brightness, item.contrast = draw.uniform(50, 200), draw.uniform(20, 80)
        return list(tasks)


def _measure(folder: Path) -> dict[str, Cost]:
    recipe = load_recipe(folder)
    made: list[Any] = []
    steps: dict[str, Callable[[], object]] = {
        "listing": lambda: made.append(open_source(recipe.data)),
        "fingerprint": lambda: made[0].fingerprint(),
        "splits and manifest": lambda: made.append(made.pop().ingest(None, "", _WithoutReading())),
        "audit": lambda: audit(made[0], recipe.audit),
    }
    return {name: cost_of(step) for name, step in steps.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_281_167)
    number = parser.parse_args().count
    with tempfile.TemporaryDirectory() as scratch:
        for label in (f"n{n:08d}" for n in range(1000)):
            (folder := Path(scratch, label)).mkdir()
            (first := folder / f"{label}_0.JPEG").touch()
            for n in range(1, len(range(int(label[1:]), number, 1000))):
                os.link(first, folder / f"{label}_{n}.JPEG")
        for name, cost in apart(_measure, Path(scratch)).items():
            print(f"{name:20}{cost.seconds:6.1f} s, peak so far {cost.peak_mb:,.0f} MB")


if __name__ == "__main__":
    main()
