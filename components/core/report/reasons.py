"""Draws an explanation: the heat map over its image, and the nearest training examples."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from components.core.artifacts.card import ModelCard
from components.core.artifacts.explanations import Explanation
from components.core.report.charts import data_url
from components.core.report.pictures import Pictures, thumbnail

_SIDE = 224
_HOT = (255, 40, 0)


def heat_map(explanation: Explanation) -> bytes:
    """Returns a JPEG of the image in grey, and in red where it spoke for the prediction."""
    view = Image.open(io.BytesIO(base64.b64decode(explanation.view)))
    size = _SIDE, max(round(_SIDE * view.height / view.width), 1)
    heat = Image.fromarray((190 * np.array(explanation.heat)).astype(np.uint8))
    picture = view.convert("L").convert("RGB").resize(size, Image.Resampling.BICUBIC)
    picture.paste(_HOT, mask=heat.resize(size, Image.Resampling.BICUBIC))
    picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()


def drawn(
    explanations: Sequence[Explanation], training: Pictures | None, card: ModelCard
) -> list[dict[str, Any]]:
    """Returns what the template `reasons.html` shows of each. `training` has the neighbours."""
    paths = {near.path for explanation in explanations for near in explanation.nearest}
    sources = training.records(paths) if training else {}

    def picture(path: str, number: int) -> str | None:
        parts = sources[path].examples(card.cuts_boxes) if path in sources else ()
        return thumbnail(sources[path].image, parts[number]) if number < len(parts) else None

    return [
        {
            "view": f"data:image/jpeg;base64,{own.view}",
            "heat": own.heat and data_url("jpeg", heat_map(own)),
            "heat_of": "a defect" if card.passing else "the likeliest class",
            "nearest": [dict(n, picture=picture(n.path, n.number)) for n in own.nearest],
        }
        for own in explanations
    ]
