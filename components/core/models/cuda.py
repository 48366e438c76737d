"""CUDA's libraries and environment variables. Nothing here imports TensorFlow."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import util
from pathlib import Path

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
INSTALL = "pip install --no-deps -r requirements-gpu.txt"
DRIVER = ("libcuda.so.1", "libnvidia-ml.so.1")
# TensorFlow 2.21 uses no GPU unless it can open all of these.
LIBRARIES = (
    "libcudart.so.12",
    "libcublasLt.so.12",
    "libcublas.so.12",
    "libcufft.so.11",
    "libcusparse.so.12",
    "libcusolver.so.11",
    "libcudnn.so.9",
)
# TensorFlow doesn't look in pip's folder of the first, nor cuDNN in that of the second. Each finds
# its library all the same once that is loaded.
_OUT_OF_REACH = ("libcusolver.so.11", "libnvrtc.so.12")


def prepare() -> None:
    """Does what has to come before TensorFlow first looks for GPUs."""
    # Otherwise it takes all the memory of each GPU. Child processes inherit the variable.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    for library in _OUT_OF_REACH:
        with suppress(OSError):  # They are missing on a machine without a GPU.
            _load(library)


def _load(library: str) -> None:
    """Opens the copy that pip installed, or else the system's."""
    wheels = util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or ()
    copies = (str(path) for folder in folders for path in Path(folder).glob(f"*/lib/{library}"))
    ctypes.CDLL(next(copies, library))


def unloadable(libraries: Iterable[str]) -> dict[str, str]:
    """Returns the loader's error for each of these libraries that it can't open."""
    errors = {}
    for library in libraries:
        try:
            _load(library)
        except OSError as error:
            errors[library] = str(error)
    return errors


@contextmanager
def limited_to(gpus: int | None) -> Iterator[None]:
    """Shows only the first `gpus` GPUs to each process that starts CUDA meanwhile."""
    before = os.environ.get(VISIBLE_DEVICES)
    if gpus is not None:
        listed = map(str, range(gpus)) if before is None else before.split(",")[:gpus]
        os.environ[VISIBLE_DEVICES] = ",".join(listed)
    try:
        yield
    finally:
        os.environ.pop(VISIBLE_DEVICES, None)
        if before is not None:
            os.environ[VISIBLE_DEVICES] = before
