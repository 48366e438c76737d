"""The Open Inference Protocol of KServe and Triton, with its extension for binary tensors."""

import io
import struct
from importlib import metadata
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt, ValidationError

from components.core.errors import InputError, nearest
from components.core.inference.served import DEFAULT, IMAGES, Tensors, TensorSpec
from cropline.serving import bodies
from cropline.serving.following import Loaded
from cropline.serving.service import NAME, Service

_JSON_LENGTH = "Inference-Header-Content-Length"
_LENGTH = struct.Struct("<I")  # Before each element of a binary BYTES tensor.
_NUMPY = {"BOOL": "bool", "BYTES": "object"} | {
    f"{word}{bits}": f"{kind}{bits}"
    for word, kind in (("INT", "int"), ("UINT", "uint"), ("FP", "float"))
    for bits in (8, 16, 32, 64)
    if (word, bits) != ("FP", 8)
}
_DATATYPES = {dtype: word for word, dtype in _NUMPY.items()} | {"string": "BYTES"}


class _Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    signature_name: str | None = None


class _Named(BaseModel):
    name: str
    parameters: _Parameters | None = None


class _Input(_Named):
    shape: list[NonNegativeInt]
    datatype: str
    data: Any = None


class _InferRequest(BaseModel):
    id: str | None = None
    inputs: list[_Input]
    outputs: list[_Named] | None = None
    parameters: _Parameters | None = None


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2")

    @router.get("")
    async def server() -> Response:
        """Describes the server, in the Open Inference Protocol of KServe and Triton."""
        version = metadata.version("cropline")
        return bodies.reply(
            {"name": NAME, "version": version, "extensions": ["binary_tensor_data"]}
        )

    @router.get("/models/{name}/ready")
    @router.get("/models/{name}/versions/{version}/ready")
    async def ready(request: Request) -> Response:
        """Says that the model is ready."""
        service.loaded(**request.path_params)
        return bodies.reply({"name": NAME, "ready": True})

    @router.get("/models/{name}")
    @router.get("/models/{name}/versions/{version}")
    async def model(request: Request) -> Response:
        """Describes the model's inputs and outputs."""
        loaded = service.loaded(**request.path_params)
        inputs, outputs = map(_described, loaded.model.signatures[DEFAULT])
        about = {"name": NAME, "versions": [str(loaded.version.number)]}
        described = {"platform": loaded.model.platform, "inputs": inputs, "outputs": outputs}
        return bodies.reply(about | described)

    @router.post("/models/{name}/infer")
    @router.post("/models/{name}/versions/{version}/infer")
    async def infer(request: Request) -> Response:
        """Predicts, from binary tensors or JSON, where an image is in base64.

        The inputs' names choose the signature, or the parameter `signature_name` does.
        """
        loaded, body = service.loaded(**request.path_params), await request.body()
        length = request.headers.get(_JSON_LENGTH, "")
        end = int(length) if length.isdecimal() and len(length) < 20 else len(body)
        return await service.in_a_thread(_infer, service, loaded, body[:end], body[end:])

    return router


def _described(specs: dict[str, TensorSpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": _DATATYPES[dtype], "shape": [size or -1 for size in shape]}
        for name, (dtype, shape) in specs.items()
    ]


def _infer(service: Service, loaded: Loaded, head: bytes, binary: bytes) -> Response:
    try:
        request = _InferRequest.model_validate(bodies.parsed(head))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "The request"
        raise InputError(f"{place}: {first['msg']}.") from None
    rest = io.BytesIO(binary)
    columns = {given.name: _values(given, rest, loaded) for given in request.inputs}
    outputs = service.on_tensors(loaded, _signature(loaded, request, set(columns)), columns)
    return _reply(loaded, request, outputs)


def _signature(loaded: Loaded, request: _InferRequest, names: set[str]) -> str:
    """The protocol has no signatures, so the inputs' names choose one, or a parameter does."""
    signatures = loaded.model.signatures
    if asked := request.parameters and request.parameters.signature_name:
        if asked not in signatures:
            raise InputError(f"There is no such signature_name. {nearest(asked[:100], signatures)}")
        return asked
    usual = (name for name in sorted(signatures) if name != "explain")
    return next((name for name in usual if signatures[name].inputs.keys() == names), DEFAULT)


def _values(given: _Input, binary: io.BytesIO, loaded: Loaded) -> NDArray[Any]:
    if given.datatype not in _NUMPY:
        raise InputError(f"{given.name[:100]} has an unknown datatype. {nearest('', _NUMPY)}")
    dtype = _NUMPY[given.datatype]
    size = given.parameters.binary_data_size if given.parameters else None
    try:
        if size is not None:
            values = _from_binary(binary.read(size), dtype)
        elif dtype != "object":
            values = bodies.tensor(given.name, given.data, dtype)
        else:
            values = bodies.tensor(given.name, given.data, "string")
            # JSON can't hold an image's or a record's bytes, so they come in base64.
            if given.name in (IMAGES, "examples") and given.name not in loaded.model.card.inputs:
                values = np.array([bodies.from_base64(text) for text in values.flat], object)
        return values.reshape(given.shape)
    except (ValueError, OverflowError, struct.error):
        raise InputError(f"The data of {given.name[:100]} doesn't fit its shape.") from None


def _from_binary(data: bytes, dtype: str) -> NDArray[Any]:
    if dtype != "object":
        return np.frombuffer(data, dtype)
    stream, elements = io.BytesIO(data), []
    while header := stream.read(_LENGTH.size):
        elements.append(stream.read(*_LENGTH.unpack(header)))
    return np.array(elements, object)


def _as_binary(values: NDArray[Any]) -> bytes:
    if values.dtype != object:
        return values.tobytes()
    return b"".join(_LENGTH.pack(len(text)) + text for text in values.flat)


def _reply(loaded: Loaded, request: _InferRequest, outputs: Tensors) -> Response:
    listed, binary = [], []
    by_default = bool(request.parameters and request.parameters.binary_data_output)
    for asked in request.outputs or [_Named(name=name) for name in sorted(outputs)]:
        if (values := outputs.get(asked.name)) is None:
            raise InputError(f"There is no such output. {nearest(asked.name[:100], outputs)}")
        entry: dict[str, Any] = {
            "name": asked.name,
            "datatype": _DATATYPES[values.dtype.name],
            "shape": values.shape,
        }
        chosen = asked.parameters and asked.parameters.binary_data
        if by_default if chosen is None else chosen:
            binary.append(_as_binary(values))
            listed.append(entry | {"parameters": {"binary_data_size": len(binary[-1])}})
        else:
            listed.append(entry | {"data": values.ravel()})
    about = {
        "model_name": NAME,
        "model_version": str(loaded.version.number),
        "id": request.id or "",
    }
    if not binary:
        return bodies.reply(about | {"outputs": listed})
    head = bodies.as_json(about | {"outputs": listed})
    length = {_JSON_LENGTH: str(len(head))}
    return Response(head + b"".join(binary), 200, length, "application/octet-stream")
