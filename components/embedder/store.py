"""A workspace's embeddings of one backbone. Shards are only added, so a killed run loses none."""

from dataclasses import dataclass

import pandas as pd

from components.core import digests, user_code
from components.core.artifacts import embeddings
from components.core.artifacts.card import ModelCard
from components.core.artifacts.statistics import ChannelStatistics
from components.core.artifacts.transformed import Transformed
from components.core.models import hub
from components.core.progress import log
from components.core.recipe.data import Image
from components.core.recipe.schema import EmbedderSettings
from components.core.storage import files

# Raise it when the same image and settings give another embedding than before.
CODE_VERSION = 1


def weights_digest(settings: EmbedderSettings, code_folder: str) -> str:
    """Returns a digest of the backbone's hub revision, local weights and code."""
    model = settings.model
    local = user_code.digest([model.backbone], code_folder, [model.backbone, model.weights])
    return digests.of_values(hub.revision_of(model), local)


def _described(settings: EmbedderSettings) -> dict[str, object]:
    """Returns the settings in the form that names a store.

    Any change of this form makes every workspace compute its embeddings again.
    """
    keys = {"backbone", "weights", "freeze", "head_epochs", "dropout", "normalize", "args"}
    model = settings.model.model_dump(mode="json", include=keys | {"per_record"})
    model["as_trained"] = True  # Earlier releases could also pool and normalise in another way.
    if settings.model.mirror:
        model["mirror"] = True
    described: dict[str, object] = {"model": model}
    if settings.image != Image():
        described["image"] = settings.image.model_dump(mode="json")
    if settings.seed:
        described["seed"] = settings.seed
    return described


@dataclass(frozen=True)
class Store:
    """It also holds all that a worker needs to build the backbone."""

    folder: str
    backbone: str  # The digest of the network, which is the same in every workspace.
    settings: EmbedderSettings
    statistics: ChannelStatistics | None
    preprocessing: ModelCard
    code_folder: str

    @classmethod
    def open(
        cls, workspace: str, settings: EmbedderSettings, data: Transformed, code_folder: str
    ) -> "Store":
        root, model = files.join(files.absolute(workspace), embeddings.STORE), settings.model
        weights = weights_digest(settings, code_folder)
        backbone = digests.of_values(CODE_VERSION, _described(settings), weights)
        statistics = None
        if model.uses_statistics:
            # The first statistics stay, or each new image would change every embedding.
            if not files.info(kept := files.join(root, f"{backbone}.json")):
                files.write_json(kept, data.statistics.model_dump())
            statistics = ChannelStatistics.model_validate(files.read_json(kept))
            backbone = digests.of_values(backbone, statistics.model_dump())
        card = data.model_card(settings.image)
        beside_pixels = {"class_names", "cuts_boxes", "voc_origin"}
        beside_pixels |= set() if data.is_rendered else {"rendering"}
        pixels = card.model_dump(mode="json", exclude=beside_pixels, exclude_defaults=True)
        folder = files.join(root, digests.of_values(backbone, pixels))
        return cls(folder, backbone, settings, statistics, card, code_folder)

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    def contents(self) -> pd.DataFrame:
        """Returns a table with a row for each stored embedding."""
        columns = {"key": str, "precision": str, "shard": str, "row": int, "width": int}
        tables = [pd.DataFrame(columns=list(columns)).astype(columns)]
        for name in (name for name in files.names(self.folder) if name.endswith(".tfrecord")):
            if (header := embeddings.read_header(path := files.join(self.folder, name))) is None:
                log.warning("%s is damaged, so its embeddings are computed again.", path)
                files.remove(path)
                continue
            table = pd.DataFrame({"key": header["keys"], "precision": name.partition("-")[0]})
            tables.append(table.assign(shard=name, row=table.index, width=header["width"]))
        return pd.concat(tables, ignore_index=True)
