"""Brings a record into the form that the recipe describes, and passes it through the hooks."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from components.core import user_code
from components.core.errors import InputError
from components.core.features.values import Value, shown
from components.core.recipe.data import FeatureSpec, Reading
from components.example_gen.feature_records.part import RawRecord


class Preprocessor:
    def __init__(self, reading: Reading, code_folder: str) -> None:
        self._reading, self._code_folder = reading, code_folder
        helpers = (name for s in reading.features.values() for name in (s.indices, s.row_lengths))
        self._dropped = {*reading.exclude, *helpers}

    @cached_property
    def _hooks(self) -> dict[str, Any]:
        return {name: user_code.load(name, self._code_folder) for name in self._reading.hooks}

    def apply(self, record: RawRecord, place: str) -> RawRecord | None:
        """Returns the record as it is stored, or None if the filter leaves it out."""
        if record.fault:
            raise InputError(record.fault)
        reading, features, varies = self._reading, dict(record.features), dict(record.varies)
        for name, spec in reading.features.items():
            try:
                if (value := _declared(name, spec, record.features)) is not None:
                    features[name] = value
            except (ValueError, IndexError, TypeError) as error:
                raise InputError(
                    f"The feature {name} in {place} doesn't fit data.features.{name}: {error}."
                ) from None
            if spec.shape is not None:
                varies[name] = None in spec.shape
        if reading.hooks:
            given = {name: value.as_python() for name, value in features.items()}
            with user_code.as_input_error(f"On {place}, data.filter {reading.filter}"):
                if reading.filter and not self._hooks[reading.filter](given):
                    return None
            if reading.map:
                with user_code.as_input_error(f"On {place}, data.map {reading.map}"):
                    features = _mapped(self._hooks[reading.map](given), features)
        return RawRecord({n: v for n, v in features.items() if n not in self._dropped}, varies)


def _mapped(result: Any, before: dict[str, Value]) -> dict[str, Value]:
    if not isinstance(result, Mapping):
        raise TypeError(f"it must return a dict of features, not {type(result).__name__}")
    features = {}
    for name, value in result.items():
        was = len(before[name].row_lengths) if name in before else 0
        is_rows = isinstance(value, list) and bool(value) and isinstance(value[0], np.ndarray)
        features[str(name)] = Value.of(value, (was or is_rows) if isinstance(value, list) else 0)
    return features


def _declared(name: str, spec: FeatureSpec, features: Mapping[str, Value]) -> Value | None:
    value, shape = features.get(name), spec.shape
    if spec.indices and shape:
        dense = np.full(np.prod(spec.fixed), spec.default or 0, spec.dtype or "float32")
        places = features[spec.indices].flat.ravel() if spec.indices in features else np.arange(0)
        values = value.flat.ravel() if value else dense[:0]
        if len(places) != len(values) or (places < 0).any():
            raise ValueError(f"it has {len(values)} values for the indices {places.tolist()[:8]}")
        dense[places] = values
        return Value.of(dense.reshape(spec.fixed))
    if value is None and spec.row_lengths in features:  # All of its rows are empty.
        value = Value.of(np.empty(0, object if spec.dtype == "string" else spec.dtype))
    elif value is None:
        if spec.default is None:
            return None
        value = Value.of(np.full(spec.fixed, spec.default, object).tolist())
    elif spec.raw:
        data = b"".join(value.flat.flat)
        value = Value.of(np.frombuffer(data, np.dtype(spec.raw).newbyteorder("<")))
    flat = value.flat
    if spec.dtype and value.dtype != spec.dtype:
        if spec.dtype != "float32" or value.dtype != "int64":
            raise ValueError(f"it is {value.dtype}")
        flat = flat.astype(np.float32)
    if shape is None or value.row_lengths:
        return value._replace(flat=flat)
    size = int(np.prod(spec.fixed))
    if spec.default is not None and None not in shape and flat.size < size:
        filling = Value.of([spec.default] * (size - flat.size)).flat.astype(flat.dtype)
        flat = np.concatenate([flat.ravel(), filling])
    if flat.size % size or (None not in shape and flat.size != size):
        raise ValueError(f"it has {flat.size:,} values, and the shape is {shown(shape)}")
    flat = flat.reshape([-1] * (None in shape) + list(spec.fixed))
    if not spec.row_lengths:
        return Value(flat)
    lengths = features[spec.row_lengths].flat if spec.row_lengths in features else np.arange(0)
    if lengths.sum() != len(flat) or (lengths < 0).any():
        raise ValueError(f"it has {len(flat):,} items, and its rows have {lengths.sum():,}")
    return Value(flat, (lengths.astype(np.int64),))
