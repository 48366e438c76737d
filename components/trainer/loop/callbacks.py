"""The Keras callbacks that the recipe names."""

import keras

from components.core import user_code
from components.core.errors import InputError, nearest
from components.core.recipe.training import Train, is_users_code

_WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)


def build(train: Train, code_folder: str, is_chief: bool) -> keras.callbacks.CallbackList:
    made = []
    for named in train.callbacks:
        if is_users_code(named.name):
            kind = user_code.load(named.name, code_folder)
        elif (kind := getattr(keras.callbacks, named.name, None)) is None:
            known = [name for name in dir(keras.callbacks) if name[0].isupper()]
            raise InputError(
                f"train.callbacks can't hold {named.name}. {nearest(named.name, known)}"
            )
        with user_code.as_input_error(f"The callback {named.name}"):
            made.append(kind(**named.args))
    return keras.callbacks.CallbackList(
        [c for c in made if is_chief or not isinstance(c, _WRITERS)]
    )
