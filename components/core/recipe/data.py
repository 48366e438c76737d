"""The settings of ExampleGen and the Validator."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from components.core.errors import InputError, nearest
from components.core.limits import LABEL_CHARACTERS
from components.core.recipe.section import Fraction, Section
from components.core.storage import text

SplitName = Literal["train", "val", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
# ExampleGen has a reader for each.
FORMATS = (
    "folders filenames filelist csv box_table parquet coco yolo cvat createml fiftyone "
    "label_studio labelme via ilsvrc voc tfds tf_dataset tfrecord table"
).split()

BoxForm = Literal["auto", "xywh", "xyxy", "cxcywh"]
BoxFrame = Literal["auto", "stored", "upright"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day_first", "month_first", "year_first"]

_NAMED_GROUP = "(?P<"


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}.") from error
    return pattern


def _rises(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError("takes the value of black, and then a higher one for white.")
    return span


def _grey_or_rgb(bands: tuple[int, ...]) -> tuple[int, ...]:
    if len(bands) not in (0, 1, 3):
        raise ValueError("takes one band, or three for red, green and blue.")
    return bands


def _is_none(value: object) -> bool:
    """A newer key is written only where it is set, so that a model's id stays the same."""
    return value is None


class Split(Section):
    train: Fraction | None = None
    """Share of the images to train on. By default, what val and test leave."""
    val: Fraction | None = None
    """Share that steers training or, with no test, is the gate's. By default 0.2, or the rest."""
    test: Fraction = 0.0
    """Share that only the gate sees."""

    @property
    def shares(self) -> dict[str, float]:
        val = self.val
        if val is None:
            val = 0.2 if self.train is None else max(0.0, round(1 - self.train - self.test, 9))
        train = round(1 - val - self.test, 9) if self.train is None else self.train
        return {"train": train, "val": val, "test": self.test}

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        shares = self.shares
        if shares["train"] <= 0 or not math.isclose(sum(shares.values()), 1, abs_tol=0.011):
            raise ValueError(f"must add up to 1 and leave some for train, but is {shares}.")
        return self


class Columns(Section):
    path: str | None = None
    """The column of image paths. By default found by its name, such as `path` or `filename`."""
    label: str | None = None
    """The column of labels. By default `label` or `class`, one-hot columns, or the only other."""
    split: str | None = None
    """The column of splits. By default `split`, `set`, `subset` or a flag such as `is_valid`."""
    box: tuple[str, ...] | None = None
    """The four columns of a box, or one that holds all four, or `[]`. By default found by name."""

    @field_validator("box")
    @classmethod
    def _whole_box(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and len(names) not in (1, 4):
            raise ValueError("takes four columns, or one that holds four numbers.")
        return names


class Limits(Section):
    pixels: PositiveInt = 250_000_000
    """Pixels of one image. A worker needs about 1 GB to decode a PNG of the default size."""
    image_bytes: PositiveInt = 512 << 20
    """Bytes of one image file."""
    xml_bytes: PositiveInt = 16 << 20
    """Bytes of one annotation file."""
    boxes: PositiveInt = 20_000
    """Boxes of one image."""
    table_bytes: PositiveInt = 1 << 30
    """Bytes of one table, list or XML file that describes many images."""
    json_bytes: PositiveInt = 16 << 30
    """Bytes of one JSON or JSON Lines file, such as COCO's. It takes several times that in RAM."""
    archive_bytes: PositiveInt = 200 << 30
    """Bytes of an archive, once it is unpacked."""
    archive_files: PositiveInt = 2_000_000
    """Files in an archive."""
    archive_ratio: PositiveInt = 100
    """How many times its own size an archive may grow to, once it passes 100 MiB."""


class FeatureSpec(Section):
    """By name, what can't be inferred."""

    shape: tuple[PositiveInt | None, ...] | None = None
    """Of one record's value. A null in front is a length that varies."""
    dtype: Literal["float32", "int64", "string"] | None = None
    """Whole numbers can be made `float32`."""
    raw: Annotated[str, Field(pattern=r"^(u?int(8|16|32|64)|float(16|32|64))$")] | None = None
    """Decodes bytes as little-endian numbers of this type, such as `uint8` or `float32`."""
    default: int | float | str | None = None
    """Stands in where the feature is missing, and pads a list that is short of its shape."""
    indices: str | None = None
    """For a sparse feature: the feature that holds each value's flat place in `shape`."""
    row_lengths: str | None = None
    """For a ragged feature, whose shape starts with two nulls: the feature of its rows' lengths."""
    decimal: DecimalMark | None = Field(default=None, exclude_if=_is_none)
    """A table column's decimal mark, which says what 1.234 is. By default the one it shows."""
    unit: str | None = Field(default=None, exclude_if=_is_none)
    """The currency sign or unit beside a column's numbers. By default the one that they share."""
    date: DateOrder | None = Field(default=None, exclude_if=_is_none)
    """How a column's dates are written. They become days since 1970."""
    empty: int | None = Field(default=None, exclude_if=_is_none)
    """What an empty cell among whole numbers is. The default model keeps the training's minimum."""

    @property
    def fixed(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape or () if size is not None)

    @model_validator(mode="after")
    def _shape_fits(self) -> Self:
        shape = self.shape or ()
        varying = shape.count(None)
        if shape[varying:] != self.fixed or (varying > 1) != bool(self.row_lengths) or varying > 2:
            raise ValueError("takes one null in front of its shape, or two with row_lengths.")
        if self.indices and (varying or not shape):
            raise ValueError("needs a fixed shape for its indices.")
        if self.default is not None and varying:
            raise ValueError("needs no default: where a list of varying length lacks, it is empty.")
        return self


class Reading(Section):
    """The settings that turn a source's feature records into stored ones."""

    features: dict[str, FeatureSpec] = Field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    filter: str | None = None
    map: str | None = None

    @property
    def hooks(self) -> list[str]:
        return [name for name in (self.filter, self.map) if name]


class BoxReading(Section):
    """How a model's own boxes were read. It settles what another file of boxes leaves open."""

    form: BoxForm = "auto"
    frame: BoxFrame = "auto"
    columns: tuple[str, ...] = ()


class Target(Section):
    """A table's column that one of the recipe's outputs learns from."""

    label: str
    task: str
    separator: str | None = None


Hook = Annotated[str, Field(pattern=r"^.+:\w+$")]


class Data(Section):
    path: Annotated[str, Field(min_length=1)]
    """A folder, archive, label file or glob, relative to the recipe; or an address.

    That is `s3://bucket/folder`, `gs://bucket/folder`, `tfds://name` for a data set that is
    prepared under `TFDS_DATA_DIR`, or `wandb://entity/project/name:alias`. For a public S3 bucket,
    set `FSSPEC_S3_ANON=true`.
    """
    format: str = "auto"
    """A [layout of images, or a format of records](formats.md). By default it is detected."""
    split: Split = Split()
    split_version: PositiveInt = 1
    """Examples keep their split. A new number here assigns all of them afresh."""
    holdout: PositiveInt | None = None
    """Takes this many training images, or the first records, as val. Its own val becomes test."""
    merge_val: bool = False
    """Trains on train and val together, for a final fit. Needs a test split."""
    group: str | None = None
    """Keeps related examples in one split: a column, a feature, or a pattern on the path."""
    group_near_copies: bool = True
    """Assigns new images that look nearly the same to one split.

    Over 32 of them, or 5% of a small data set, are taken for a fixed camera's frames, and are split
    like any others.
    """
    slices: tuple[str, ...] = ()
    """What results are given by: columns, features, or a pattern on the path with named groups."""
    keep_columns: bool = True
    """Carries a table's other columns into `predictions.parquet`.

    One that has the name of a column there gets `source_` before it.
    """
    source_splits: dict[SplitName, str | tuple[str, ...]] = Field(default_factory=dict)
    """Each split's list file (images), expression (tfds), or globs or folders (records)."""
    labels: str | None = None
    """The file of labels, relative to the data folder, where there are several to choose from."""
    ignore: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Globs of files to leave out, as `scrap/**`, with their rows and annotations.

    `*` stays inside a name, and `**` spans folders. A glob with no slash matches at any depth, and
    one that starts with a slash only at the top. Letter case counts.
    """
    keep: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Globs of images that are examples, though they look like masks, copies or figures."""
    rename: dict[str, Annotated[str, Field(min_length=1, max_length=LABEL_CHARACTERS)] | None] = (
        Field(default_factory=dict)
    )
    """New names for classes of images. One name for several merges them; null leaves one out.

    It also renames tags, boxes and earlier corrections. To keep a class that is doubted, give it
    its own name.
    """
    partly_labelled: bool = False
    """Says that many images lack a label on purpose, so that a run goes on without them."""
    corrections: Annotated[str, Field(min_length=1)] | None = None
    """The [table of corrected labels](formats.md#corrections). By default the workspace's."""
    columns: Columns = Columns()
    pattern: Annotated[str, AfterValidator(_compiles)] = r"^(.+?)[_.\- ]\(?\d+\)?$"
    """For filenames: a regular expression whose first group, in the file's stem, is the label."""
    class_folders: Literal["auto", "first", "last", "all", "below_first"] = "auto"
    """Which of an image's nested folders name its class. `auto` stops where that is in doubt.

    For `plant/tree/oak/1.jpg`, `first` gives `plant`, `last` gives `oak`, `all` gives
    `plant/tree/oak` and `below_first` gives `tree/oak`.
    """
    background: str | None = None
    """For boxes: the class of images with no object. By default they are left out."""
    bbox: BoxForm = "auto"
    """A box's form, unless its columns say: a corner and sides, corners, or centre and sides.

    A model keeps it, with `box_frame` and `columns.box`, for the files of `predict` and `evaluate`.
    """
    box_frame: BoxFrame = "auto"
    """The frame on which the boxes of an EXIF-rotated image were drawn."""
    voc_origin: Literal[0, 1] = 1
    """The number of the first pixel in VOC XML. The format says 1, and some tools write 0."""
    difficult: Literal["keep", "train_only"] = "train_only"
    """`train_only` leaves the objects that VOC XML marks as difficult out of val and test."""
    bit_depth: Annotated[int, Field(ge=1, le=16)] | Literal["auto"] = "auto"
    """How many bits 16-bit images use. `auto` is the least of 8, 10, 12 and 14 that fits all."""
    pixel_range: Annotated[tuple[float, float], AfterValidator(_rises)] | None = None
    """The values that are black and white in floats, 16 bits and DICOM. By default the data's."""
    bands: Annotated[tuple[PositiveInt, ...], AfterValidator(_grey_or_rgb)] = ()
    """Of images with more bands or pages, the one or the three that the model sees, from 1."""
    canvas: Literal["auto", "white", "black"] = "auto"
    """What lies under transparency. `auto` is white, or black for an image that white hides."""
    limits: Limits = Limits()
    features: dict[str, FeatureSpec] = Field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    """Features that are left out."""
    filter: Hook | None = None
    """`module:function` that takes a record's dict of NumPy arrays, and says whether to keep it."""
    map: Hook | None = None
    """`module:function` that takes the same, after the filter, and returns the dict to store.

    It is no part of the model. `predict` and `serve` apply it from where it was in training, or
    from `--recipe`.
    """
    targets: tuple[Target, ...] = Field(default=(), exclude=True)  # Filled from `outputs`.
    inputs: tuple[str, ...] = Field(default=(), exclude=True)  # And from `inputs`.
    crop_mode: str = Field(default="auto", exclude=True)  # And from `crop.mode`.
    keeps_unlabelled: bool = Field(default=False, exclude=True)  # And from `model.small`.
    known_boxes: BoxReading = Field(default=BoxReading(), exclude=True)  # From a model's card.

    def with_boxes_as(self, known: BoxReading) -> "Data":
        """Returns the settings for reading more boxes for a model. The recipe's own keys win."""
        frame = self.box_frame if "box_frame" in self.model_fields_set else known.frame
        return self.model_copy(update={"known_boxes": known, "box_frame": frame})

    def is_input(self, column: str) -> bool:
        """Says whether a model takes this column, which is no label, or `map` may."""
        return column in self.inputs if self.inputs and not self.map else column not in self.exclude

    @property
    def reading(self) -> Reading:
        return Reading(**{name: getattr(self, name) for name in Reading.model_fields})

    @property
    def named_splits(self) -> dict[str, str]:
        names = {}
        for split, name in self.source_splits.items():
            if not isinstance(name, str):
                raise InputError(f"data.source_splits.{split} takes one name for images.")
            names[str(split)] = name
        return names

    @property
    def slice_patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(entry) for entry in self.slices if _NAMED_GROUP in entry]

    @property
    def slice_columns(self) -> list[str]:
        return [entry for entry in self.slices if _NAMED_GROUP not in entry]

    @property
    def slice_names(self) -> list[str]:
        in_paths = (name for pattern in self.slice_patterns for name in pattern.groupindex)
        return [*self.slice_columns, *in_paths]

    @field_validator("slices", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        entries = [given] if isinstance(given, str) else given or ()
        for entry in entries if isinstance(entries, list | tuple) else ():
            if _NAMED_GROUP in str(entry):
                _compiles(str(entry))
        return entries

    @field_validator("ignore", mode="before")
    @classmethod
    def _globs(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given or ()

    @field_validator("rename")
    @classmethod
    def _as_classes_are_named(cls, names: dict[str, str | None]) -> dict[str, str | None]:
        return {text.name(old): new and text.name(new) for old, new in names.items()}

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str) -> str:
        if name != "auto" and name not in FORMATS:
            raise ValueError(f"can't be {name}. {nearest(name, ['auto', *FORMATS])}")
        return name


class Audit(Section):
    """Past a `max_` limit the run stops. With no limit, the finding is only a warning."""

    max_quarantined: Fraction | None = 0.05
    """Share of the files that can't be used."""
    max_duplicates: Fraction | None = None
    """Share of the images that have an identical copy."""
    max_near_duplicates: Fraction | None = None
    """Share of the images that look nearly like another."""
    max_leaks: Fraction | None = None
    """Share of the images whose copy, near copy or group is in another split."""
    max_label_conflicts: Fraction | None = None
    """Share of the images whose picture also stands under another label."""
    max_tiny_images: Fraction | None = None
    """Share of the images with a side below `tiny_side`."""
    max_blank_images: Fraction | None = None
    """Share of the images of one flat tone."""
    max_odd_shapes: Fraction | None = None
    """Share of the images more stretched than `odd_aspect`."""
    max_tiny_classes: Fraction | None = None
    """Share of the classes with fewer than five images."""
    max_missing_classes: Fraction | None = None
    """Share of the classes that some split lacks."""
    max_imbalance: Annotated[float, Field(ge=1)] | None = None
    """The largest class's size over the smallest one's."""
    max_vanished: Fraction | None = 0.2
    """Share of the data of the model in service that is gone."""
    max_vanished_classes: Fraction | None = 0.0
    """Share of its classes that are gone."""
    max_relabelled: Fraction | None = 0.25
    """Share of any one class's known images that now have another label, from five images on."""
    max_class_shift: Fraction | None = None
    """Share of the images that would have to change class to give the earlier class shares."""
    max_size_shift: Annotated[float, Field(ge=1)] | None = None
    """The factor by which the median short side has grown or shrunk."""
    max_brightness_shift: Fraction | None = None
    """The change of the mean brightness, as a share of white."""
    tiny_side: PositiveInt = 16
    """Pixels below which an image's side is tiny."""
    odd_aspect: Annotated[float, Field(gt=1)] = 5.0
    """Long side over short side above which a shape is odd."""
    near_distance: Annotated[int, Field(ge=0, le=8)] = 6
    """Bits, of 64, in which the perceptual hashes of near-duplicates may differ.

    Such a hash finds resized and recompressed copies, and not cropped or mirrored ones.
    """
