"""Imports TFX and Beam without the optional parts that a local run doesn't use.

Each library tries to import these, and works without them. They take longer than a whole update.
"""

import importlib
import sys

from components.core.recipe.schema import Beam

# With TensorFlow, TFX would reach files, which `buckets.py` and its own local file system do.
_OF_TFX = ("tensorflow", "tfx.components")
# Connectors to clouds, which only another runner may need.
_OF_BEAM = ("apache_beam.io.gcp", "apache_beam.io.aws", "google.cloud.dataflow")


def import_tfx(beam: Beam) -> None:
    """TFX and Beam then lack those parts for good, so it is only for cropline's own processes."""
    unused = _OF_TFX if beam.options else _OF_TFX + _OF_BEAM
    hidden = [name for name in unused if name not in sys.modules]
    # Python takes None there for a module that isn't installed.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("tfx.orchestration.beam.beam_dag_runner")
    finally:
        for name in hidden:
            del sys.modules[name]
