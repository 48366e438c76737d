"""Has glibc give back the memory that the server frees, such as that of an earlier version."""

import ctypes

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def configure() -> None:
    """Call it before threads start. By default each keeps a heap, with up to 64 MB of it unused."""
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 2)
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def trim() -> None:
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
