"""TensorFlow Serving's REST interface: predict, status and metadata."""

from typing import Any

from fastapi import APIRouter, Request, Response

from components.core.errors import InputError, nearest
from components.core.inference.served import DEFAULT, Tensors, TensorSpec
from cropline.serving import bodies
from cropline.serving.following import Loaded
from cropline.serving.service import NAME, Service

_TYPES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE"}  # The others are their name in capitals.


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/models")

    @router.post("/{name}:predict")
    @router.post("/{name}/versions/{version}:predict")
    async def predict(request: Request) -> Response:
        """TensorFlow Serving's predict, with rows, columns and `b64`, for any signature."""
        loaded = service.loaded(**request.path_params)
        return await service.in_a_thread(_predict, service, loaded, await request.body())

    @router.get("/{name}/metadata")
    @router.get("/{name}/versions/{version}/metadata")
    async def metadata(request: Request) -> Response:
        """Describes the signatures, as TensorFlow Serving does."""
        return bodies.reply(_metadata(service.loaded(**request.path_params)))

    @router.get("/{name}")
    @router.get("/{name}/versions/{version}")
    async def status(request: Request) -> Response:
        """Gives the version's state, as TensorFlow Serving does."""
        states = [_state(service.loaded(**request.path_params).version.number)]
        if (failure := service.follower.failure) and "version" not in request.path_params:
            states.append(_state(failure.version.number, failure.reason))
        # KServe's clients read `name` and `ready` at this address.
        return bodies.reply({"model_version_status": states, "name": NAME, "ready": True})

    return router


def _state(version: int, error: str = "") -> dict[str, Any]:
    return {
        "version": str(version),
        "state": "END" if error else "AVAILABLE",
        "status": {"error_code": "UNKNOWN" if error else "OK", "error_message": error},
    }


def _metadata(loaded: Loaded) -> dict[str, Any]:
    def described(specs: dict[str, TensorSpec]) -> dict[str, Any]:
        return {
            name: {
                "name": name,
                "dtype": _TYPES.get(spec.dtype, f"DT_{spec.dtype.upper()}"),
                "tensor_shape": {
                    "dim": [{"size": str(size or -1), "name": ""} for size in spec.shape],
                    "unknown_rank": False,
                },
            }
            for name, spec in specs.items()
        }

    signatures = {
        name: {
            "inputs": described(own.inputs),
            "outputs": described(own.outputs),
            "method_name": "tensorflow/serving/predict",
        }
        for name, own in loaded.model.signatures.items()
    }
    return {
        "model_spec": {"name": NAME, "signature_name": "", "version": str(loaded.version.number)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def _predict(service: Service, loaded: Loaded, body: bytes) -> Response:
    request = bodies.parsed(body)
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise InputError('The request is an object with either "instances" or "inputs".')
    signature = str(request.get("signature_name") or DEFAULT)
    if signature not in loaded.model.signatures:
        raise InputError(
            f"The model has no signature {signature[:100]}. "
            + nearest(signature[:100], loaded.model.signatures)
        )
    if "inputs" in request:
        outputs = service.on_tensors(
            loaded, signature, _named(loaded, signature, request["inputs"])
        )
        return bodies.reply({"outputs": _bare(outputs)})
    outputs = _on_rows(service, loaded, signature, request["instances"])
    if len({len(values) for values in outputs.values()}) > 1:
        raise InputError('The outputs have unequal numbers of rows, so ask with "inputs".')
    rows = bodies.rows_of({name: values.tolist() for name, values in outputs.items()})
    return bodies.reply({"predictions": [_bare(row) for row in rows]})


def _bare(outputs: dict[str, Any]) -> Any:
    """A single output goes without its name."""
    return outputs if len(outputs) > 1 else next(iter(outputs.values()))


def _named(loaded: Loaded, signature: str, given: Any) -> dict[str, Any]:
    """A single input may come without its name."""
    wanted = list(loaded.model.signatures[signature].inputs)
    if not isinstance(given, dict) and len(wanted) != 1:
        raise InputError(f"The signature {signature} has {len(wanted)} inputs, so name each.")
    return given if isinstance(given, dict) else {wanted[0]: given}


def _on_rows(service: Service, loaded: Loaded, signature: str, given: Any) -> Tensors:
    if not isinstance(given, list) or not given:
        raise InputError('"instances" is a list, with an entry for each image or record.')
    rows = [_named(loaded, signature, row) for row in given]
    if service.takes_records(loaded, signature, list(rows[0])):
        return service.on_records(loaded, rows)
    columns = {name: [row.get(name) for row in rows] for name in rows[0]}
    return service.on_tensors(loaded, signature, columns)
