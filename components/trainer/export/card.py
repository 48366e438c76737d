"""What an exported model says of itself, in `assets.extra/`, the SavedModel's place for it."""

from pydantic import BaseModel

from components import files
from components.errors import InputError
from components.recipe.data import Image

FILE = "assets.extra/cropline.json"


class ModelCard(BaseModel):
    id: str  # The same for two exports of the same weights and preprocessing.
    classes: list[str]
    class_names: dict[str, str]
    image: Image
    short_side: int | None
    cuts_boxes: bool
    training_examples: dict[str, int]  # By class.

    def save(self, model: str) -> None:
        files.write(files.join(model, FILE), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, model: str) -> "ModelCard":
        if not files.info(files.join(model, FILE)):
            raise InputError(f"{model} is not a model that cropline exported: it has no {FILE}.")
        return cls.model_validate_json(files.read(files.join(model, FILE)))
