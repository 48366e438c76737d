"""Times ExampleGen, the Validator and Transform beside stock TFX, on three kinds of photo.

Each timing has a process of its own, and starts after its imports.
"""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from joblib import cpu_count

from benchmarks import photos
from benchmarks.measuring import Cost, apart, cost_of, data_stages

# Not multi_processing: in a worker process, StatisticsGen fails to import tfx_bsl.arrow.sql_util.
STOCK_MODES = ("in_memory", "multi_threading")
_KINDS: dict[str, tuple[int, Callable[[Path, Path, int], int]]] = {
    "small": (2500, partial(photos.resized, size=(512, 384), quality=40)),
    "flowers": (3670, photos.variants),
    "phone": (300, partial(photos.resized, size=(4000, 3000), quality=92)),
}


def _stock(folder: Path, work: Path, mode: str) -> Cost:
    from benchmarks import stock_tfx
    from cropline import startup

    startup.collect_garbage_rarely()
    return cost_of(partial(stock_tfx.run, folder, work, mode))


def _measure(side: str, title: str, folder: Path, repeat: int = 1) -> Cost:
    work, costs = folder.parent / "work", []
    for _ in range(repeat):
        costs.append(
            apart(data_stages, folder, work)
            if side == "cropline"
            else apart(_stock, folder, work, side)
        )
        written = photos.size_of(work) / 1e6
        shutil.rmtree(work)
    cost = Cost(*map(statistics.median, zip(*costs, strict=True)))
    print(
        f"{title:34}{cost.seconds:8.1f} s{written:8.0f} MB written{cost.added_mb:8.0f} MB of memory"
    )
    return cost


def _compare(kind: str, source: Path, folder: Path, modes: list[str], count: int | None) -> None:
    number, write = count or _KINDS[kind][0], _KINDS[kind][1]
    size = write(source, folder, number)
    print(f"{kind}: {number:,} photos, {size / 1e6:.0f} MB, {cpu_count()} cores", flush=True)
    ours = _measure("cropline", "cropline, median of 3", folder, repeat=3)
    stock = min(_measure(mode, f"stock TFX, {mode}", folder).seconds for mode in modes)
    shutil.rmtree(folder)
    if kind == "flowers":
        write(source, folder, 4 * number)
        _measure("cropline", "cropline, 4 times the photos", folder)
        shutil.rmtree(folder)
    print(f"cropline is {stock / ours.seconds:.1f} times as fast as stock TFX.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--kinds", nargs="+", choices=list(_KINDS), default=list(_KINDS))
    parser.add_argument("--stock-modes", nargs="+", choices=STOCK_MODES, default=STOCK_MODES[:1])
    parser.add_argument("--count", type=int, help="photos of each kind, in place of its own number")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for kind in arguments.kinds:
            folder = Path(scratch, "photos")
            _compare(kind, arguments.photos, folder, arguments.stock_modes, arguments.count)


if __name__ == "__main__":
    main()
