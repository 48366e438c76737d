"""Parses users' JSON and YAML, and refuses what is too large or too deeply nested."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from components.core import limits
from components.core.errors import InputError

_TOO_DEEP = f"is nested more than {limits.DEPTH} levels deep"


def parse_json(source: str | bytes, object_hook: Callable[[Any], Any] | None = None) -> Any:
    """Returns the value, or raises a ValueError that says why there is none."""
    try:
        value = json.loads(source, object_hook=object_hook)
    except RecursionError:
        raise ValueError(f"it {_TOO_DEEP}") from None
    level = [value] if type(value) in (list, dict) else []
    for _ in range(limits.DEPTH):
        if not level:
            break
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is list or type(inner) is dict
        ]
    if level:
        raise ValueError(f"it {_TOO_DEEP}")
    return value


def parse_yaml(source: str, where: str, loader: type[yaml.BaseLoader | yaml.SafeLoader]) -> Any:
    """Returns the value. Past a limit it raises an InputError, and for bad YAML PyYAML's own."""
    check_yaml_size(len(source), where)
    _check_expansion(source, where)
    return yaml.load(source, loader)


def check_yaml_size(size: int, where: str) -> None:
    if size > limits.YAML_BYTES:
        raise InputError(f"{where} is over {limits.YAML_BYTES >> 20} MiB, the most for YAML.")


@dataclass
class _Size:
    """The size of a YAML value, once its aliases are written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0

    def add(self, inner: "_Size") -> None:
        self.values += inner.values
        self.characters += inner.characters
        self.depth = max(self.depth, inner.depth + 1)


def _check_expansion(source: str, where: str) -> None:
    """Measures the parser's events, which come without recursion and before any value is built."""
    anchored: dict[str | None, _Size] = {}
    unfinished: list[tuple[str | None, _Size]] = []
    values = characters = 0
    for event in yaml.parse(source, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, size = unfinished.pop()
            anchored[anchor] = size
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.AliasEvent):
                size = anchored.get(event.anchor, _Size())  # PyYAML reports an unknown one.
            elif isinstance(event, yaml.ScalarEvent):
                size = anchored[event.anchor] = _Size(characters=len(event.value))
            else:
                size = _Size(depth=1)
            values, characters = values + size.values, characters + size.characters
            if len(unfinished) + size.depth > limits.DEPTH:
                raise InputError(f"{where} {_TOO_DEEP}.")
            if values > limits.YAML_VALUES or characters > limits.YAML_BYTES:
                raise InputError(
                    f"{where} holds more than {limits.YAML_VALUES:,} values or "
                    f"{limits.YAML_BYTES >> 20} MiB of text, with its aliases written out."
                )
            if isinstance(event, yaml.CollectionStartEvent):
                unfinished.append((event.anchor, size))
                # A value that holds an alias of itself is nested without end.
                anchored[event.anchor] = _Size(depth=limits.DEPTH)
                continue
        else:
            continue
        if unfinished:
            unfinished[-1][1].add(size)


def inline_yaml(value: Any) -> str:
    """Returns a value as YAML on one line, quoted where it has to be."""
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    listed = yaml.safe_dump(
        [value],
        default_flow_style=True,
        default_style=style,
        width=1 << 20,
        allow_unicode=True,
        sort_keys=False,
    )
    return listed.strip()[1:-1]
