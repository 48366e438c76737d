"""The digests that identify a training. They need no TensorFlow.

Checkpoints still count after a change of `train.epochs`, `tracking`, `resources`, `checkpoints`,
`train.eager` or a metric that isn't monitored. Any other setting, the user's code or the data
starts a new training.
"""

from components.core import digests, user_code
from components.core.artifacts.transformed import Transformed
from components.core.recipe.schema import Training

# Raise it when the same data and settings give another model, or checkpoints change their form.
CODE_VERSION = 4


def of_code(settings: Training, folder: str) -> str:
    weights = settings.model.backbone, settings.model.weights
    return user_code.digest(settings.code, folder, weights)


def of_settings(settings: Training, data: Transformed, folder: str) -> str:
    """Returns a digest of the settings that affect the trained weights, without the data."""
    cutting = data.cuts_boxes, data.short_side
    shaping = data.fitted(settings).model_dump(mode="json", exclude={"decision"})
    return digests.of_values(shaping, cutting, of_code(settings, folder))
