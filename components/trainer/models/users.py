"""The user's own backbone: `function(input_shape, **model.args)`, which returns a Keras model."""

import keras

from components import user_code
from components.errors import InputError
from components.recipe.training import is_users_code
from components.trainer.models.backbone import Backbone, Request


def offers(request: Request) -> bool:
    return is_users_code(request.name)


def build(request: Request) -> Backbone:
    function = user_code.load(request.name, request.code_folder)
    with user_code.blamed_on(request.name):
        network = function(request.shape, **request.args)
    if not isinstance(network, keras.Layer):
        kind = f"{type(network).__module__}.{type(network).__name__}"
        raise InputError(
            f"model.backbone: {request.name} must return a Keras 3 model, but returned {kind}. "
            "Build it with `import keras`: under TFX, tf.keras is the old Keras."
        )
    return Backbone(network, None)
