"""Records a model's held-out photos, so that new photos can be compared with them."""

from functools import partial
from itertools import groupby

import pandas as pd

from components.core.artifacts import held_out_photos
from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.embeddings import example_key
from components.core.drift import looks, photos
from components.core.images.geometry import Box, whole
from components.core.inference.example_set import ExampleSet
from components.core.inference.held_out import KINDS
from components.core.inference.predictions import as_batch
from components.core.inference.scoring import Scored
from components.core.registry.serving import Version
from components.core.stage.workers import Workers
from components.core.storage import files

_MOST_MEASURED = 500
_LOOKS = [*looks.MEASURES, looks.THUMBNAIL]


def record(
    examples: ExampleSet, scored: Scored, in_service: Version | None = None
) -> pd.DataFrame | None:
    """Returns the table, or None without photos."""
    card = scored.card
    if card.kind != "images":
        return None
    about = scored.unseen(photos.main_head(card)).drop_duplicates("example").set_index("example")
    if len(about) < 2:
        return None
    corners = about[list(Box._fields[1:])].to_numpy().tolist()
    keys = [example_key(d, Box("", *own)) for d, own in zip(about.digest, corners, strict=True)]
    rows = photos.answered(card, as_batch([scored.raw[key] for key in keys])).set_index(about.index)
    rows = rows.assign(key=keys, path=about.path, group=pd.factorize(about.group)[0])
    if card.passing:
        rows["is_defect"] = about.is_defect
    for head in photos.classifiers(card):
        table = scored.unseen(head).set_index("example")
        rows[head.named("right")] = table.label == table.predicted
    known = _known_looks(card, in_service) if in_service else {}
    # Keys are digests, so the first are a random sample, which changes little from run to run.
    return rows.join(_looks(examples, sorted(set(keys))[:_MOST_MEASURED], known), on="key")


def _known_looks(card: ModelCard, version: Version) -> dict[str, looks.Look]:
    """Returns what was measured for an earlier version, so that only new photos are decoded."""
    reads_alike = (card.rendering, card.bit_depth) == (
        version.card.rendering,
        version.card.bit_depth,
    )
    if not reads_alike or (rows := held_out_photos.load(extra(version.folder))) is None:
        return {}
    measured = rows.dropna(subset=looks.THUMBNAIL).drop_duplicates("key")
    return dict(measured.set_index("key")[_LOOKS].to_dict("index"))


def _looks(examples: ExampleSet, keys: list[str], known: dict[str, looks.Look]) -> pd.DataFrame:
    if missing := set(keys) - known.keys():
        shards = examples.manifest.shards(examples.split)
        paths = [files.join(examples.folder, shard) for shard in shards]
        work = partial(_measure_shard, examples.card, missing)
        for part in Workers().map("Measuring the photos", work, paths, [1] * len(paths)):
            known |= part
    return pd.DataFrame([known[key] for key in keys], index=keys)


def _measure_shard(card: ModelCard, wanted: set[str], shard: str) -> dict[str, looks.Look]:
    chosen = (own for own in KINDS["images"].examples(shard, card) if own.key in wanted)
    measured: dict[str, looks.Look] = {}
    for image, crops in groupby(chosen, lambda example: example.content):
        boxes = {example.key: example.box or whole("") for example in crops}
        measured |= zip(boxes, looks.of(image, list(boxes.values())), strict=True)
    return measured
