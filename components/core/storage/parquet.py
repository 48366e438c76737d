"""Reads and writes Parquet files."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from components.core.storage import files


def read(path: str) -> pa.Table:
    # Without threads: if one of Arrow's still holds Python's bytes at exit, the process aborts.
    file = pq.ParquetFile(pa.BufferReader(files.read(path)), pre_buffer=False)
    return file.read(use_threads=False)


def values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Returns what `to_pylist` does. By way of NumPy, texts take a twentieth of its time."""
    if column.null_count == len(column):
        return [None] * len(column)
    is_text = column.type in (pa.string(), pa.binary())
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    # NumPy has no place for a missing number.
    if is_text or (is_number and not column.null_count):
        return list(column.to_numpy(zero_copy_only=False).tolist())
    return list(column.to_pylist())


def read_metadata(path: str) -> dict[bytes, bytes]:
    with files.reading(path) as file:
        return dict(pq.ParquetFile(file, pre_buffer=False).schema_arrow.metadata)


def write(path: str, table: pa.Table, compression: str = "snappy") -> None:
    with files.writing(path) as file:
        pq.write_table(table, file, compression=compression)
