"""Runs a function over many tasks, on this machine's threads or on Beam."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from components import progress

Task = TypeVar("Task")
Result = TypeVar("Result")


class Workers(Protocol):
    def map(
        self,
        title: str,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        sizes: Sequence[int],
    ) -> list[Result]:
        """The results, in order. `sizes` counts each task's images, for the progress bar.

        A task may be run twice, and in another process.
        """
        ...

    def combine(
        self,
        title: str,
        work: Callable[[Task], Result],
        merge: Callable[[Result, Result], Result],
        tasks: Sequence[Task],
        sizes: Sequence[int],
    ) -> Result:
        """The results of at least one task, merged in any order."""
        ...

    def light(self) -> "Workers":
        """For work that leaves Python's lock free, and so gains nothing from more processes."""
        ...


def cores() -> int:
    """The cores that this process may use, which in a container are fewer than the node's."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.is_file() else ("max", "1")
    return found or 1 if quota == "max" else min(found or 1, -(-int(quota) // int(period)))


def chunk_size(items: int) -> int:
    """For about 32 chunks of 32 to 2,048 items: the same on any machine, so that runs repeat."""
    return min(max(items // 32, 32), 2048)


def in_chunks(items: list[Task], size: int = 0) -> list[list[Task]]:
    """Even ones, of at most `size`."""
    number = -(-len(items) // (size or chunk_size(len(items))))
    return [items[len(items) * n // number : len(items) * (n + 1) // number] for n in range(number)]


class Threads:
    """For `inspect`, which writes nothing and shouldn't wait for Beam's import."""

    def light(self) -> "Threads":
        return self

    def map(
        self,
        title: str,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        sizes: Sequence[int],
    ) -> list[Result]:
        results = []
        done = 0
        with progress.track(title, sum(sizes)) as advance, ThreadPoolExecutor(cores()) as pool:
            for result, size in zip(pool.map(work, tasks), sizes, strict=True):
                results.append(result)
                done += size
                advance(done)
        return results

    def combine(
        self,
        title: str,
        work: Callable[[Task], Result],
        merge: Callable[[Result, Result], Result],
        tasks: Sequence[Task],
        sizes: Sequence[int],
    ) -> Result:
        return functools.reduce(merge, self.map(title, work, tasks, sizes))
