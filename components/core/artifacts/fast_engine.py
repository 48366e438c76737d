"""The files with which LiteRT and NumPy give a model's answers, without TensorFlow.

They are in a folder `litert/`, in a model's `assets.extra/` and in the Embedder's artifact. The
network ends at the embedding, so all the models of one frozen backbone share its file.
"""

from typing import Literal

from components.core.artifacts.card import extra
from components.core.artifacts.embeddings import FeatureGroup
from components.core.storage import files
from components.core.storage.json_file import JsonFile

FOLDER = "litert"
NETWORK = f"{FOLDER}/backbone.tflite"
TENSORFLOW = "tensorflow"  # The engine of a model that has no such files.


class FastEngine(JsonFile):
    """Describes the network, whose outputs are the embedding, then patches, and then grids."""

    FILE = f"{FOLDER}/engine.json"

    precision: Literal["int8", "float32"]
    digest: str  # Of the network's file.
    groups: list[FeatureGroup]  # What the embedding consists of.
    patches: int  # The number of depths at which it gives patches.
    grids: list[int]  # The depths at which it gives its features before pooling.

    @property
    def name(self) -> str:
        return f"litert-{self.precision}"

    @property
    def is_int8(self) -> bool:
        return self.precision == "int8"

    @classmethod
    def within(cls, folder: str) -> "FastEngine | None":
        return cls.load(folder) if files.info(files.join(folder, cls.FILE)) else None

    @classmethod
    def of_model(cls, model: str) -> "FastEngine | None":
        return cls.within(extra(model))


def name_of(model: str) -> str:
    """Names the engine that runs a model's folder on a CPU."""
    return engine.name if (engine := FastEngine.of_model(model)) else TENSORFLOW


def link(source: str, model: str) -> None:
    """Gives a model the network that is in the Embedder's artifact, if that has one."""
    for name in (NETWORK, FastEngine.FILE) if FastEngine.within(source) else ():
        files.link(files.join(source, name), files.join(extra(model), name))


def remove(model: str) -> None:
    """Leaves the model to TensorFlow."""
    files.remove(files.join(extra(model), FOLDER))
