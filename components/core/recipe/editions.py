"""The editions of defaults. Each is a table of values for the keys that a recipe leaves out.

The schema's own defaults are edition 1. A released edition's table never changes, since that would
retrain its workspaces.
"""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel

Edition = Literal[1, 2]
Settings = TypeVar("Settings", bound=BaseModel)

NEWEST: Edition = 2
RESNET = "hf://timm/resnet18.a1_in1k"
DINOV2 = "hf://facebook/dinov2-small"
EDITIONS: dict[Edition, dict[str, Any]] = {
    1: {},
    2: {
        "data.group_near_copies": True,
        "data.voc_origin": 1,
        "data.difficult": "train_only",
        "data.keep_columns": True,
        "decision.calibrate": True,
        "decision.unknown": 0.02,
        "model.backbone": DINOV2,
        "model.as_trained": True,
        "model.embeddings": "auto",
        "train.decay_all_matrices": False,
    },
}
# What an edition adds to its table where a pretrained backbone is trained further.
FINE_TUNING: dict[Edition, dict[str, Any]] = {
    1: {},
    2: {
        "model.solved_start": True,
        "model.frozen_share": 0.35,
        "train.epochs": 10,
        "train.transformer_learning_rate": 1e-4,
        "train.layer_decay": 0.9,
        "train.warmup_epochs": 1.0,
        "train.weight_decay": 0.05,
        "train.precision": "auto",
    },
}
UPGRADE_NOTE = (
    "This workspace keeps the defaults of edition 1. With `defaults: 2` in the recipe, the default "
    "model is DINOv2, which is usually more accurate, and retraining reuses its embeddings."
)
KEPT_BACKBONE_NOTE = (
    "The recipe has model.weights or model.args and no model.backbone, so the backbone stays "
    "ResNet-18. Name model.backbone to use another."
)


def filled(settings: Settings, table: dict[str, Any]) -> Settings:
    """Returns the settings with the table's value for each dotted key that wasn't given."""
    for path, value in table.items():
        key, _, below = path.partition(".")
        if below or key not in settings.model_fields_set:
            value = filled(getattr(settings, key), {below: value}) if below else value
            settings = settings.model_copy()
            # Not `update`, which would mark the key as given.
            vars(settings)[key] = value
    return settings
