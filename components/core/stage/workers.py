"""Runs a function over many tasks, on this machine's threads or on Beam.

A Beam job takes about 0.3 s to start, so little work runs on threads, unless the recipe has `beam`
settings.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import TypeVar

from joblib import cpu_count

from components.core import progress

Task = TypeVar("Task")
Result = TypeVar("Result")
Work = Callable[[Task], Result]
Sizes = Sequence[int]  # The number of examples in each task, for the progress bar.


class Workers:
    """Runs tasks on threads. `inspect` uses it as it is, and the stages use `BeamWorkers`."""

    def map(
        self, title: str, work: Work[Task, Result], tasks: Sequence[Task], sizes: Sizes
    ) -> list[Result]:
        """Returns the results in order. A task may be run twice, and in another process."""
        return list(self.results(title, work, tasks, sizes))

    def results(
        self, title: str, work: Work[Task, Result], tasks: Sequence[Task], sizes: Sizes
    ) -> Iterator[Result]:
        """Yields the same one at a time, for results that are too large to hold together."""
        with progress.track(title, sum(sizes)) as advance, ThreadPoolExecutor(cpu_count()) as pool:
            for result, done in zip(pool.map(work, tasks), accumulate(sizes), strict=True):
                advance(done)
                yield result

    def threaded(self) -> "Workers":
        """Returns workers for tasks that release the GIL, and so gain nothing from processes."""
        return self

    def for_update(self) -> "Workers":
        """Returns workers for what is new since an earlier run, which may be very little."""
        return self

    def for_copying(self) -> "Workers":
        """Returns workers for tasks that mostly copy bytes, and so do many images a second."""
        return self


def chunk_size(items: int) -> int:
    """Aims at 32 chunks of 32 to 2,048 items, whatever the machine, so that runs repeat."""
    return min(max(items // 32, 32), 2048)


def in_chunks(items: list[Task], size: int = 0) -> list[list[Task]]:
    """Divides the items evenly into chunks of at most `size`."""
    number = -(-len(items) // (size or chunk_size(len(items))))
    return [items[len(items) * n // number : len(items) * (n + 1) // number] for n in range(number)]
