"""TFRecord files of `tf.Example`, plain, GZIP or ZLIB.

A `tf.SequenceExample` is refused. One worker reads one file, so many files are faster than one.
"""

import re
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from components.core.errors import InputError
from components.core.features.values import Value
from components.core.storage import records
from components.example_gen.feature_records.part import Columns, Part, RawRecord
from components.example_gen.folder.tree import Tree

_NAME = re.compile(r"\.(tfrecords?|tfrec|records?)\b|-\d{5}-of-\d{5}", re.IGNORECASE)


def is_named_so(path: str) -> bool:
    return bool(_NAME.search(path.rpartition("/")[2]))


def parts(tree: Tree, any_name: bool) -> list[Part]:
    named = (path for path in tree.listed if any_name or is_named_so(path))
    return [Part(path, {path: tree.listed[path]}) for path in named]


def read(path: str, columns: Columns) -> Iterator[RawRecord]:
    for number, record in enumerate(records.read_source(path), 1):
        try:
            lists = records.parse(record)
        except DecodeError:
            raise InputError(f"{path}, record {number}, is not a tf.Example.") from None
        except records.SequenceError:
            raise InputError(
                f"{path}, record {number}, is a tf.SequenceExample, whose feature lists cropline "
                "doesn't read. Write each as a list in a tf.Example, or save a tf.data.Dataset."
            ) from None
        yield RawRecord({name: Value.of(values) for name, values in lists.items() if values}, {})
