"""What a layout makes of a data folder, before any image is read.

To add a question that stops a run, call `listing.ask(message, paths, *answers)` in the layout. Each
answer is recipe keys with their values. If nothing can be read without one, raise a
`QuestionError`.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from components.core.artifacts.manifest import Doubt
from components.core.errors import InputError, TooFewLabelsError, count, some
from components.core.recipe.data import BoxForm
from components.example_gen.item import Correction, Item

# Values of recipe keys, by their dotted names. Under `IGNORE` and `KEEP` stand paths, not globs.
Settings = dict[str, Any]
IGNORE = "data.ignore"
KEEP = "data.keep"


class Question(NamedTuple):
    """A doubt that stops a run. Each answer settles it, and the likeliest is first."""

    message: str
    paths: list[str]  # The files, folders or classes that it is about.
    answers: list[Settings]
    is_complete: bool = True  # Whether the answers give every plausible reading.


class QuestionError(InputError):
    """The source can't be read at all until a question is answered."""

    def __init__(self, message: str, paths: Iterable[str] = (), *answers: Settings) -> None:
        super().__init__(message)
        self.question = Question(message, list(paths), list(answers))


class RecordKeys(NamedTuple):
    """Where a source's own `tf.Example`s hold the image and its class number."""

    image: str
    label: str  # Empty where the items have their labels already.
    classes: tuple[str, ...]


@dataclass
class Listing:
    items: list[Item]
    cuts_boxes: bool = False  # What `crop.mode: auto` means for this source.
    one_class_per_image: bool = True  # An image whose boxes agree then takes their class.
    box_form: BoxForm = "auto"  # What `data.bbox: auto` came to, for a table that needs it.
    class_names: dict[str, str] = field(default_factory=dict)  # Words for classes that are codes.
    record_keys: RecordKeys | None = None
    format: str = ""
    root: str = ""  # Where the items are read.
    folder: str = ""  # The data folder. It is the root, unless the images had to be unpacked.
    # The names of the class numbers in the label files of each folder.
    numbered_classes: dict[str, tuple[str, ...]] = field(default_factory=dict)

    label_files: list[str] = field(default_factory=list)
    split_files: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)  # Understood, and needed for neither.
    unused_files: list[str] = field(default_factory=list)  # They look like labels or images.
    labelled_by: str = ""  # What gave the labels, where a list of files wouldn't say it well.
    guessed_column: str = ""  # The label column of a table, if it was only the one left over.
    questions: list[Question] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)  # Warnings, and the questions as shown.

    corrections: list[Correction] = field(default_factory=list)
    workspace: str = ""  # Where the photos that were added in `review` are.

    @property
    def used(self) -> list[Item]:
        return [item for item in self.items if item.status == "used"]

    @property
    def classes(self) -> set[str]:
        """The classes that are known before any image's own annotation file is read."""
        names = {name for own in self.numbered_classes.values() for name in own}
        for item in self.used:
            names.update(
                [item.label] if item.label else (drawn.name for drawn in item.listed_objects)
            )
        return names

    @property
    def labels_from(self) -> str:
        return self.labelled_by or some(self.label_files)

    @property
    def splits_from(self) -> str:
        has_own = any(item.source_split for item in self.items)
        return some(dict.fromkeys(self.split_files), 4) or "the folder names" * has_own

    def ask(self, message: str, paths: Iterable[str], *answers: Settings) -> None:
        """Notes that another reading is plausible, if there are paths that this is about."""
        if paths := list(paths):
            self.questions.append(Question(message, paths, list(answers)))

    def warn(self, message: str, paths: Iterable[str]) -> None:
        """Notes what the user should know, if there are paths that this is about."""
        if paths := list(paths):
            self.doubts.append(Doubt.of(message, paths))

    def fingerprint(self) -> str:
        """Changes with any file's name, size, time, label, split or annotation; not its root."""
        digest = hashlib.sha256(ascii((self.format, self.class_names, self.record_keys)).encode())
        if self.numbered_classes:
            digest.update(ascii(self.numbered_classes).encode())
        for item in self.items:
            seen = item.facts, item.status, item.source_split, item.group, item.targets
            digest.update(ascii((*seen, item.columns) if item.columns else seen).encode())
        for row in self.corrections:
            digest.update(ascii(tuple(row._replace(notes=()))).encode())
        return digest.hexdigest()


def unlabelled(folder: str, images: int, mend: str) -> InputError:
    return TooFewLabelsError(
        f"{folder} has {count(images, 'image')} and no class folders, so they have no labels.", mend
    )
