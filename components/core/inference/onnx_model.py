"""Runs an exported ONNX file behind the same signatures as the SavedModel that it came from."""

import functools
from collections.abc import Iterator

import numpy as np
import onnxruntime
import tensorflow as tf
from joblib import cpu_count

from components.core.artifacts.card import ONNX_KEY, ModelCard
from components.core.features import tensors
from components.core.features.values import safe_names
from components.core.images.geometry import Box, whole
from components.core.images.picture import Picture
from components.core.inference.served import (
    BOXES,
    DEFAULT,
    EXAMPLES,
    IMAGES,
    InvalidInputError,
    ServedModel,
    Signature,
    Tensors,
    TensorSpec,
)
from components.core.storage import files

_STRINGS = TensorSpec("string", (None,))
_encode = np.vectorize(str.encode, [object])
_decode = np.vectorize(lambda text: text.decode(errors="replace"), [object])


def _specs(arguments: list[onnxruntime.NodeArg]) -> dict[str, TensorSpec]:
    return {
        argument.name: TensorSpec(
            argument.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32"),
            tuple(size if isinstance(size, int) else None for size in argument.shape),
        )
        for argument in arguments
    }


def features_of(serialized: np.ndarray, card: ModelCard) -> Tensors:
    """Parses records into the inputs of `serving_default`. No feature may vary in size."""
    try:
        parsed = tensors.parse(tf.constant(serialized), card.inputs)
    except tf.errors.InvalidArgumentError as error:
        raise InvalidInputError.of(error) from error
    return {safe: parsed[name].numpy() for name, safe in safe_names(card.inputs).items()}


class OnnxModel(ServedModel):
    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cpu_count()  # Its own default ignores a container's limit.
        options.log_severity_level = 3
        # An arena would keep the largest photo's memory, and idle threads would hold the cores.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.card = ModelCard.model_validate_json(
            self._session.get_modelmeta().custom_metadata_map[ONNX_KEY]
        )

    @classmethod
    def read(cls, path: str) -> "OnnxModel":
        return cls(files.read(path))

    @functools.cached_property
    def signatures(self) -> dict[str, Signature]:
        own, outputs = _specs(self._session.get_inputs()), _specs(self._session.get_outputs())
        if self.card.kind == "records":
            inputs = {DEFAULT: own, EXAMPLES: {EXAMPLES: _STRINGS}}
        else:
            boxes = {IMAGES: _STRINGS, BOXES: TensorSpec("float32", (None, 4))}
            inputs = {DEFAULT: {IMAGES: _STRINGS}, BOXES: boxes, "pixels": own}
        return {name: Signature(given, outputs) for name, given in inputs.items()}

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        if self.card.kind == "records":
            is_parsed = signature != EXAMPLES
            return self._run(inputs if is_parsed else features_of(inputs[EXAMPLES], self.card))
        # One at a time, since int8 takes its scales from the whole batch.
        pictures = inputs["pixels"] if signature == "pixels" else self._crops(inputs)
        rows = [self._run({"pixels": np.asarray(one, np.float32)[np.newaxis]}) for one in pictures]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def _crops(self, inputs: Tensors) -> Iterator[np.ndarray]:
        decode = functools.lru_cache(maxsize=1)(
            lambda data: Picture(data, None, self.card.bit_depth).decode()[0]
        )
        for number, data in enumerate(inputs[IMAGES]):
            box = Box("", *inputs[BOXES][number].tolist()) if BOXES in inputs else whole("")
            picture = decode(data)
            yield np.asarray(picture.crop(box.pixels(*picture.size)))

    def _run(self, inputs: Tensors) -> Tensors:
        given = {name: _decode(v) if v.dtype == object else v for name, v in inputs.items()}
        names = [output.name for output in self._session.get_outputs()]
        outputs = zip(names, self._session.run(names, given), strict=True)
        return {name: _encode(v) if v.dtype == object else v for name, v in outputs}
