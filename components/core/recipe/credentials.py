"""Refuses a secret in a recipe, whose values are copied to reports, metadata and pipelines."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_snake

from components.core.errors import InputError
from components.core.recipe.cluster import PASSWORDS

# Names are matched in snake case.
_SECRET = (
    r"pass(word|wd|phrase)|connection_?string|(^|_)(secret|pwd)"
    r"|(api|access|private|account|storage)_?key"
    r"|(^|(?<!cls|pad|bos|eos|unk|sep)(?<!mask)(?<!class)_)token"
)
_ARGUMENT = re.compile(rf"({_SECRET})$")
# An argument such as `token_pooling` is no secret, but a variable such as HF_TOKEN_READ is.
_VARIABLE = re.compile(rf"({_SECRET})(_|$)|(^|_)(pass|dsn|(web)?hook(_url)?)$")
_VARIABLE_IF_LONG = re.compile(r"(^|_)(key|pat|auth)$")
_LONG = 20
_POINTER = re.compile(r"_(file|path|dir|id|name|env|type|endpoint|url(?<!hook_url))$")
_SECRET_VALUE = re.compile(
    r"://([^/\s:@]*:[^/\s]+|[^/\s:@]{20,})@"  # A password or a token in an address.
    r"|://\S*[?&]([\w-]*(signature|token|password|api.?key)|sig)="  # A signed address.
    r"|authorization[=:] ?(bearer|basic)|PRIVATE KEY-----",
    re.IGNORECASE,
)
# A switch, as in HF_HUB_DISABLE_IMPLICIT_TOKEN=1, or a file's path.
_HARMLESS_VALUE = re.compile(r"(?i:|0|1|true|false|yes|no|none)|(/[a-z0-9_.-]+){2,}")


def refuse_secrets(values: dict[str, Any]) -> None:
    """Takes a recipe's keys as they were written. The error names the key, and never the value."""
    for keys, value in _leaves(values, ()):
        if _is_secret(keys, value):
            raise InputError(
                f"{'.'.join(keys)} seems to hold a secret, and a recipe is stored and shown, as in "
                f"reports and compiled pipelines. {_advice(keys)}"
            )


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for key, below in value.items():
            yield from _leaves(below, (*keys, str(key)))
    elif isinstance(value, list):
        for below in value:
            yield from _leaves(below, keys)
    else:
        yield keys, str(value)


def _is_secret(keys: tuple[str, ...], value: str) -> bool:
    if _SECRET_VALUE.search(value):
        return True
    if keys == ("beam", "options"):
        names = re.findall(r"^--[\w-]+|\b\w+(?==)", value)
        return any(_ARGUMENT.search(to_snake(name)) for name in names)
    if _HARMLESS_VALUE.fullmatch(value) or _POINTER.search(name := to_snake(keys[-1])):
        return False
    if "env" in keys[:-1]:
        is_long_key = len(value) >= _LONG and _VARIABLE_IF_LONG.search(name)
        return bool(_VARIABLE.search(name) or is_long_key)
    # Only here are the keys settings that the user names. Elsewhere, `token` may be a class.
    return bool({"args", "metadata"} & set(keys[:-1]) and _ARGUMENT.search(name))


def _advice(keys: tuple[str, ...]) -> str:
    if keys[0] == "kubeflow" and "env" in keys[:-1]:
        secrets = ".".join([*keys[:-2], "secrets"])
        return f"Put it in a Kubernetes Secret, and set {secrets}: {{{keys[-1]}: SECRET/KEY}}."
    if keys[0] == "metadata" and keys[2:] == ("password",) and keys[1] in PASSWORDS:
        return f"Put it in the variable {PASSWORDS[keys[1]]}."
    return "Pass it in an environment variable, which on Kubeflow is kubeflow.pods.secrets."
