"""Checks that the libraries are installed, in versions that fit, and that they load."""

import importlib
import platform
from collections.abc import Iterator
from importlib import metadata

from components.core.errors import CroplineError
from cropline.doctor.finding import Finding

_MEND = (
    "Install the locked versions with `pip install --no-deps -r requirements.txt`, or "
    "`make install`."
)
_KERAS_BACKEND = "KERAS_BACKEND, or else ~/.keras/keras.json, must name tensorflow."
# Those with compiled parts, which can be installed and yet not load.
_MODULES = (
    "pyarrow",
    "pandas",
    "PIL.Image",
    "tensorflow",
    "keras",
    "keras_hub",
    "ml_metadata",
    "apache_beam",
    "tfx.orchestration.portable.launcher",
    "ai_edge_litert.interpreter",
)


def check() -> Finding:
    if unmet := list(_unmet_requirements()):
        raise CroplineError(*unmet, _MEND)
    for module in _MODULES:
        try:
            importlib.import_module(module)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
            advice = f"{_KERAS_BACKEND} " * (module == "keras")
            raise CroplineError(f"{module} can't be imported: {cause}", advice + _MEND) from error
    if (backend := importlib.import_module("keras").backend.backend()) != "tensorflow":
        raise CroplineError(f"Keras runs on {backend}. {_KERAS_BACKEND}")
    libraries = "cropline", "tensorflow", "keras", "tfx"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in libraries)
    return Finding("ok", f"{versions}, on Python {platform.python_version()}.")


def _unmet_requirements() -> Iterator[str]:
    from packaging.requirements import Requirement

    for wanted in map(Requirement, metadata.requires("cropline") or ()):
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        try:
            version = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            yield f"{wanted.name} isn't installed."
        else:
            if not wanted.specifier.contains(version, prereleases=True):
                yield f"{wanted.name} is {version}, and cropline needs {wanted.specifier}."
