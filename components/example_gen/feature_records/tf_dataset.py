"""Folders that `tf.data.Dataset.save` wrote, plain or GZIP.

Of an element `(features, label)`, the second is called `label`.
"""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from components.core.errors import InputError, some
from components.core.features.values import Value
from components.core.storage import files, records
from components.example_gen.feature_records.part import Columns, Part, RawRecord
from components.example_gen.folder.tree import Tree

_METADATA = "snapshot.metadata"
_SPEC = "dataset_spec.pb"
# What Keras calls the members of an element that is a tuple.
_MEMBERS = ("input", "label", "weight")


def parts(tree: Tree, any_name: bool) -> list[Part]:
    marks = (path for path in tree.listed if posixpath.basename(path) in (_METADATA, _SPEC))
    return [
        Part(folder, {p: i for p, i in tree.listed.items() if f"/{p}".startswith(_prefix(folder))})
        for folder in sorted(set(map(posixpath.dirname, marks)))
    ]


def _prefix(folder: str) -> str:
    return f"/{folder}/" if folder else "/"


def read(path: str, columns: Columns) -> Iterator[RawRecord]:
    import tensorflow as tf

    with files.on_disk(path) as folder:
        shards = [
            files.join(path, name) for name in files.walk(folder) if name.endswith(".snapshot")
        ]
        try:
            dataset = tf.data.Dataset.load(
                folder, compression=records.compression(shards[0]) if shards else None
            )
            specs = _by_name(dataset.element_spec)
            varies = {n: s.shape[0] is None for n, s in specs.items() if s.shape.rank}
            varies |= {name: False for name, spec in specs.items() if spec.shape.rank == 0}
            expected, seen = int(dataset.cardinality()), 0
            for element in dataset:
                seen += 1
                tensors = _by_name(element)
                with tf.device("CPU"):
                    values = {name: _value(tensor, specs[name]) for name, tensor in tensors.items()}
                yield RawRecord(values, varies)
            problem = f"it has {seen:,} of its {expected:,} records" if seen < expected else ""
        except (tf.errors.OpError, ValueError) as error:
            problem = getattr(error, "message", str(error)).strip()[-200:]
    if problem:
        # TensorFlow doesn't say which file it was.
        for shard in shards:
            sum(1 for _ in records.read_source(shard))
        suspects = some([*shards, files.join(path, _METADATA), files.join(path, _SPEC)])
        raise InputError(f"The dataset {path} is incomplete or damaged: {problem}. See {suspects}.")


def _by_name(element: Any) -> dict[str, Any]:
    is_plain = isinstance(element, tuple) and not hasattr(element, "_fields") and len(element) < 4
    members = zip(_MEMBERS, element if is_plain else (element,), strict=False)
    leaves: dict[str, Any] = {}
    for role, member in members:
        named = isinstance(member, Mapping) or hasattr(member, "_fields")
        for name, leaf in _leaves(member, "" if named else role):
            leaves[f"{role}_{name}" if name in leaves else name] = leaf
    return leaves


def _leaves(member: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if hasattr(member, "_asdict"):
        member = member._asdict()
    if isinstance(member, tuple):
        member = dict(enumerate(member))
    if not isinstance(member, Mapping):
        yield prefix, member
        return
    for key, inner in member.items():
        yield from _leaves(inner, f"{prefix}_{key}" if prefix else str(key))


def _value(tensor: Any, spec: Any) -> Value:
    import tensorflow as tf

    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.to_dense(tf.sparse.reorder(tensor))
    sizes = spec.shape.as_list() if spec.shape.rank else []
    ragged = max((place for place, size in enumerate(sizes) if size is None), default=0)
    if ragged and not isinstance(tensor, tf.RaggedTensor):
        tensor = tf.RaggedTensor.from_tensor(tensor, ragged_rank=ragged)
    return Value.of(tensor if isinstance(tensor, tf.RaggedTensor) else tensor.numpy())
