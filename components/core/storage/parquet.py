"""Reads and writes Parquet files."""

import pyarrow as pa
import pyarrow.parquet as pq

from components.core.storage import files


def read(path: str) -> pa.Table:
    # Without threads: if one of Arrow's still holds Python's bytes at exit, the process aborts.
    file = pq.ParquetFile(pa.BufferReader(files.read(path)), pre_buffer=False)
    return file.read(use_threads=False)


def read_metadata(path: str) -> dict[bytes, bytes]:
    with files.reading(path) as file:
        return dict(pq.ParquetFile(file, pre_buffer=False).schema_arrow.metadata)


def write(path: str, table: pa.Table, compression: str = "snappy") -> None:
    with files.writing(path) as file:
        pq.write_table(table, file, compression=compression)
