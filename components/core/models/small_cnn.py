"""A network small enough to train from scratch on a CPU."""

import keras

from components.core.models.backbone import Backbone, Request
from components.core.user_code import as_input_error


def offers(request: Request) -> bool:
    return request.name == "small_cnn"


def build(request: Request) -> Backbone:
    with as_input_error("model.args"):
        return Backbone(_network(request.shape, **request.args), None)


def _network(shape: tuple[int, int, int], width: int = 16) -> keras.Model:
    """Halves the picture down to about 4 pixels, doubling the channels up to 8 times `width`."""
    layers = [keras.Input(shape)]
    side, filters = min(shape[:2]), width
    while True:
        # Large pictures are halved by the convolution itself, at a quarter of the cost.
        stride = 2 if side > 32 else 1
        layers += [
            keras.layers.Conv2D(filters, 3, stride, padding="same", use_bias=False),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
        ]
        if side < 8:
            return keras.Sequential(layers, name="small_cnn")
        if stride == 1:
            layers.append(keras.layers.MaxPooling2D())
        side, filters = side // 2, min(2 * filters, 8 * width)
