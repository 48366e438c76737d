"""Text as people's editors, spreadsheets and file systems really hand it over."""

import codecs
import unicodedata

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def decode(data: bytes, declared: str = "") -> str:
    """Decodes by the byte-order mark, else as UTF-8, else as declared, else as Windows-1252.

    UTF-8 comes before the declaration because an editor that saves a file as UTF-8 leaves the
    declaration as it was, and text in another encoding is hardly ever valid UTF-8. Line ends
    become newlines.
    """
    marked = [encoding for mark, encoding in _MARKS if data.startswith(mark)]
    if not marked and b"\0" in data[:2]:
        marked = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in (*marked[:1], "utf-8", declared, "cp1252"):
        try:
            text = data.decode(encoding)
            break
        except (LookupError, ValueError):
            continue
    else:
        text = data.decode("latin-1")
    # 0x1A is the end-of-file mark that `copy` leaves on Windows.
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def storable(path: str) -> str:
    """A path as valid Unicode: the bytes of a name that isn't UTF-8 are shown as escapes."""
    if path.isascii():
        return path
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def name(text: str) -> str:
    """The form in which class and group names are compared."""
    return unicodedata.normalize("NFC", storable(text).strip())
