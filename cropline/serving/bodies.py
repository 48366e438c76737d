"""Reads JSON and tensors from a request, and writes JSON replies."""

import base64
import json
from typing import Any

import numpy as np
from fastapi import Response
from numpy.typing import NDArray

from components.core.errors import InputError, some
from components.core.storage import documents


def parsed(body: bytes) -> Any:
    """An object with the one key `b64` becomes bytes, as in TensorFlow Serving."""
    try:
        return documents.parse_json(
            body, object_hook=lambda o: from_base64(o["b64"]) if o.keys() == {"b64"} else o
        )
    except ValueError as error:
        raise InputError(f"The request is not JSON: {str(error)[:100]}.") from None


def from_base64(text: Any) -> bytes:
    try:
        return base64.urlsafe_b64decode(text)  # It takes the standard alphabet too.
    except (ValueError, TypeError):
        raise InputError("The request has bytes that are not in base64.") from None


def tensor(name: str, values: Any, dtype: str) -> NDArray[Any]:
    """Returns nested lists as an array of a signature's type, and refuses what doesn't fit it."""
    try:
        if dtype == "string":
            array = np.array(values, object)
            texts = [text.encode() if isinstance(text, str) else text for text in array.flat]
            if all(isinstance(text, bytes) for text in texts):
                return np.array(texts, object).reshape(array.shape)
        elif (array := np.array(values)).dtype.kind in "biuf":
            typed = array.astype(dtype)
            if typed.dtype.kind == "f" or (typed == array).all():
                return typed
    except (ValueError, RuntimeError):
        pass
    raise InputError(f"{name} must be an even array of {dtype}.")


def rows_of(columns: dict[str, Any]) -> list[dict[str, Any]]:
    sizes = {
        len(values) if isinstance(values, list | np.ndarray) else -1 for values in columns.values()
    }
    if len(sizes) != 1 or -1 in sizes:
        raise InputError(f"Each of the inputs {some(columns, 20)} must be a list of one length.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()


def as_json(value: Any) -> bytes:
    """Writes arrays as lists, and bytes as text."""
    return json.dumps(value, default=_plain).encode()


def reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(as_json(value) + b"\n", status, headers, "application/json")
