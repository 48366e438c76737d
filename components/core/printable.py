"""Makes text safe to print as one line, whatever the names in it hold."""

import re
from collections.abc import Iterable

from components.core import limits

# Control characters but the tab, Unicode's own line breaks, and what overrides a text's direction.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """Writes as escapes the characters that could start a line or steer a terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str) -> str:
    """Cuts the middle out of a long text. Its start names the file, and its end gives advice."""
    if len(text) <= limits.LINE_CHARACTERS:
        return text
    kept = limits.LINE_CHARACTERS // 4
    return f"{text[:kept]} [{len(text) - 2 * kept:,} more characters] {text[-kept:]}"


def line(text: str) -> str:
    return shortened(escaped(text))


def joined(lines: str | Iterable[str]) -> str:
    """Returns one line or several as a text whose only line breaks are those between them."""
    return "\n".join(map(line, [lines] if isinstance(lines, str) else lines))
