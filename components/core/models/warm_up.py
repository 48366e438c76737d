"""A made-up request, with which a server warms a model before its first real one."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from components.core.artifacts.card import EXTRA, ModelCard
from components.core.features import values
from components.core.storage import files, records

FILE = f"{EXTRA}/tf_serving_warmup_requests"


def request_for(card: ModelCard) -> tuple[str, str, bytes]:
    """Returns a signature, its input's name, and a grey photo or a record of zeros."""
    if card.kind == "images":
        Image.new("RGB", (640, 480), "grey").save(photo := io.BytesIO(), "JPEG")
        return "serving_default", "image_bytes", photo.getvalue()
    features = {}
    for name, feature in card.inputs.items():
        is_text, shape = feature.dtype == "string", [1] * bool(feature.varying)
        shape += feature.item_shape
        flat = np.full(shape, b"", object) if is_text else np.zeros(shape, feature.dtype)
        features[name] = values.Value(flat, (np.ones(1, np.int64),) * (feature.varying - 1))
    return "examples", "examples", records.serialize(values.flattened(features))


def save(card: ModelCard, signatures: Mapping[str, Any], folder: str) -> None:
    """Writes the file that TensorFlow Serving replays when it loads the model."""
    import tensorflow as tf
    from tensorflow_serving.apis import prediction_log_pb2

    signature, name, content = request_for(card)
    try:
        if card.kind == "records":
            signatures[signature](tf.constant([content]))
    except tf.errors.OpError:
        # The user's own network may refuse zeros, and the server would then refuse the model.
        return
    entry = prediction_log_pb2.PredictionLog()
    request = entry.predict_log.request
    request.model_spec.signature_name = signature
    request.inputs[name].CopyFrom(tf.make_tensor_proto([content]))
    records.write(files.join(folder, FILE), [entry.SerializeToString()])
