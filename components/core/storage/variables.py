"""A SavedModel's `variables/`, read and rewritten without importing TensorFlow.

The folder is a TensorFlow checkpoint. Its shards hold the tensors' bytes. Its index is a LevelDB
table that gives each tensor's shard, place and checksum.
"""

import copy
import io
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from google.protobuf import descriptor_pb2
from numpy.typing import NDArray

from components.core.errors import CroplineError
from components.core.storage import files, records

_INDEX = "variables.index"
_HEADER = b""  # The key of the index's first entry, which counts the shards.
_STRING = 7  # TensorFlow's number for that dtype.
_FOOTER_BYTES = 48
_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)

_FIELD = descriptor_pb2.FieldDescriptorProto
_ONE, _NUMBER = _FIELD.LABEL_OPTIONAL, _FIELD.TYPE_INT64
# TensorFlow's BundleHeaderProto and BundleEntryProto. Their other fields are passed on unread.
_Header = records.message_class("Header", {"Header": [("shards", _ONE, _NUMBER)]})
_Entry = records.message_class(
    "Entry",
    {
        "Side": [("size", _ONE, _NUMBER)],
        "Shape": [("unused", _ONE, _NUMBER), ("sides", _FIELD.LABEL_REPEATED, "Side")],
        "Entry": [
            ("dtype", _ONE, _NUMBER),
            ("shape", _ONE, "Shape"),
            *((name, _ONE, _NUMBER) for name in ("shard", "offset", "size")),
            ("checksum", _ONE, _FIELD.TYPE_FIXED32),
        ],
    },
)


class DamagedVariablesError(CroplineError):
    """A file of the checkpoint doesn't match its checksums."""


class Variables:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        table = dict(_read_table(files.join(folder, _INDEX)))
        self._header = _Header.FromString(table.pop(_HEADER))
        self._entries = {key.decode(): _Entry.FromString(value) for key, value in table.items()}

    @property
    def keys(self) -> list[str]:
        return list(self._entries)

    def contents(self, keys: Iterable[str]) -> Iterator[bytes]:
        """Yields the bytes of these tensors, which hold numbers or a single string."""
        for key in keys:
            content = self._stored(entry := self._entries[key])
            if records.checksum(_as_summed(entry, content)) != entry.checksum:
                raise DamagedVariablesError(f"{self._shard(entry.shard)} is damaged.")
            yield content

    def floats(self, key: str) -> NDArray[np.float32]:
        [content] = self.contents([key])
        return np.frombuffer(content, "<f4").reshape(self._shape(key))

    def save_with(self, changed: Mapping[str, NDArray[Any]], folder: str) -> None:
        """Writes the variables into another folder, with new values for some float32 tensors.

        Those get a second shard. So the next such change only links the first, which is large.
        """
        header, entries = copy.deepcopy((self._header, self._entries))
        first, second = (_shard_path(folder, number, 2) for number in range(2))
        if all(entry.shard == (key in changed) for key, entry in entries.items()):
            files.link(self._shard(0), first)
        else:
            with files.writing(first) as file:
                for entry in (entry for key, entry in entries.items() if key not in changed):
                    _append(file, 0, entry, self._stored(entry))
        with files.writing(second) as file:
            for key, values in changed.items():
                if np.shape(values) != self._shape(key):
                    raise ValueError(f"{key} is {self._shape(key)}, not {np.shape(values)}.")
                content = np.asarray(values, "<f4").tobytes()
                entries[key].checksum = records.checksum(content)
                _append(file, 1, entries[key], content)
        header.shards = 2
        table = {_HEADER: header} | {key.encode(): entry for key, entry in entries.items()}
        rows = [(key, table[key].SerializeToString()) for key in sorted(table)]
        files.write(files.join(folder, _INDEX), _as_table(rows))

    def _shape(self, key: str) -> tuple[int, ...]:
        return tuple(side.size for side in self._entries[key].shape.sides)

    def _shard(self, number: int) -> str:
        return _shard_path(self._folder, number, self._header.shards)

    def _stored(self, entry: Any) -> bytes:
        with files.reading(self._shard(entry.shard)) as file:
            file.seek(entry.offset)
            return file.read(entry.size)


def _as_summed(entry: Any, content: bytes) -> bytes:
    """A string's length is stored in the fewest bytes, but the checksum takes it as four."""
    if entry.dtype != _STRING:
        return content
    stream = io.BytesIO(content)
    return (_read_varint(stream) % 2**32).to_bytes(4, "little") + stream.read()


def _shard_path(folder: str, number: int, shards: int) -> str:
    return files.join(folder, f"variables.data-{number:05}-of-{shards:05}")


def _append(file: IO[bytes], shard: int, entry: Any, content: bytes) -> None:
    entry.shard, entry.offset = shard, file.tell()
    file.write(content)


def _read_table(path: str) -> Iterator[tuple[bytes, bytes]]:
    """Yields a table's keys and values. TensorFlow doesn't compress those of checkpoints."""
    table = files.read(path)

    def block(place: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
        start, size = _read_varint(place), _read_varint(place)
        content = table[start : start + size]
        if table[start + size : start + size + 5] != _trailer(content):
            raise DamagedVariablesError(f"{path} is damaged.")
        return _rows_of(content)

    if not table.endswith(_MAGIC):
        raise DamagedVariablesError(f"{path} is damaged.")
    footer = io.BytesIO(table[-_FOOTER_BYTES:])
    block(footer)  # The first place is that of a block of notes, which is empty.
    for _, place in block(footer):
        yield from block(io.BytesIO(place))


def _rows_of(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored less what it shares with the one before. A list of offsets is last."""
    offsets = int.from_bytes(block[-4:], "little")
    stream, key = io.BytesIO(block), b""
    while stream.tell() < len(block) - 4 * (offsets + 1):
        shared, own, size = (_read_varint(stream) for _ in range(3))
        key = key[:shared] + stream.read(own)
        yield key, stream.read(size)


def _as_table(rows: list[tuple[bytes, bytes]]) -> bytes:
    table = bytearray()

    def add_block(own: list[tuple[bytes, bytes]]) -> bytes:
        """Returns the block's place."""
        block, offsets = bytearray(), []
        for key, value in own:
            offsets.append(len(block))
            block += _varints(0, len(key), len(value)) + key + value
        block += np.array([*offsets, len(offsets)] if own else [0, 1], "<u4").tobytes()
        place = _varints(len(table), len(block))
        table.extend(block + _trailer(bytes(block)))
        return place

    last_key, of_rows = rows[-1][0], add_block(rows)
    places = add_block([]) + add_block([(last_key, of_rows)])
    return bytes(table) + places.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _trailer(block: bytes) -> bytes:
    """Returns what follows a block: a 0 for no compression, and a checksum."""
    return struct.pack("<BI", 0, records.checksum(block + b"\0"))


def _varints(*numbers: int) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number >= 0x80:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def _read_varint(stream: IO[bytes]) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift
