"""A list of an artifact's files and their sizes, by which a damaged artifact is recognised."""

from components import files

FILE = "contents.json"


def seal(folder: str) -> None:
    sizes = {name: info.size for name, info in files.walk(folder).items()}
    files.write_json(files.join(folder, FILE), sizes)


def is_intact(folder: str) -> bool:
    try:
        sealed = files.read_json(files.join(folder, FILE))
    except (OSError, ValueError):
        return False
    found = files.walk(folder)
    return all(name in found and found[name].size == size for name, size in sealed.items())
