"""Decodes users' text files, and normalises names."""

import unicodedata

from components.core import limits
from components.core.errors import InputError


def decode(data: bytes) -> str:
    """Decodes a text or XML file, and turns its line ends into newlines."""
    from bs4.dammit import EncodingDetector, UnicodeDammit  # Slow, and class folders need none.

    if not data:  # UnicodeDammit would log that it failed.
        return ""
    # UTF-8 comes first, since an editor that saves XML as UTF-8 leaves its declaration as it was.
    encodings = ["utf-8", EncodingDetector.find_declared_encoding(data) or "cp1252", "cp1252"]
    text = UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""
    # 0x1A is the end-of-file mark that `copy` leaves on Windows.
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def storable(path: str) -> str:
    """Returns a path as valid Unicode, with the bytes that aren't UTF-8 as escapes."""
    if path.isascii():
        return path
    try:
        return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # JSON can hold half of a surrogate pair, which stands for no byte.
        return path.encode(errors="backslashreplace").decode()


def require_utf8(path: str, subject: str) -> None:
    """Refuses a path that a library can't take. `subject` is its option or key."""
    if (shown := storable(path)) != path:
        raise InputError(
            f"{subject} {shown} has bytes that aren't UTF-8. Rename the file or folder that has "
            "them, or give another path."
        )


def name(text: str) -> str:
    """Normalises a class or group name, so that two spellings of it compare equal."""
    return unicodedata.normalize("NFC", storable(text).strip())


def label_fault(label: str) -> str:
    """Returns what to say of a file that holds this label, or nothing if the label is fine."""
    if len(label) <= limits.LABEL_CHARACTERS:
        return ""
    return (
        f"has a label of {len(label):,} characters, which starts with {label[:30]!r}, and a label "
        f"may have {limits.LABEL_CHARACTERS:,}"
    )
