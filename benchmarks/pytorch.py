"""The environment in which the baselines in PyTorch run."""

import subprocess
import sys
from pathlib import Path

_PACKAGES = ["torch==2.14.1", "torchvision==0.29.1", "timm", "transformers", "scikit-learn"]
HELP = f"That of an environment with {', '.join(_PACKAGES)}."


def installed_in(folder: Path, *others: str) -> str:
    """Makes it, and returns its Python."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], str(folder / "bin/python")
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    install = ["pip", "install", "--compile-bytecode", "--python", python]
    subprocess.run([*uv, *install, *_PACKAGES, *others], check=True, cwd=folder)
    return python
