"""TFRecord files of `tf.Example`, read and written without importing TensorFlow.

Importing it would cost every Beam worker ten seconds and most of a gigabyte.
"""

import gzip
import io
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import IO, Any, NamedTuple

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from components.core import limits
from components.core.errors import CroplineError, InputError
from components.core.storage import files

Values = Sequence[bytes] | Sequence[str] | Sequence[int] | Sequence[float]
_HEADER = struct.Struct("<QI")
FRAME_BYTES = _HEADER.size + 4  # What a file holds for each record, beside its bytes.


def message_class(wanted: str, messages: Mapping[str, Sequence[tuple[str, Any, Any]]]) -> Any:
    """Builds a protocol buffer's class. Each message lists its fields' names, labels and types."""
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax="proto3")
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        for number, (member, label, kind) in enumerate(members, 1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=member, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(wanted))


def _example_class() -> Any:
    """Builds a message class with the wire format of `tf.Example`."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "Bytes": [("value", many, field.TYPE_BYTES)],
        "Floats": [("value", many, field.TYPE_FLOAT)],
        "Ints": [("value", many, field.TYPE_INT64)],
        "Feature": [("bytes", one, "Bytes"), ("floats", one, "Floats"), ("ints", one, "Ints")],
        "Entry": [("key", one, field.TYPE_STRING), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        # The second field is that of `tf.SequenceExample`, whose first is the same.
        "Example": [("features", one, "Features"), ("feature_lists", one, field.TYPE_BYTES)],
    }
    return message_class("Example", messages)


_Example = _example_class()


def serialize(features: Mapping[str, Values]) -> bytes:
    """Returns a serialized `tf.Example`. A feature with no values is left out."""
    example = _Example()
    for key, values in features.items():
        if not values:
            continue
        feature = example.features.feature.add(key=key).value
        if isinstance(values[0], float):
            feature.floats.value.extend(values)
        elif isinstance(values[0], int):
            feature.ints.value.extend(values)
        else:
            feature.bytes.value.extend(v.encode() if isinstance(v, str) else v for v in values)
    return bytes(example.SerializeToString())


class SequenceError(ValueError):
    """A record is a `tf.SequenceExample`, of which only the context would be read."""


def parse(record: bytes) -> dict[str, list[Any]]:
    example = _Example.FromString(record)
    if example.feature_lists:
        raise SequenceError
    return {
        entry.key: list(
            entry.value.bytes.value or entry.value.floats.value or entry.value.ints.value
        )
        for entry in example.features.feature
    }


def checksum(data: bytes) -> int:
    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def write(path: str, records: Iterable[bytes]) -> None:
    with files.writing(path) as file:
        for record in records:
            file.write(_HEADER.pack(len(record), checksum(struct.pack("<Q", len(record)))))
            file.write(record)
            file.write(struct.pack("<I", checksum(record)))


class DamagedRecordError(CroplineError):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is damaged or cut short: a record doesn't match its checksum."


def _next_length(file: IO[bytes], path: str) -> int | None:
    header = file.read(_HEADER.size)
    if not header:
        return None
    if len(header) < _HEADER.size or _HEADER.unpack(header)[1] != checksum(header[:8]):
        raise DamagedRecordError(path)
    if (length := int(_HEADER.unpack(header)[0])) > limits.RECORD_BYTES:
        raise DamagedRecordError(path)
    return length


def read(path: str, offset: int = 0) -> Generator[bytes, None, None]:
    with files.reading(path) as file:
        file.seek(offset)
        yield from _records(file, path)


def _records(file: IO[bytes], path: str) -> Iterator[bytes]:
    while (length := _next_length(file, path)) is not None:
        record = file.read(length)
        if file.read(4) != struct.pack("<I", checksum(record)):
            raise DamagedRecordError(path)
        yield record


def compression(path: str) -> str | None:
    """Returns a file's compression, as TensorFlow names it."""
    with files.reading(path) as file:
        head = file.read(_HEADER.size)
    # A plain file's first length may start with the same bytes, but then its checksum holds.
    if len(head) < 2 or head[8:] == struct.pack("<I", checksum(head[:8])):
        return None
    is_zlib = head[0] & 0x0F == zlib.DEFLATED and int.from_bytes(head[:2]) % 31 == 0
    return "GZIP" if head[:2] == b"\x1f\x8b" else "ZLIB" if is_zlib else None


class _Inflating(io.RawIOBase):
    """Reads a ZLIB stream, for which the standard library has no file object."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            rest = self._inflater.unused_data if self._inflater.eof else None
            packed = rest or self._inflater.unconsumed_tail or self._file.read(1 << 16)
            if rest is not None and not packed:
                return 0
            if rest is not None:  # Files that were joined hold a stream each.
                self._inflater = zlib.decompressobj()
            data = self._inflater.decompress(packed, len(buffer))
            if not data and not packed:
                raise EOFError
        buffer[: len(data)] = data
        return len(data)


def read_source(path: str) -> Iterator[bytes]:
    """Reads a user's file, plain, GZIP or ZLIB. Damage in it is reported as bad input."""
    whole = 0
    with files.reading(path) as file:
        stream: Any = file
        if kind := compression(path):
            stream = (
                gzip.GzipFile(fileobj=file)
                if kind == "GZIP"
                else io.BufferedReader(_Inflating(file))
            )
        try:
            for record in _records(stream, path):
                yield record
                whole += 1
        except (DamagedRecordError, EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(
                f"{path} is corrupt, cut short or no TFRecord file: it breaks off at record "
                f"{whole + 1:,}. Write or copy it again, or remove it."
            ) from None


def offsets(path: str) -> Iterator[int]:
    """Yields the byte offset of each record of a file."""
    with files.reading(path) as file:
        offset = 0
        while (length := _next_length(file, path)) is not None:
            yield offset
            offset += length + FRAME_BYTES
            file.seek(offset)


class RecordSeeker:
    """Reads single records in any order. It finds each file's offsets once."""

    def __init__(self) -> None:
        self._offsets: dict[str, list[int]] = {}

    def at(self, path: str, number: int) -> bytes:
        if path not in self._offsets:
            self._offsets[path] = list(offsets(path))
        with closing(read(path, self._offsets[path][number])) as stream:
            return next(stream)


class Place(NamedTuple):
    """A range of records in a file."""

    path: str
    first: int
    length: int = 1


class RecordCopier:
    """Reads records out of earlier shards, which is quickest in their stored order."""

    def __init__(self) -> None:
        self._path, self._position = "", 0
        self._stream: Iterator[bytes] = iter(())

    def at(self, place: Place | None) -> list[bytes]:
        """Returns the records, or none if they are damaged or gone and must be made again."""
        if place is None:
            return []
        if place.path != self._path or place.first < self._position:
            self._path, self._position, self._stream = place.path, 0, read(place.path)
        skipped, self._position = place.first - self._position, place.first + place.length
        try:
            records = list(islice(self._stream, skipped, skipped + place.length))
        except (DamagedRecordError, FileNotFoundError):
            return []
        return records if len(records) == place.length else []
