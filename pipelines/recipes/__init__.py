"""Ready recipes, which a TARGET of `recipe:NAME` selects."""

from pathlib import Path

from components.errors import InputError, nearest

PREFIX = "recipe:"


def names() -> list[str]:
    return sorted(path.stem for path in Path(__file__).parent.glob("*.yaml"))


def path_of(name: str) -> str:
    if name not in names():
        raise InputError(f"There is no ready recipe {name}. {nearest(name, names())}")
    return str(Path(__file__).with_name(f"{name}.yaml"))
