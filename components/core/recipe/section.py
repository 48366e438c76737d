"""The base class of every section of the recipe."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from components.core.errors import nearest
from components.core.recipe.released_keys import ALWAYS_IN_CACHE_KEYS

Fraction = Annotated[float, Field(ge=0, le=1)]
_FOR_CACHE_KEY = "cache key"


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

    @model_serializer(mode="wrap")
    def _without_unused_new_keys(self, serialize: Any, info: Any) -> Any:
        values, kind = serialize(self), type(self)
        if info.context == _FOR_CACHE_KEY:
            for key in values.keys() - ALWAYS_IN_CACHE_KEYS.get(kind.__name__, "").split():
                if getattr(self, key) == kind.model_fields[key].get_default(
                    call_default_factory=True
                ):
                    del values[key]
        return values


def for_cache_key(settings: BaseModel, **options: Any) -> dict[str, Any]:
    """Returns settings as JSON values that stay the same when the recipe gains a key."""
    return settings.model_dump(mode="json", context=_FOR_CACHE_KEY, **options)
