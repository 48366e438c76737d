"""Sets a model's fast engine beside its SavedModel."""

import numpy as np
import tensorflow as tf

from components.core.artifacts.source_record import SourceRecord
from components.core.images.geometry import Box
from components.core.inference import loading
from components.core.inference.served import as_strings, corners_of
from components.core.inference.tensorflow_model import TensorFlowModel
from components.core.models import image_signatures


def preprocessing_in_graph(card):
    """Returns the SavedModel's own decoding and resizing, which is called as `Preprocessing` is."""
    specs = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 4])
    views = tf.function(lambda *given: image_signatures.views(*given, card), input_signature=specs)
    return lambda images, boxes: np.asarray(views(images, corners_of(boxes)), np.float32)


def assert_engines_agree(model, images, tolerance=1e-3):
    """Each signature must have the same inputs and outputs in both, and give the same values."""
    fast, saved = loading.load(str(model)), TensorFlowModel(str(model))
    assert (fast.engine, fast.signatures.keys()) == ("litert-float32", saved.signatures.keys())
    box = Box("a", 0.1, 0, 0.9, 0.8)
    given = {
        "image_bytes": as_strings(images),
        "boxes": corners_of([box] * len(images)),
        "pixels": np.random.default_rng(0).uniform(0, 255, (2, *fast.card.image.size, 3)),
        "examples": as_strings([SourceRecord(i, "", "", None, (box,)).serialize() for i in images]),
        "unused": np.zeros(2, np.int32),
    }
    given["pixels"] = given["pixels"].astype(np.float32)
    for name, (inputs, outputs) in saved.signatures.items():
        assert fast.signatures[name].inputs == inputs
        types = [
            {key: spec.dtype for key, spec in own.items()}
            for own in (outputs, fast.signatures[name].outputs)
        ]
        assert types[0] == types[1]
        ours, theirs = (
            own.call(name, {key: given[key] for key in inputs}) for own in (fast, saved)
        )
        for key, wanted in theirs.items():
            assert ours[key].shape == wanted.shape, (name, key)
            if wanted.dtype == np.float32:
                slack = tolerance * max(np.abs(wanted).max(), 1e-3)
                np.testing.assert_allclose(ours[key], wanted, atol=slack, err_msg=f"{name} {key}")
            elif key != "view":
                assert ours[key].tolist() == wanted.tolist(), (name, key)
