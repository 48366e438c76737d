"""Tunes for ten minutes, and sets the tuned recipe beside the default on the test split.

Each data set gets a new workspace and an empty machine cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats

from benchmarks import photos
from cropline.tuning import wording

_MINUTES = 10
_SPLIT = "data.split={val: 0.1, test: 0.3}"


def _cropline(work: Path, *arguments: object) -> Any:
    command = [str(Path(sys.executable).with_name("cropline")), *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def _right(run: Any) -> pd.Series:
    rows = pd.read_parquet(Path(run["report"]).with_name("predictions.parquet"))
    return rows.label == rows.predicted


def _measure(data: Path, work: Path) -> None:
    work.mkdir()
    os.environ["XDG_CACHE_HOME"], started = str(work), time.perf_counter()
    result = _cropline(work, "tune", data, "--minutes", _MINUTES, "--set", _SPLIT)
    print(f"{data.name}: {(time.perf_counter() - started) / 60:.1f} minutes")
    print(*wording.of_result(result), sep="\n", flush=True)
    tuned = _cropline(work, "run", result["recipe"], "--no-push")
    default = _cropline(work, "run", data, "--no-push", "--set", _SPLIT)
    ours, theirs = _right(tuned), _right(default)
    wins, losses = int((ours & ~theirs).sum()), int((~ours & theirs).sum())
    chance = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    seconds = ", ".join(f"{name} {own['seconds']:.0f}" for name, own in tuned["stages"].items())
    print(
        f"On {len(ours)} of test: {ours.mean():.3f} against {theirs.mean():.3f}, p = {chance:.2g}"
    )
    print(f"The tuned recipe's run embedded {tuned['embedded']}. Seconds: {seconds}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="Data folders, or `digits` for the demo's.")
    arguments = parser.parse_args()
    # The machine cache is moved for each data set, and the downloads must not move with it.
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    with tempfile.TemporaryDirectory() as folder:
        digits = photos.digits(Path(folder, "digits"))
        for number, name in enumerate(arguments.data):
            _measure(
                digits if name == "digits" else Path(name).resolve(), Path(folder, str(number))
            )


if __name__ == "__main__":
    main()
