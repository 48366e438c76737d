"""The base class of every section of the recipe."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from components.core.errors import nearest

Fraction = Annotated[float, Field(ge=0, le=1)]


class KeyedError(ValueError):
    """An error about `key`, which is below the section that raises it."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Turns a short form of this section into its mapping."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        # A heading whose lines are all commented out is null in YAML.
        value = {} if value is None else cls.expand(value)
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                hint = nearest(str(key), cls.model_fields)
                raise KeyedError(str(key), f"is not a recipe key. {hint}")
        return value
