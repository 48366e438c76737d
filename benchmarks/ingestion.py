"""Times ExampleGen, the Validator and Transform beside stock TFX, on the same photos.

Each timing has a process of its own, and starts after its imports.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import photos
from components.stage.workers import cores

# Not multi_processing: in a worker process, StatisticsGen fails to import tfx_bsl.arrow.sql_util.
STOCK_MODES = ("in_memory", "multi_threading")


class Timing(NamedTuple):
    seconds: float
    written_mb: float
    added_memory_mb: float  # The peak, less that after the imports. Of the main process only.


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def _time(side: str, folder: Path, work: Path) -> Timing:
    os.dup2(os.open(work.parent / "log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.dup2(2, 1)
    if side == "cropline":
        from components.recipe import load_recipe
        from pipelines import local
        from pipelines.workspace import Workspace

        recipe = load_recipe(folder, ["image.size=128"])
        job: Callable[[], object] = partial(local.run, recipe, Workspace(work), until="transform")
    else:
        from benchmarks import stock_tfx

        job = partial(stock_tfx.run, folder, work, side)
    before, started = _peak_mb(), time.perf_counter()
    job()
    timing = Timing(time.perf_counter() - started, photos.size_of(work) / 1e6, _peak_mb() - before)
    shutil.rmtree(work)
    return timing


def _measure(side: str, title: str, folder: Path, repeat: int = 1) -> Timing:
    timings = []
    for _ in range(repeat):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            timings.append(pool.submit(_time, side, folder, folder.parent / "work").result())
    timing = Timing(*map(statistics.median, zip(*timings, strict=True)))
    print(
        f"{title:34}{timing.seconds:8.1f} s{timing.written_mb:8.0f} MB written"
        f"{timing.added_memory_mb:8.0f} MB of memory"
    )
    return timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--count", type=int, default=3670)
    parser.add_argument("--stock-modes", nargs="+", choices=STOCK_MODES, default=STOCK_MODES)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, larger = Path(scratch, "photos"), Path(scratch, "more")
        size = photos.variants(arguments.photos, folder, arguments.count)
        print(f"{arguments.count:,} photos, {size / 1e6:.0f} MB, {cores()} cores")
        ours = _measure("cropline", "cropline, median of 3", folder, repeat=3)
        stock = min(
            _measure(mode, f"stock TFX, {mode}", folder).seconds for mode in arguments.stock_modes
        )
        photos.variants(arguments.photos, larger, 4 * arguments.count)
        _measure("cropline", "cropline, 4 times the photos", larger)
    print(f"cropline is {stock / ours.seconds:.1f} times as fast as stock TFX at its best.")


if __name__ == "__main__":
    main()
