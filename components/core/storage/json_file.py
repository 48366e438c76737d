"""The base class of what a stage stores as one JSON file in its artifact."""

from typing import ClassVar, Self

from pydantic import BaseModel

from components.core.storage import files


class JsonFile(BaseModel):
    FILE: ClassVar[str]

    def save(self, folder: str) -> None:
        files.write(files.join(folder, self.FILE), self.model_dump_json().encode())

    @classmethod
    def load(cls, folder: str) -> Self:
        return cls.model_validate_json(files.read(files.join(folder, cls.FILE)))
