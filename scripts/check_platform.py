"""Says in one sentence, before anything is downloaded, why this Python can't run cropline.

It must itself run on any Python 3, so its syntax is old.
"""

import importlib.util
import os
import platform
import shutil
import sys
import sysconfig


def obstacle(version, system, machine, glibc):  # type: (tuple[int, int], str, str, str) -> str | None
    python = "Python {}.{}".format(*version)
    choose = "choose one with `make PYTHON=python3.11`."
    if not (3, 11) <= version <= (3, 13):
        return "cropline needs Python 3.11, 3.12 or 3.13, and this is " + python + ": " + choose
    if (system, machine) not in (("Linux", "x86_64"), ("Darwin", "arm64")):
        return (
            "TFX has wheels only for Linux on x86-64 and macOS on Apple silicon, and this is "
            + system
            + " on "
            + machine
            + "."
        )
    if system == "Darwin":
        return None
    library = tuple(int(part) for part in glibc.split(".")[:2] if part)
    if library < (2, 28):
        return (
            "TensorFlow needs a Linux with glibc 2.28 or later, and this has "
            + (glibc or "none")
            + "."
        )
    if version > (3, 11) and library < (2, 39):
        return (
            "With glibc "
            + glibc
            + " TFX installs only on Python 3.11, and this is "
            + python
            + ": "
            + choose
        )
    return None


def missing_tool():  # type: () -> str | None
    if importlib.util.find_spec("ensurepip") is None:
        return "This Python can't make a virtual environment: on Debian, install python3-venv."
    if not shutil.which(os.environ.get("CXX", "c++").split()[0]):
        return (
            "One of TFX's dependencies needs a C++ compiler, and there is none: "
            "on Debian, install g++."
        )
    if not os.path.exists(os.path.join(sysconfig.get_paths()["include"], "Python.h")):
        return "One of TFX's dependencies needs Python's headers: on Debian, install python3-dev."
    return None


if __name__ == "__main__":
    name, release = platform.libc_ver()
    here = sys.version_info[:2], platform.system(), platform.machine()
    sys.exit(
        obstacle(here[0], here[1], here[2], release if name == "glibc" else "") or missing_tool()
    )
