"""The model card: an exported model's description, kept in its `assets.extra/` folder."""

import functools

from pydantic import BaseModel, Field, ValidationError

from components.core.artifacts.decisions import Decisions, Passing, PatchScore
from components.core.artifacts.manifest import Kind
from components.core.errors import InputError, UnusableFileError
from components.core.features.heads import Head
from components.core.features.values import Feature
from components.core.images.picture import MAX_PIXELS, Picture
from components.core.images.rendering import Range, Rendering
from components.core.recipe.data import BoxReading, FeatureSpec, Reading
from components.core.recipe.image import Image
from components.core.recipe.outputs import PLAIN
from components.core.storage import files

EXTRA = "assets.extra"
FILE = f"{EXTRA}/cropline.json"
KERAS_CONFIG = f"{EXTRA}/keras.json"  # The network's layers. Its weights are the SavedModel's.
CODE_FOLDER = f"{EXTRA}/code_folder.txt"  # Where its `data.map` is. No export keeps this.
HELD_OUT_PHOTOS = "held_out.parquet"  # In EXTRA, of a published version. No export keeps this.
ONNX_KEY = "cropline"  # An ONNX file has its card in its metadata.


class ModelCard(BaseModel):
    id: str = ""  # The same for two exports of the same weights and preprocessing.
    kind: Kind = "images"
    heads: list[Head] = []

    # Where it comes from: digests of its data, of its settings, and of its layers.
    data: str = ""
    examples: dict[str, int] = {}  # By split.
    settings: str = ""
    architecture: str = ""
    head_weights: dict[str, int] = {}  # The place of each output's kernel, before its bias.
    warm_start: str | None = None  # The id of the model that it started from.
    decisions: Decisions | None = Field(default=None, exclude_if=lambda value: value is None)

    # For images.
    class_names: dict[str, str] = {}
    image: Image = Image()
    short_side: int | None = None
    cuts_boxes: bool = False
    embeddings: str = ""  # For a head on stored embeddings: the digest of their backbone.
    # Written only where they apply, so that the id of any other model stays the same.
    bit_depth: int | None = Field(default=None, exclude_if=lambda bits: bits is None)
    has_16_bits: bool = Field(default=False, exclude_if=lambda has: not has)  # In any example.
    rendering: Rendering = Field(default=Rendering(), exclude_if=lambda own: own == Rendering())
    voc_origin: int = Field(default=0, exclude_if=lambda origin: origin == 0)
    box_reading: BoxReading = Field(
        default=BoxReading(), exclude_if=lambda own: own == BoxReading()
    )
    # The recipe's `data.rename`, by which `evaluate` reads other data too.
    rename: dict[str, str | None] = Field(default={}, exclude_if=lambda names: not names)

    # For feature records.
    inputs: dict[str, Feature] = {}
    categories: dict[str, list[str]] = {}  # Of the default model's text inputs.
    reading: Reading = Reading()

    @property
    def unit(self) -> str:
        return "records" if self.kind == "records" else "crops" if self.cuts_boxes else "images"

    @property
    def has_outputs(self) -> bool:
        """Whether it learnt from a table's columns, and not from a plain label."""
        return [(head.label, head.task) for head in self.heads] != [(PLAIN, "classification")]

    @property
    def knows_unknown(self) -> bool:
        return bool(self.decisions and self.decisions.knows_unknown)

    @property
    def passing(self) -> Passing | None:
        """How it decides between pass and fail, if it does."""
        return self.decisions.passing if self.decisions else None

    @property
    def patch_score(self) -> PatchScore | None:
        """How it scores an image's distance from good patches, if it remembers any."""
        return self.passing.patches if self.passing else None

    def passing_of(self, head: Head) -> Passing | None:
        """The same, if it is this output that decides."""
        return self.passing if self.passing and self.passing.output == head.name else None

    @property
    def value_range(self) -> Range:
        """The values that are black and white in an image of one deep band."""
        usual = 0, (1 << (self.bit_depth or 16)) - 1
        return self.rendering.float_range or self.rendering.deep_range or usual

    @property
    def is_of_deep_images(self) -> bool:
        """Whether it learnt from 16 bits or floats, where values under 256 may be of those too."""
        ranges = self.rendering.float_range, self.rendering.deep_range
        return bool(self.has_16_bits or self.bit_depth or any(ranges))

    def features_as_read(self, given: dict[str, FeatureSpec]) -> dict[str, FeatureSpec]:
        """Returns how it reads each feature, with the keys that a recipe has `given` on top."""
        inputs = {} if self.reading.map else self.inputs
        # An earlier release's card says only here that a column of dates or prices is text.
        texts = {n: FeatureSpec(dtype="string") for n, f in inputs.items() if f.dtype == "string"}
        own = texts | self.reading.features
        return own | {
            name: own.get(name, spec).model_copy(update=spec.model_dump(exclude_none=True))
            for name, spec in given.items()
        }

    def picture(self, data: bytes, max_pixels: int | None = MAX_PIXELS) -> Picture:
        """Opens an image file, to be decoded as those that the model was trained on."""
        picture = Picture(data, max_pixels, self.bit_depth, self.rendering)
        if picture.is_stack and not self.rendering.bands:
            raise UnusableFileError(
                f"has {picture.bands} bands or frames, and the model was trained without "
                "data.bands to choose among them"
            )
        return picture

    def save(self, model: str) -> None:
        files.write(files.join(model, FILE), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, model: str) -> "ModelCard":
        if is_onnx(model):
            return cls.model_validate_json(_card_in_onnx(model, files.info(model)))
        if not files.info(files.join(model, FILE)):
            raise InputError(f"{model} is not a model that cropline exported: it has no {FILE}.")
        try:
            return cls.model_validate_json(files.read(files.join(model, FILE)))
        except ValidationError as error:
            raise InputError(f"{model} is damaged: its {FILE} can't be read.") from error


def is_onnx(model: str) -> bool:
    # The first release wrote a SavedModel's folder under any name, such as model.onnx.
    return model.lower().endswith(".onnx") and files.info(model) is not None


@functools.lru_cache(maxsize=2)
def _card_in_onnx(path: str, _version: files.FileInfo | None) -> str:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        entries = onnx.load_from_string(files.read(path)).metadata_props
        return str({entry.key: entry.value for entry in entries}[ONNX_KEY])
    except (DecodeError, KeyError):
        raise InputError(f"{path} is damaged, or is not a model that cropline exported.") from None


def extra(model: str) -> str:
    return files.join(model, EXTRA)
