"""The formats. Each one's function writes a model, and returns the written file, loaded again."""

from collections.abc import Callable

from components.core.artifacts import fast_engine, gallery
from components.core.artifacts.card import CODE_FOLDER, HELD_OUT_PHOTOS, extra
from components.core.artifacts.embeddings import Vectors
from components.core.inference.served import ServedModel
from components.core.inference.tensorflow_model import TensorFlowModel
from components.core.registry import seen
from components.core.stage import sealing
from components.core.storage import files
from cropline.exporting import keras_file, onnx_file, tflite_file


def _as_saved_model(model: str, path: str, _quantize: bool, _views: Vectors | None) -> ServedModel:
    files.copy_folder(model, path)
    # The names of the user's files are not for whoever gets the model.
    for private in (seen.FILES, seen.TRAINED_ON, gallery.FILE, HELD_OUT_PHOTOS):
        files.remove(files.join(extra(path), private))
    for local in (sealing.FILE, CODE_FOLDER):
        files.remove(files.join(path, local))
    fast_engine.remove(path)
    return TensorFlowModel(path)


# Each takes the model, the path, whether to quantise, and any training images to calibrate on.
FORMATS: dict[str, Callable[[str, str, bool, Vectors | None], ServedModel]] = {
    "saved_model": _as_saved_model,
    "keras": keras_file.write,
    "tflite": tflite_file.write,
    "onnx": onnx_file.write,
}
