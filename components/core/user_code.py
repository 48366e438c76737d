"""Finds the user's `module:function` or `file.py:function`, and tells when it has changed."""

import ast
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from components.core import digests
from components.core.errors import CroplineError, InputError, nearest
from components.core.recipe.training import is_users_code
from components.core.storage import files


def _locate(name: str, folder: str) -> tuple[Path, Path]:
    """Returns the file of `name`, and the folder from which its own imports are found."""
    place = name.rpartition(":")[0]
    if place.endswith(".py"):
        path = Path(folder, place).resolve()
        if not path.is_file():
            raise InputError(f"{name}: the file {path} doesn't exist.")
        return path, path.parent
    for path in _candidates(Path(folder), place):
        return path, Path(folder)
    try:
        spec = importlib.util.find_spec(place)
    except (ImportError, ValueError):
        spec = None
    if spec is None or spec.origin is None:
        raise InputError(f"{name}: there is no module {place} in {folder}, and none is installed.")
    depth = place.count(".") + (spec.name == spec.parent)  # A package's file lies one deeper.
    return Path(spec.origin), Path(spec.origin).parents[depth]


def _candidates(root: Path, module: str) -> list[Path]:
    path = root.joinpath(*module.split("."))
    return [p for p in (path.parent / f"{path.name}.py", path / "__init__.py") if p.is_file()]


def load(name: str, folder: str) -> Any:
    path, root = _locate(name, folder)
    place, _, attribute = name.rpartition(":")
    # Last, so that a `components` folder of the user's doesn't hide ours.
    if str(root) not in sys.path:
        sys.path.append(str(root))
    with as_input_error(name):
        spec = None if place.endswith(".py") else PathFinder.find_spec(place.partition(".")[0])
        package = next(iter(spec.submodule_search_locations or ()), None) if spec else None
        if package and path.is_relative_to(package):
            module = importlib.import_module(place)
        else:
            module = _import_file(path)
    if not hasattr(module, attribute):
        public = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise InputError(f"{name}: {path} has no {attribute}. {nearest(attribute, public)}")
    return getattr(module, attribute)


def _import_file(path: Path) -> Any:
    name = f"cropline_user_{digests.of_values(str(path), digests.of_bytes(path.read_bytes()))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError(f"{path} is no Python source file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def as_input_error(name: str) -> Iterator[None]:
    """Reports a failure in the user's code, or in their arguments to Keras, as bad input."""
    try:
        yield
    except CroplineError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        not_theirs = str(Path(__file__).parents[1]), "<", sys.base_prefix
        outside_libraries = (frame for frame in frames if "-packages" not in frame.filename)
        theirs = [frame for frame in outside_libraries if not frame.filename.startswith(not_theirs)]
        where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        cause = " ".join(str(error).split())  # Keras writes several lines.
        raise InputError(f"{name} failed{where}: {type(error).__name__}: {cause}") from error


def digest(names: Iterable[str], folder: str, weight_files: Iterable[str] = ()) -> str:
    """Returns a digest of the user's code, the files that it imports, and local weights."""
    sources: dict[Path, str] = {}
    for name in filter(is_users_code, names):
        _follow(*_locate(name, folder), sources)
    weights = []
    for path in (files.join(folder, name) for name in weight_files):
        if files.is_url(path) and not files.is_in_bucket(path):  # Such as the hub's.
            continue
        if files.info(path):
            weights.append(digests.of_bytes(files.read(path)))
        elif files.info(files.join(path, "config.json")):  # A preset's folder.
            weights += [digests.of_bytes(files.read(files.join(path, p))) for p in files.walk(path)]
    return digests.of_values(sorted(sources.values()), weights)


def _follow(path: Path, root: Path, sources: dict[Path, str]) -> None:
    if path in sources:
        return
    sources[path] = digests.of_bytes(path.read_bytes())
    if root.name.endswith("-packages"):  # An installed library: its imports are not the user's.
        return
    package = (path.parent.parent if path.name == "__init__.py" else path.parent) / "__init__.py"
    if package.is_file() and root in package.parent.parents:
        _follow(package, root, sources)
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # Loading it will say what is wrong.
    for node in ast.walk(tree):
        base, modules = root, []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1] if node.level else root
            parent = node.module or ""
            modules = [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
        for module in filter(None, modules):
            for imported in _candidates(base, module):
                _follow(imported, root, sources)
