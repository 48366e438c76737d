"""What a layout makes of a data folder, before any image is read."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from components.core.errors import InputError, count
from components.example_gen.item import Item


class RecordKeys(NamedTuple):
    """Where a source's own `tf.Example`s hold the image and its class number."""

    image: str
    label: str
    classes: tuple[str, ...]


@dataclass
class Listing:
    items: list[Item]
    cuts_boxes: bool = False  # What `crop.mode: auto` means for this source.
    one_class_per_image: bool = True  # An image whose boxes agree then takes their class.
    class_names: dict[str, str] = field(default_factory=dict)  # Words for classes that are codes.
    record_keys: RecordKeys | None = None
    format: str = ""
    root: str = ""

    def fingerprint(self) -> str:
        """Changes with any file's name, size, time, label, split or annotation; not its root."""
        digest = hashlib.sha256(ascii((self.format, self.class_names, self.record_keys)).encode())
        for item in self.items:
            seen = item.facts, item.status, item.source_split, item.group, item.targets
            digest.update(ascii(seen).encode())
        return digest.hexdigest()


def unlabelled(folder: str, images: int, mend: str) -> InputError:
    return InputError(
        f"{folder} has {count(images, 'image')} and no class folders, "
        f"so they have no labels.\n{mend}"
    )
