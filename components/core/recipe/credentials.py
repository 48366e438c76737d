"""Refuses a secret in a recipe, whose values are copied to reports, metadata and pipelines."""

import re
from collections.abc import Iterator
from typing import Any

from components.core.errors import InputError
from components.core.recipe.cluster import PASSWORDS

# Each pattern is of a name's end, so TOKEN_FILE and AWS_ACCESS_KEY_ID are no secrets.
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|(api|access|secret|private|account).?key|"
    r"connection.?string|(^|[-_./])(pwd|token))$",
    re.IGNORECASE,
)
# In an argument of a function these could be anything, but hardly in a variable.
_SECRET_VARIABLE = re.compile(r"(^|_)(KEY|PASS|PAT|AUTH|DSN|(WEB)?HOOK(_URL)?)$", re.IGNORECASE)
_SECRET_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s]+@"  # A password in an address.
    r"|://\S*[?&]([\w-]*(signature|token|password)|sig)="  # A signed address.
    r"|PRIVATE KEY-----",
    re.IGNORECASE,
)
_SWITCHES = ("", "0", "1", "true", "false", "yes", "no", "none")  # As in HF_HUB_DISABLE_TOKEN=1.
# The keys below these are the user's own names. Elsewhere, `token` may well be a class.
_OPEN_SECTIONS = {"env", "args", "annotations", "metadata"}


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
        return any(map(_SECRET_NAME.search, names))
    sections = set(keys[:-1])
    if value.lower() in _SWITCHES or not sections & _OPEN_SECTIONS:
        return False
    is_variable = "env" in sections and not value.startswith("/")  # As in PGSSL_KEY=/tls/key.
    return bool(
        _SECRET_NAME.search(keys[-1]) or (is_variable and _SECRET_VARIABLE.search(keys[-1]))
    )


def _advice(keys: tuple[str, ...]) -> str:
    if keys[0] == "kubeflow" and "env" in keys[:-1]:
        secrets = ".".join([*keys[:-2], "secrets"])
        return f"Put it in a Kubernetes Secret, and set {secrets}: {{{keys[-1]}: SECRET/KEY}}."
    if keys[0] == "metadata" and keys[2:] == ("password",) and keys[1] in PASSWORDS:
        return f"Put it in the variable {PASSWORDS[keys[1]]}."
    return "Pass it in an environment variable, which on Kubeflow is kubeflow.pods.secrets."
