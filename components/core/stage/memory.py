"""How much memory a stage may use."""

import os

import psutil

from components.core.errors import InputError
from components.core.recipe.cluster import MEMORY_VARIABLE
from components.core.storage import files

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_memory() -> int:
    """Returns the bytes that this process may still take, within its pod's size or limit."""
    # A container can see its limit, but has to be told its request.
    caps = [files.read(path).decode().strip() for path in _CGROUP_LIMITS if files.info(path)]
    if told := os.getenv(MEMORY_VARIABLE):
        if not told.isdecimal():
            raise InputError(f"{MEMORY_VARIABLE} must be a number of bytes, but is {told!r}.")
        caps.append(told)
    used = psutil.Process().memory_info().rss
    left = (int(cap) - used for cap in caps if cap.isdecimal())
    return max(0, min([int(psutil.virtual_memory().available), *left]))
