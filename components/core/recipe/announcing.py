"""The keys that say who is told of a run. None is in a cache key."""

import re
from typing import Annotated, Any

from pydantic import Field, field_validator

from components.core.recipe.section import Section


class Notify(Section):
    """Sends a message for each run that pushes, is refused, stops or fails."""

    webhook_env: str | None = None
    """The environment variable that holds the webhook's address, which is a secret."""

    # Pydantic's own messages would repeat the value, which may be the address.
    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, dict | Notify):
            raise ValueError("should be as in `notify: {webhook_env: VARIABLE}`.")
        return value

    @field_validator("webhook_env", mode="before")
    @classmethod
    def _is_a_variable(cls, value: Any) -> Any:
        if value is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(value)):
            raise ValueError("should be the name of the variable that holds the address.")
        return value


class Mlflow(Section):
    """Records runs and registers pushed models. Credentials go in MLflow's own variables."""

    uri: Annotated[str, Field(pattern=r"^https?://\S+$")]
    """The address of its server."""
    model: Annotated[str, Field(pattern=r"^\w[-\w. ]*$", max_length=250)] = "cropline"
    """The registered model's name. Give each workspace its own."""
    experiment: str | None = None
    """By default the model's name. It is made if need be."""
