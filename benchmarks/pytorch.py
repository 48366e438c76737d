"""The environment in which the baselines in PyTorch run."""

import subprocess
import sys
from pathlib import Path

_PACKAGES = ["torch==2.14.1", "torchvision==0.29.1", "timm", "transformers", "scikit-learn"]
HELP = f"That of an environment with {', '.join(_PACKAGES)}."


def installed_in(folder: Path) -> str:
    """Makes it, and returns its Python."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = str(folder / "bin/python")
    subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
    return python
