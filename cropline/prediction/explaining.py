"""Writes the reasons for predictions into a folder: a heat map for each, and one page."""

import posixpath
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from components.core.artifacts.card import ModelCard
from components.core.artifacts.explanations import Explanation
from components.core.artifacts.gallery import Gallery
from components.core.errors import InputError
from components.core.inference import explaining
from components.core.inference.held_out import Example
from components.core.progress import log
from components.core.report import page, reasons
from components.core.report.pictures import Pictures
from components.core.storage import files
from cropline import output_files
from cropline.prediction import Result, printing, results

if TYPE_CHECKING:
    from components.core.inference.served import ServedModel

PAGE = "index.html"
_MOST_ON_THE_PAGE = 200


def _in_words(cell: object) -> str:
    if isinstance(cell, bool):
        return printing.VERDICTS[cell]
    return f"{cell:.3g}" if isinstance(cell, float) else "-" if cell is None else str(cell)


class Explainer:
    def __init__(self, model: str, folder: str, training: Pictures | None) -> None:
        """`training` has the pictures of the model's training examples."""
        self._card, self._gallery = ModelCard.load(model), Gallery.load(model)
        self._folder, self._training, self._count = files.absolute(folder), training, 0
        self._shown: list[tuple[Result, Explanation]] = []
        if self._card.kind != "images":
            raise InputError("--explain is for images, and this model takes feature records.")
        if files.info(self._folder):
            raise InputError(f"--explain takes a folder, and {folder} is a file.")
        output_files.check(files.join(self._folder, PAGE), "report")
        if self._gallery is None:
            log.warning(
                "This model has no list of its training examples, so the nearest aren't shown. "
                "A pushed model has one if it was trained with decision.unknown."
            )

    def add(self, model: "ServedModel", examples: Sequence[Example], rows: list[Result]) -> None:
        """Writes each example's heat map, and adds its `heat_map` and `nearest` to its result."""
        explained = explaining.explain(model, self._gallery, examples, covers=True)
        for result, explanation in zip(rows, explained, strict=True):
            self._count += 1
            stem = re.sub(r"[^\w-]", "_", posixpath.basename(result["path"]).rpartition(".")[0])
            result["heat_map"] = files.join(self._folder, f"{self._count:04d}-{stem[-50:]}.jpg")
            result["nearest"] = [
                near.model_dump(exclude={"number"}) for near in explanation.nearest
            ]
            output_files.write(result["heat_map"], reasons.heat_map(explanation), "heat map")
            if len(self._shown) < _MOST_ON_THE_PAGE:
                self._shown.append((result, explanation))

    def write_page(self) -> str:
        drawn = reasons.drawn([own for _, own in self._shown], self._training, self._card)
        for own, (result, _) in zip(drawn, self._shown, strict=True):
            cells = results.cells(self._card, result, 1).values()
            own["answer"] = " ".join(map(_in_words, cells)) + printing.remark(self._card, result)
            own["place"] = printing.place_of(result)
        path = files.join(self._folder, PAGE)
        output_files.write(path, page.render_explanations(drawn).encode(), "report")
        return path
