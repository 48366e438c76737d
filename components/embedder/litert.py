"""Keeps a store's backbone converted for LiteRT, which runs it in int8 three times as fast."""

from collections.abc import Callable, Iterable

from pydantic import BaseModel, TypeAdapter

from components.core import digests
from components.core.artifacts import fast_engine
from components.core.artifacts.embeddings import Precision
from components.core.artifacts.fast_engine import FastEngine
from components.core.images.geometry import Box
from components.core.inference.preprocessing import Preprocessing
from components.core.models.litert import Converted, fastest
from components.core.progress import log
from components.core.storage import files
from components.embedder.store import Store

# Of int8 embeddings with float ones. The head is solved on int8, and so allows for the rest.
_LEAST_COSINE = 0.95
Sample = Callable[[], Iterable[tuple[bytes, Box]]]
_ENGINES = TypeAdapter(list[FastEngine])


class _Choice(BaseModel):
    """It is kept in the store, so that each run of a workspace decides alike."""

    wants_int8: bool
    engine: FastEngine | None  # None stands for TensorFlow.
    remark: str


def _network(engine: FastEngine) -> str:
    return f"{engine.digest}.tflite"


def _path(store: Store) -> str:
    return files.join(store.folder, f"chosen-{store.settings.model.embeddings}.json")


def _last_choice(store: Store) -> _Choice | None:
    path = _path(store)
    return _Choice.model_validate_json(files.read(path)) if files.info(path) else None


def content(store: Store, engine: FastEngine) -> bytes:
    return store.read(_network(engine))


def _is_whole(store: Store, engine: FastEngine) -> bool:
    """Says whether the store has the engine's file. It discards one that is damaged."""
    if store.has(_network(engine)) and digests.of_bytes(content(store, engine)) == engine.digest:
        return True
    store.discard(_network(engine))
    return False


def is_chosen(store: Store) -> bool:
    """Says whether an earlier run chose an engine, and its file is still whole."""
    last = _last_choice(store)
    return last is not None and (last.engine is None or _is_whole(store, last.engine))


def chosen(store: Store) -> FastEngine | None:
    return last.engine if (last := _last_choice(store)) else None


def as_served(store: Store) -> Precision:
    """Returns the precision of an embedding that is the very one that a served model computes."""
    engine = chosen(store)
    return "served_int8" if engine and engine.is_int8 else "served"


def choose(store: Store, wants_int8: bool, sample: Sample) -> FastEngine | None:
    """Returns the engine for this backbone and these images, and notes it in the store."""
    choice = _last_choice(store)
    if not (choice and choice.wants_int8 == wants_int8 and is_chosen(store)):
        best, remark = fastest(
            _converted(store, wants_int8),
            _LEAST_COSINE,
            lambda: Preprocessing(store.preprocessing)(*zip(*sample(), strict=True)),
        )
        choice = _Choice(wants_int8=wants_int8, engine=best.engine if best else None, remark=remark)
        files.write(_path(store), choice.model_dump_json().encode())
    if choice.remark:
        log.warning("%s", choice.remark)
    return choice.engine


def _converted(store: Store, wants_int8: bool) -> list[Converted]:
    name = "engines-int8.json" if wants_int8 else "engines-float32.json"
    known = _ENGINES.validate_json(store.read(name)) if store.has(name) else []
    if known and all(_is_whole(store, engine) for engine in known):
        return [Converted(engine, content(store, engine)) for engine in known]
    from components.core.models import conversion

    log.info("Converting the backbone for LiteRT, once for this machine.")
    offered = conversion.convert(store.extractor(), store.keeps_patches, wants_int8)
    for engine, converted in offered:
        store.keep(_network(engine), converted)
    store.discard(name)
    store.keep(name, _ENGINES.dump_json([own.engine for own in offered]))
    return offered


def link(store: Store, artifact: str) -> None:
    """Puts the store's engine into the Embedder's artifact, from which models take it."""
    if engine := chosen(store):
        source = files.join(store.folder, _network(engine))
        files.link(source, files.join(artifact, fast_engine.NETWORK))
        engine.save(artifact)
