"""The digests by which a training is recognised. They need no TensorFlow."""

from components import digests, user_code
from components.recipe.schema import Training
from components.transform.transformed import Transformed

# Raise it when the same data and settings give another model, or checkpoints change their form.
CODE_VERSION = 1


def of_code(settings: Training, folder: str) -> str:
    weights = settings.model.backbone, settings.model.weights
    return user_code.digest(settings.code, folder, weights)


def of_settings(settings: Training, data: Transformed, folder: str) -> str:
    """Of all that shapes a model but its examples."""
    cutting = data.cuts_boxes, data.short_side
    return digests.of_values(settings.model_dump(mode="json"), cutting, of_code(settings, folder))
