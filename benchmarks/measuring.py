"""Takes each measurement in a process of its own, after its imports."""

import importlib
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    peak_mb: float  # Of the main process.
    added_mb: float  # The peak, less that after the imports.


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def cost_of(job: Callable[[], object]) -> Cost:
    before, started = peak_mb(), time.perf_counter()
    job()
    return Cost(time.perf_counter() - started, peak_mb(), peak_mb() - before)


def _silence() -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def apart(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence) as pool:
        return pool.submit(function, *arguments).result()


def data_stages(folder: Path, work: Path, size: int = 128) -> Cost:
    """ExampleGen, the Validator and Transform, as `cropline run` does them."""
    from components.core.recipe import load_recipe
    from cropline import startup
    from pipelines import light_import, local
    from pipelines.workspace import Workspace

    startup.collect_garbage_rarely()
    recipe = load_recipe(folder, [f"image.size={size}"])
    light_import.import_tfx(recipe.beam)
    importlib.import_module("pipelines.launcher")
    return cost_of(lambda: local.run(recipe, Workspace(work), until="transform"))
