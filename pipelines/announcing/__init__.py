"""Tells a webhook and MLflow how a run ended. Neither can change the run's result."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import util

from components.core.errors import InputError, sigterm_as_error
from components.core.recipe import Recipe
from pipelines.announcing import catching_up, news, webhook
from pipelines.result import RunResult


def check(recipe: Recipe) -> None:
    """Refuses settings with which nobody would ever be told."""
    if variable := recipe.notify.webhook_env:
        webhook.address_in(variable)
    if recipe.tracking.mlflow and not util.find_spec("mlflow"):
        raise InputError("tracking.mlflow needs the mlflow extra: pip install mlflow-skinny.")


@contextmanager
def announced(recipe: Recipe, result: RunResult) -> Iterator[None]:
    """Announces the run that fills `result`, once it has ended and freed its workspace."""
    if variable := recipe.notify.webhook_env:
        webhook.address_in(variable)  # No message can tell of this fault.
    try:
        check(recipe)
        # SIGTERM would end the run without its message.
        with sigterm_as_error() if variable else nullcontext():
            yield
    except Exception as error:
        _announce(recipe, result, error)
        raise
    _announce(recipe, result, None)


def _announce(recipe: Recipe, result: RunResult, error: Exception | None) -> None:
    if (variable := recipe.notify.webhook_env) and (told := news.of_run(result, error)):
        webhook.send(variable, told)
    if recipe.tracking.mlflow and result.workspace.exists:
        catching_up.after_run(result.workspace, recipe.tracking.mlflow)
