"""A workspace's embeddings of one backbone. Shards are only added, so a killed run loses none."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import TypeAdapter

from components.core import digests, user_code
from components.core.artifacts import embeddings
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import FeatureGroup, Precision, Shape, Vectors
from components.core.artifacts.statistics import ChannelStatistics
from components.core.artifacts.transformed import NO_STATISTICS, Transformed
from components.core.models import hub
from components.core.progress import log
from components.core.recipe.image import Image
from components.core.recipe.schema import EmbedderSettings
from components.core.storage import files

if TYPE_CHECKING:
    import keras

    from components.core.models.classifier import Extractor

# Raise it when the same image and settings give another embedding than before.
CODE_VERSION = 1
_GROUPS, _GROUPS_JSON = "groups.json", TypeAdapter(list[FeatureGroup])
_SHAPES, _SHAPES_JSON = "patches.json", TypeAdapter(list[Shape])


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
    if settings.model.turns:
        model["turns"] = True
    if (depths := settings.training.depths) > 1:
        model["depths"] = depths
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
    keeps_patches: bool = False  # For a model that passes or fails parts.

    @classmethod
    def open(
        cls,
        workspace: str,
        settings: EmbedderSettings,
        data: Transformed,
        code_folder: str,
        keeps_patches: bool = False,
    ) -> "Store":
        settings = settings.model_copy(update={"image": settings.image.at_aspect(data.aspect)})
        root, model = files.join(files.absolute(workspace), embeddings.STORE), settings.model
        weights = weights_digest(settings, code_folder)
        backbone = digests.of_values(CODE_VERSION, _described(settings), weights)
        backbone = digests.of_values(backbone, "patches") if keeps_patches else backbone
        statistics = None
        if model.uses_statistics:
            # The first statistics stay, or each new image would change every embedding.
            if not files.info(kept := files.join(root, f"{backbone}.json")):
                files.write_json(kept, data.statistics.model_dump())
            statistics = ChannelStatistics.model_validate(files.read_json(kept))
            backbone = digests.of_values(backbone, statistics.model_dump())
        card = data.model_card(settings.image)
        beside_pixels = {"class_names", "cuts_boxes", "voc_origin", "box_reading", "rename"}
        beside_pixels |= set() if data.is_rendered else {"rendering"}
        pixels = card.model_dump(mode="json", exclude=beside_pixels, exclude_defaults=True)
        folder = files.join(root, digests.of_values(backbone, pixels))
        return cls(folder, backbone, settings, statistics, card, code_folder, keeps_patches)

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    def _places(self, name: str) -> tuple[str, str]:
        """Returns the path of a file about the backbone, and that of this machine's copy.

        Making it takes many seconds, so the machine's other workspaces share the result.
        """
        return files.join(self.folder, name), files.machine_cache(
            "litert", f"{self.backbone}-{name}"
        )

    def has(self, name: str) -> bool:
        """Says whether the store has such a file, after taking the machine's copy."""
        path, cached = self._places(name)
        if not files.info(path) and files.info(cached):
            files.link(cached, path)
        return files.info(path) is not None

    def keep(self, name: str, content: bytes) -> None:
        path, cached = self._places(name)
        files.write(path, content)
        with contextlib.suppress(OSError):  # A home folder may be read-only.
            files.link(path, cached)

    def read(self, name: str) -> bytes:
        return files.read(files.join(self.folder, name))

    def discard(self, name: str) -> None:
        path, cached = self._places(name)
        files.remove(path)
        with contextlib.suppress(OSError):
            files.remove(cached)

    def groups(self) -> list[FeatureGroup]:
        """Returns what an embedding consists of. Only the first call builds the backbone."""
        if not self.has(_GROUPS):
            self.extractor()
        return _GROUPS_JSON.validate_json(self.read(_GROUPS))

    def patch_shapes(self) -> list[Shape]:
        """Returns those of the patches that are kept. A backbone that pools by itself has none."""
        if not self.keeps_patches:
            return []
        if not self.has(_SHAPES):
            self.extractor()
        return _SHAPES_JSON.validate_json(self.read(_SHAPES))

    def extractor(self) -> "Extractor":
        """Builds the backbone, and notes what it gives."""
        from components.core.models import classifier, internals, patches

        settings, statistics = self.settings.training, self.statistics or NO_STATISTICS
        with classifier.seeded_policy(settings.seed, "float32"), internals.own_seeds(settings.seed):
            built = classifier.feature_extractor(settings, statistics, self.code_folder)
        if not self.has(_GROUPS):
            self.keep(_GROUPS, _GROUPS_JSON.dump_json(built.groups))
        if self.keeps_patches and not self.has(_SHAPES):
            shapes = [patches.in_rows(depth).shape[1:] for depth in patches.of(built.grids)]
            self.keep(_SHAPES, _SHAPES_JSON.dump_json(shapes))
        return built

    def network(self) -> "keras.Model":
        """Builds the model from pixels to embeddings, each followed by any patches."""
        import keras

        from components.core.models import patches

        built = self.extractor()
        if not self.keeps_patches:
            return built.features
        depths = patches.of(built.grids)
        parts = [built.features.output, *(keras.layers.Flatten()(depth) for depth in depths)]
        return keras.Model(built.features.input, keras.ops.concatenate(parts, axis=1))

    def add(self, keys: Sequence[str], outputs: Vectors, precision: Precision) -> None:
        """Adds what `network` gives for these examples, as one shard."""
        width = outputs.shape[1] - sum(map(math.prod, shapes := self.patch_shapes()))
        patches = outputs[:, width:] if shapes else None
        embeddings.write_shard(self.folder, precision, keys, outputs[:, :width], patches)

    def contents(self) -> pd.DataFrame:
        """Returns a table with a row for each stored embedding."""
        columns = {"key": str, "precision": str, "shard": str, "row": int, "width": int}
        rows: list[tuple[str, str, str, int, int]] = []
        names = [name for name in files.names(self.folder) if name.endswith(".tfrecord")]
        shards = [name for name in names if not name.startswith(embeddings.PATCHES)]
        has_patches = bool(shards and self.patch_shapes())
        for name in shards:
            header = embeddings.read_header(path := files.join(self.folder, name))
            if header is None or (has_patches and self._lacks_patches(name)):
                log.warning("%s is damaged, so its embeddings are computed again.", path)
                files.remove(path)
                continue
            precision, width = name.partition("-")[0], header["width"]
            rows += [(key, precision, name, row, width) for row, key in enumerate(header["keys"])]
        return pd.DataFrame(rows, columns=list(columns)).astype(columns)

    def _lacks_patches(self, shard: str) -> bool:
        path = files.join(self.folder, embeddings.PATCHES + shard)
        return not (files.info(path) and embeddings.read_header(path))
