"""Feature records: as the source has them, or as JSON objects of what the model takes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError, UnusableFileError
from components.core.features import values
from components.core.features.profiles import name_of
from components.core.features.values import Feature, Value, shown
from components.core.inference.held_out import Example
from components.core.progress import log
from components.core.recipe.data import Data, FeatureSpec, Limits
from components.core.storage import documents, files, records, text
from components.core.storage.store import MISSING
from components.example_gen.feature_records import columns, listing, table
from components.example_gen.feature_records.part import Columns, Part, RawRecord
from components.example_gen.feature_records.preprocessing import Preprocessor
from components.example_gen.folder.tree import Tree, read_file
from components.example_gen.tables.table_files import cell_of
from cropline.prediction import Input, Request, mapping

_JSON = "json"


class RecordReader:
    def __init__(self, card: ModelCard, request: Request) -> None:
        self._card = card
        self._files = [pair for path in request.paths for pair in _files(path)]
        self.size = len(self._files)
        self._request = request
        if any(kind != _JSON for _, kind in self._files) or request.maps_json:
            _ = self._preprocessor  # So that a missing recipe is told before anything is loaded.
        elif card.reading.map:
            log.warning(
                "JSON records that have all the model's inputs are taken as mapped already. To "
                f"pass them through data.map ({card.reading.map}), give --map."
            )
        given = request.recipe.data if request.recipe else Data(path=".")
        reading = card.reading
        data = Data(path=".", limits=given.limits, features=reading.features, map=reading.map)
        self._columns = Columns({name: own.dtype for name, own in card.inputs.items()}, data)
        self._is_mapped = bool(card.reading.map)

    @cached_property
    def _preprocessor(self) -> Preprocessor:
        return mapping.preprocessor_for(self._card, self._request.model, self._request.recipe)

    def inputs(self) -> Iterator[Input]:
        for done, (path, kind) in enumerate(self._files):
            about: dict[str, Any] = {"path": text.storable(path), "record": None}
            try:
                for number, record in enumerate(self._records(path, kind), 1):
                    yield self._input(about | {"record": number}, record, done)
            except InputError as error:
                yield Input(about, None, f"can't be read: {error}", done)

    def _records(self, path: str, kind: str) -> Iterator[Any]:
        if kind == _JSON:
            return json_records(path, self._columns.data.limits)
        known = self._columns
        if kind == "table" and self._is_mapped:
            # The hook may need columns that the model doesn't take.
            kinds = table.survey("", [Part(path, {})], known.data).kinds
            known = known._replace(kinds=kinds)
        return listing.FORMATS[kind].read(path, known)

    def _input(self, about: dict[str, Any], record: Any, done: int) -> Input:
        place = f"record {about['record']}"
        try:
            if isinstance(record, RawRecord) and record.fault:
                raise InputError(f"can't be read: {record.fault}")
            if isinstance(record, RawRecord):
                shaped = self._preprocessor.apply(record, place)
                record = shaped.features if shaped else {}
            elif not self._is_mapped:
                record = _as_cells(record, self._card)
            elif self._request.maps_json or self._lacks_inputs(record):
                record = _as_cells(record, self._card)
                record = mapping.mapped(record, self._preprocessor, self._card, place)
            return Input(about, example_of(record, self._card), "", done)
        except InputError as error:
            return Input(about, None, str(error), done)

    def _lacks_inputs(self, record: Any) -> bool:
        specs = self._card.reading.features
        optional = {name for name, spec in specs.items() if spec.default is not None}
        needed = {name for name, feature in self._card.inputs.items() if not feature.varying}
        return isinstance(record, Mapping) and not needed - optional <= record.keys()


def inputs_of(rows: Iterable[Any], preprocessor: Preprocessor, card: ModelCard) -> Iterator[Input]:
    """Yields an input for each dict of features, which are as the source has them."""
    for number, record in enumerate(rows, 1):
        about = {"path": None, "record": number}
        try:
            record = _as_cells(record, card)
            if card.reading.map:
                record = mapping.mapped(record, preprocessor, card, f"record {number}")
            yield Input(about, example_of(record, card))
        except InputError as error:
            yield Input(about, None, str(error))


def _as_cells(record: Any, card: ModelCard) -> Any:
    """Reads the values of a dict as the cells of the table that the model was trained on."""
    if not isinstance(record, Mapping):
        return record
    cells = dict(record)
    for name, spec in card.reading.features.items():
        is_wanted = name in cells and (name in card.inputs or card.reading.map)
        if is_wanted and not spec.shape and pd.api.types.is_scalar(given := cells[name]):
            try:
                cells[name] = _as_cell(given, spec, card.categories.get(name, []))
            except ValueError as error:
                raise UnusableFileError(f"has {str(given)[:40]!r} under {name}, {error}") from None
    return cells


def _as_cell(given: Any, spec: FeatureSpec, categories: list[str]) -> Any:
    if (
        isinstance(given, bytes)
        or spec.raw
        or not (spec.decimal or spec.date or spec.dtype == "string")
    ):
        return given
    cell = "" if pd.isna(given) else cell_of(given)
    if spec.dtype == "string":
        if isinstance(given, Real) and cell not in categories:  # pandas reads 01067 as 1067.
            cell = next((name for name in categories if cell and name.lstrip("0") == cell), cell)
        return cell or (None if spec.default is not None else "")
    if cell.lower() in columns.MISSING:
        return spec.empty if spec.dtype == "int64" or spec.default is not None else math.nan
    value: Any = given if isinstance(given, Real) else columns.value_of(cell, spec)
    return int(value) if spec.dtype == "int64" and columns.is_whole(float(value)) else value


def example_of(record: Any, card: ModelCard) -> Example:
    if not isinstance(record, Mapping):
        raise UnusableFileError("is not an object of features")
    features = {
        name: _fitted(name, record.get(name), feature, card)
        for name, feature in card.inputs.items()
    }
    return Example(records.serialize(values.flattened(features)), None, {}, {})


def _fitted(name: str, given: Any, feature: Feature, card: ModelCard) -> Value:
    spec = card.reading.features.get(name)
    if given is None and spec and spec.default is not None:
        given = np.full(feature.item_shape, spec.default, object).tolist()
    if given is None and not feature.varying:
        raise UnusableFileError(f"lacks the feature {name}")
    try:
        ragged = max(feature.varying - 1, 0)
        value = (
            given if isinstance(given, Value) else Value.of([] if given is None else given, ragged)
        )
        flat = value.flat.reshape([-1] * bool(feature.varying) + list(feature.item_shape))
        is_text = value.dtype == "string", feature.dtype == "string"
        typed = flat if all(is_text) else flat.astype(object if is_text[1] else feature.dtype)
        if flat.size and (
            is_text[0] != is_text[1] or (feature.dtype == "int64" and (typed != flat).any())
        ):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        wanted = f"{feature.dtype} of the shape {shown(feature.shape)}"
        raise UnusableFileError(f"has a feature {name} that isn't {wanted}") from None
    if name in card.categories:
        typed = _as_known(typed, card.categories[name])
    return value._replace(flat=typed)


def _as_known(texts: NDArray[Any], categories: list[str]) -> NDArray[Any]:
    """A category with its accents composed in another way is the same category."""
    spelt = {text.name(name): name for name in categories} | {name: name for name in categories}
    names = [name_of(given) for given in texts.flat]
    known = [spelt.get(name) or spelt.get(text.name(name), name) for name in names]
    return Value.of(known).flat.reshape(texts.shape) if known != names else texts


def _files(path: str) -> list[tuple[str, str]]:
    """Each file or saved dataset, and its format."""
    if files.info(path):
        is_json = path.lower().endswith((".json", ".jsonl", ".ndjson"))
        return [(path, _JSON if is_json else "table" if table.is_named_so(path) else "tfrecord")]
    for kind, reader in listing.FORMATS.items():
        if parts := reader.parts(Tree(path), False):
            return [(files.join(path, part.path).rstrip("/"), kind) for part in parts]
    what = (
        "has no tables, TFRecords or saved datasets" if files.is_folder(path) else "doesn't exist"
    )
    raise InputError(f"{path} {what}.")


def json_records(path: str, limits: Limits) -> Iterator[Any]:
    """One object, a list of them, or one on each line."""
    source = text.decode(read_file(path, (files.info(path) or MISSING).size, limits, "json_bytes"))
    try:
        whole = documents.parse_json(source)
    except ValueError as fault:
        if not source.lstrip().partition("\n")[0].rstrip().endswith("}"):
            raise InputError(f"it is not JSON ({fault})") from None
        for number, line in enumerate(source.split("\n"), 1):
            try:
                yield from [documents.parse_json(line)] if line.strip() else []
            except ValueError as error:
                raise InputError(f"line {number} is not JSON ({error})") from None
    else:
        yield from whole if isinstance(whole, list) else [whole]
