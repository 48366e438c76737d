"""Writes files outside the workspace, and replaces nothing that a person wrote or changed.

Each file ends with a comment that has its kind and its checksum. So the next command can tell an
earlier output that is unchanged, on any machine, and it replaces only that.
"""

import os
from typing import Literal

from components.core import digests
from components.core.errors import InputError
from components.core.storage import files

Kind = Literal["report", "tuned recipe", "pipeline", "heat map", "export note"]


def _stamp(content: bytes, kind: Kind) -> bytes:
    words = f"Checksum of this {kind}, as cropline wrote it: {digests.of_bytes(content)}"
    return (f"<!-- {words} -->\n" if kind == "report" else f"# {words}\n").encode()


def exists(path: str) -> bool:
    return os.path.lexists(path) or bool(files.info(path)) or files.is_folder(path)


def unchanged(path: str, kind: Kind) -> bytes | None:
    """Returns the content of an earlier output, or None if the file is anything else."""
    size, info = len(blank := _stamp(b"", kind)), files.info(path)
    if info is None or info.size < size:
        return None
    with files.reading(path) as file:
        file.seek(info.size - size)
        # The last line is read first, since somebody else's file may be huge.
        if not (stamp := file.read()).startswith(blank.partition(b":")[0]):
            return None
    content = files.read(path)[:-size]
    return content if stamp == _stamp(content, kind) else None


def refusal(path: str) -> InputError:
    return InputError(
        f"{path} exists, and isn't an unchanged output of this command. Move or delete it, or "
        "choose another name."
    )


def check(path: str, kind: Kind) -> None:
    """Refuses a path that `write` would refuse. Call it before long work."""
    if exists(path) and unchanged(path, kind) is None:
        raise refusal(path)


def stamped(content: bytes, kind: Kind) -> bytes:
    content = content.removesuffix(b"\n") + b"\n"
    return content + _stamp(content, kind)


def write(path: str, content: bytes, kind: Kind) -> None:
    """Writes a file, which appears whole or not at all."""
    check(path, kind)
    files.write(path, stamped(content, kind))
