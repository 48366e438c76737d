"""Times `cropline inspect` on some folders, with this code and with another checkout's."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A release names its command's function in its own pyproject.toml.
_MAIN = """
import pkgutil, sys, tomllib
with open(f"{sys.argv.pop(1)}/pyproject.toml", "rb") as file:
    pkgutil.resolve_name(tomllib.load(file)["project"]["scripts"]["cropline"])()
"""


def _seconds(code: Path, folder: Path) -> float:
    command = [sys.executable, "-P", "-c", _MAIN, str(code), "inspect", str(folder), "--json"]
    with tempfile.TemporaryDirectory() as scratch:
        # Both keep their bytecode here, since a checkout may be read-only.
        cache = str(Path(tempfile.gettempdir(), "cropline-bytecode"))
        environment = os.environ | {"PYTHONPATH": str(code), "PYTHONPYCACHEPREFIX": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        started = time.perf_counter()
        subprocess.run(command, cwd=scratch, env=environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    codes = arguments.other.resolve(), Path(__file__).resolve().parents[1]
    for folder in arguments.folders:
        # They take turns, and the first turn only fills the caches.
        turns = [
            [_seconds(code, folder.resolve()) for code in codes]
            for _ in range(arguments.repeats + 1)
        ]
        before, now = map(statistics.median, zip(*turns[1:], strict=True))
        print(f"{folder.name:20}{before:6.2f} s there, {now:6.2f} s here: {now / before:.2f} times")


if __name__ == "__main__":
    main()
