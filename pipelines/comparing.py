"""Sets runs side by side: their settings, their metrics and each class's recall."""

from collections.abc import Sequence
from typing import Any

from components.core.artifacts.evaluation import Evaluation
from components.core.errors import InputError
from components.core.recipe import Recipe, loading, upgrading
from pipelines import runs
from pipelines.history import History, Run
from pipelines.workspace import Workspace

Row = dict[str, Any]
_NOT_OF_THE_MODEL = {"kubeflow", "metadata", "notify", "tune"}


def compare(workspace: Workspace, names: Sequence[str]) -> Row:
    """`names` are runs' ids, or versions. Each list in the result has a value for each of them."""
    if len(names) < 2:
        raise InputError("--compare takes two or more runs or versions: `runs --compare 1 2`.")
    history = History(workspace)
    ids = [workspace.version(int(n)).release.run if n.isdecimal() else n for n in names]
    compared = [runs.named(history, name) for name in ids]
    rows = [runs.row_of(workspace, run) for run in compared]
    return {
        "runs": rows,
        "settings": _differing([settings_of(row["recipe"]) for row in rows]),
        "metrics": _side_by_side([row["metrics"] for row in rows]),
        "recall": _moved([_recalls(run) for run in compared]),
    }


def settings_of(recipe: str | None) -> Row | None:
    """Returns every key's value in a run, also where that was a default."""
    if not recipe:
        return None
    whole = loading.checked(Recipe, upgrading.from_metadata(recipe))
    values = whole.model_dump(mode="json", exclude=_NOT_OF_THE_MODEL)
    values |= whole.training.model_dump(mode="json")
    values["model"]["freeze"] = whole.model.frozen
    return dict(loading.dotted(values))


def _recalls(run: Run) -> Row | None:
    if not (folder := run.kept("evaluator", "evaluation", Evaluation.FILE)):
        return None
    outputs = Evaluation.load(folder).outputs
    return {
        f"{output}: {name}" if len(outputs) > 1 else name: own.recall
        for output, score in outputs.items()
        for name, own in score.per_class.items()
        if own.count
    }


def _side_by_side(columns: Sequence[Row | None]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for column in columns for key in column or ())
    return {key: [(column or {}).get(key) for column in columns] for key in keys}


def _differing(columns: Sequence[Row | None]) -> dict[str, list[Any]]:
    known = [column for column in columns if column is not None]
    return {
        key: values
        for key, values in _side_by_side(columns).items()
        if any(column.get(key) != known[0].get(key) for column in known)
    }


def _moved(recalls: Sequence[Row | None]) -> dict[str, list[Any]]:
    """Returns the classes whose recall differs, with the largest move first."""

    def move(values: list[float | None]) -> float:
        present = [value for value in values if value is not None]
        return max(present) - min(present)

    return dict(sorted(_differing(recalls).items(), key=lambda pair: -move(pair[1])))
