"""The user's own backbone: `function(input_shape, **model.args)`, which returns a Keras model."""

import keras

from components.core import user_code
from components.core.errors import InputError
from components.core.models.backbone import Backbone, Request
from components.core.recipe.training import is_users_code


def offers(request: Request) -> bool:
    return is_users_code(request.name)


def build(request: Request) -> Backbone:
    return Backbone(call(request.name, request.code_folder, request.shape, **request.args), None)


def call(name: str, code_folder: str, /, *arguments: object, **keywords: object) -> keras.Layer:
    """Calls the user's function, and checks that it returns a model."""
    function = user_code.load(name, code_folder)
    with user_code.as_input_error(name):
        network = function(*arguments, **keywords)
    if not isinstance(network, keras.Layer):
        kind = f"{type(network).__module__}.{type(network).__name__}"
        raise InputError(
            f"model.backbone: {name} must return a Keras 3 model, but returned {kind}. "
            "Build it with `import keras`: under TFX, tf.keras is the old Keras."
        )
    return network
