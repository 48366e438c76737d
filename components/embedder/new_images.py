"""Embeds images that aren't examples yet, so that the run which takes them in needn't."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from components.core.artifacts import embeddings
from components.core.artifacts.embeddings import Vectors, own_width
from components.core.images.geometry import whole
from components.core.recipe.training import Resources
from components.core.stage.workers import Workers, in_chunks
from components.embedder import engines, litert
from components.embedder.store import Store

_SHARD_IMAGES = 128
_CHECK_SAMPLE = 8


def embed(
    store: Store, digests: Sequence[str], read: Callable[[str], bytes], resources: Resources
) -> Vectors:
    """Returns the backbone's own embedding of each image, and stores what any split can use.

    `read` gives the bytes of the image with a digest, in a form that the exported model decodes.
    """
    keys = {digest: embeddings.example_key(digest, whole("")) for digest in digests}

    def stored() -> pd.DataFrame:
        rows = store.contents()
        return (
            rows[rows.precision == litert.as_served(store)].drop_duplicates("key").set_index("key")
        )

    def sources(chunk: Sequence[str]) -> engines.Sources:
        return ((read(digest), whole("")) for digest in chunk)

    def embed_shard(runtime: engines.Runtime, chunk: list[str]) -> None:
        runtime.add([keys[digest] for digest in chunk], sources(chunk), litert.as_served(store))

    def unknown() -> list[str]:
        known = set(stored().index)
        return [digest for digest in digests if keys[digest] not in known]

    if unknown():
        with engines.in_use(resources):
            runtime = engines.choose(
                store, resources, None, lambda: sources(digests[:_CHECK_SAMPLE])
            )
            missing = unknown()  # The engine may now be another.
            chunks = in_chunks(missing, _SHARD_IMAGES)
            Workers().map(
                "Embedding", partial(embed_shard, runtime), chunks, list(map(len, chunks))
            )
    return embeddings.read_vectors(
        store.folder, stored().loc[list(keys.values())], own_width(store.groups())
    )
