"""The model's prediction for each held-out example."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from components import files, records
from components.evaluator import served
from components.example_gen.manifest import Manifest
from components.example_gen.source_record import SourceRecord
from components.images.geometry import Box
from components.stage.workers import Workers

_BATCH = 16


def predictions(
    examples: str, manifest: Manifest, split: str, model: str, workers: Workers
) -> pd.DataFrame:
    """A row per example: where it is, its label, and what the model made of it."""
    shards = manifest.shards(split)
    sizes = Counter(manifest.table["shard"].to_pylist())
    paths = [files.join(examples, shard) for shard in shards]
    parts = workers.map(
        f"Scoring {split}", partial(_score_shard, model), paths, [sizes[s] for s in shards]
    )
    return pd.concat(parts, ignore_index=True)


def _score_shard(model_folder: str, shard: str) -> pd.DataFrame:
    model = served.shared(model_folder)
    classes = model.card.classes
    number = {name: n for n, name in enumerate(classes)}

    def examples() -> Iterator[tuple[SourceRecord, Box]]:
        for image in map(SourceRecord.parse, records.read(shard)):
            yield from ((image, box) for box in image.examples(model.card.cuts_boxes))

    rows: list[dict[str, Any]] = []
    stream = examples()
    while batch := list(islice(stream, _BATCH)):
        found = model.probabilities([image.image for image, _ in batch], [box for _, box in batch])
        for (image, box), probabilities in zip(batch, found, strict=True):
            order = np.argsort(-probabilities, kind="stable")
            known = box.label in number
            rows.append(
                {
                    "path": image.path,
                    "digest": image.digest,
                    **box._asdict(),
                    "predicted": classes[order[0]],
                    "score": probabilities[order[0]],
                    "label_probability": probabilities[number[box.label]] if known else 0.0,
                    "label_rank": int(np.argmax(order == number[box.label])) + 1
                    if known
                    else np.inf,
                }
            )
    return pd.DataFrame(rows)
