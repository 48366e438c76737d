"""Runs an exported ONNX file behind the same signatures as the SavedModel that it came from."""

import numpy as np
import onnxruntime
from joblib import cpu_count

from components.core.artifacts.card import ONNX_KEY, ModelCard
from components.core.features.profiles import name_of
from components.core.inference.served import (
    DEFAULT,
    EXAMPLES,
    IMAGE_INPUTS,
    PIXELS,
    STRINGS,
    ServedModel,
    Signature,
    Tensors,
    TensorSpec,
    crops_of,
    features_of,
    joined,
)

_encode = np.vectorize(str.encode, [object])
_decode = np.vectorize(name_of, [object])


def _specs(arguments: list[onnxruntime.NodeArg]) -> dict[str, TensorSpec]:
    return {
        argument.name: TensorSpec(
            argument.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32"),
            tuple(size if isinstance(size, int) else None for size in argument.shape),
        )
        for argument in arguments
    }


def session_of(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu_count()  # Its own default ignores a container's limit.
    options.log_severity_level = 3
    # An arena would keep the largest photo's memory, and idle threads would hold the cores.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxModel(ServedModel):
    platform, engine = "onnx_onnxv1", "onnx"

    def __init__(self, content: bytes) -> None:
        self._session = session_of(content)
        self.card = ModelCard.model_validate_json(
            self._session.get_modelmeta().custom_metadata_map[ONNX_KEY]
        )
        own, outputs = _specs(self._session.get_inputs()), _specs(self._session.get_outputs())
        of_records = {DEFAULT: own, EXAMPLES: {EXAMPLES: STRINGS}}
        inputs = of_records if self.card.kind == "records" else IMAGE_INPUTS | {PIXELS: own}
        self.signatures = {name: Signature(given, outputs) for name, given in inputs.items()}

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        if self.card.kind == "records":
            parsed = features_of(inputs[EXAMPLES], self.card) if signature == EXAMPLES else inputs
            count = len(next(iter(parsed.values())))
            each = ({name: v[n : n + 1] for name, v in parsed.items()} for n in range(count))
        else:
            pictures = inputs[PIXELS] if signature == PIXELS else crops_of(inputs, self.card)
            each = ({PIXELS: np.asarray(one, np.float32)[np.newaxis]} for one in pictures)
        # One at a time: images differ in size, and an int8 file that an earlier release wrote
        # takes its scales from the whole batch.
        return joined([self._run(one) for one in each])

    def _run(self, inputs: Tensors) -> Tensors:
        given = {name: _decode(v) if v.dtype == object else v for name, v in inputs.items()}
        names = [output.name for output in self._session.get_outputs()]
        outputs = zip(names, self._session.run(names, given), strict=True)
        return {name: _encode(v) if v.dtype == object else v for name, v in outputs}
