"""What a SavedModel's variables hold, and a new head for one. None of it needs TensorFlow."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts.card import KERAS_CONFIG, ModelCard
from components.core.artifacts.linear_heads import LinearHead
from components.core.errors import CroplineError
from components.core.models import warm_up
from components.core.models.deciding import References, Thresholds
from components.core.storage import files
from components.core.storage.variables import DamagedVariablesError, Variables

WEIGHT = "weights/{}/.ATTRIBUTES/VARIABLE_VALUE"  # Its key in the checkpoint.
_FITTED = "fitted/{}/.ATTRIBUTES/VARIABLE_VALUE"  # That of a threshold, or of the references.


def identified(card: ModelCard, weights: Iterable[bytes]) -> ModelCard:
    """Returns the card with its id, which is a digest of it and of the weights' bytes."""
    digest = hashlib.sha256()
    for value in weights:
        digest.update(value)
    origin = {"data", "examples", "settings", "warm_start", "embeddings", "box_reading"}
    facts = card.model_copy(update={"id": ""}).model_dump(mode="json", exclude=origin)
    if card.decisions:
        # Only the settings in use count. A rollback knows a model by its id, so the same model
        # must keep that id when a release adds a key.
        settings = facts["decisions"]["settings"]
        facts["decisions"]["settings"] = {key: value for key, value in settings.items() if value}
    return card.model_copy(update={"id": digests.of_values(digest.hexdigest(), facts)})


def fitted_arrays(card: ModelCard, references: References) -> list[NDArray[Any]]:
    """Returns each output's thresholds, then those of the defect score, and last the references."""
    if card.decisions is None:
        return []
    rules = (Thresholds.of(card.decisions.rules[head.name]) for head in card.heads)
    arrays = [array for rule in rules for array in rule]
    arrays += [np.array(card.passing.threshold, np.float32)] if card.passing else []
    arrays += [np.array(card.patch_score.weights, np.float32)] if card.patch_score else []
    arrays += [] if references.images is None else [references.images]
    return [*arrays, *references.patches]


def save_with_new_heads(
    template: str,
    heads: Mapping[str, LinearHead],
    card: ModelCard,
    references: References,
    folder: str,
) -> ModelCard:
    """Writes the SavedModel in `template` again with other last layers and thresholds.

    It gives the same model as `saved_model.save`, and shares the template's graph and backbone.
    """
    changed = {_FITTED.format(n): array for n, array in enumerate(fitted_arrays(card, references))}
    for name, place in card.head_weights.items():
        changed[WEIGHT.format(place)], changed[WEIGHT.format(place + 1)] = heads[name]
    with (
        files.on_disk(files.join(template, "variables")) as source,
        files.made_on_disk(files.join(folder, "variables")) as target,
    ):
        Variables(source).save_with(changed, target)
        saved = Variables(target)
        others = [key for key in saved.keys if not key.startswith("weights/")]
        in_order = map(WEIGHT.format, range(len(saved.keys) - len(others)))
        card = identified(card, saved.contents(in_order))
        list(saved.contents(others))  # For their checksums: a seal has none of a very large file.
    for name in ("saved_model.pb", KERAS_CONFIG, warm_up.FILE):
        if files.info(files.join(template, name)):
            files.link(files.join(template, name), files.join(folder, name))
    card.save(folder)
    return card


def load_references(folder: str) -> References:
    card = ModelCard.load(folder)
    depths = len(card.patch_score.depths) if card.patch_score else 0
    if not (number := card.knows_unknown + depths):
        return References()
    first = len(fitted_arrays(card, References()))
    try:
        saved = Variables(files.join(folder, "variables"))
        arrays = [saved.floats(_FITTED.format(first + n)) for n in range(number)]
    except DamagedVariablesError as error:
        raise CroplineError(f"{folder} can't be loaded: {error}") from error
    return References(arrays[0] if card.knows_unknown else None, arrays[card.knows_unknown :])
