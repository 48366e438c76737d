"""How much memory a stage may use."""

import psutil

from components.core.storage import files


def free_memory() -> int:
    """Returns the bytes that this process may still take, within its container's limit."""
    limit = "/sys/fs/cgroup/memory.max"
    cap = files.read(limit).strip() if files.info(limit) else b"max"
    free = int(psutil.virtual_memory().available)
    return min(free, int(cap) - psutil.Process().memory_info().rss) if cap.isdigit() else free
