"""Tunes, and sets the tuned recipe beside the default on the test split.

Each data set gets a new workspace and an empty machine cache. With `--autogluon`, AutoGluon gets
the same splits of whole images, and as many minutes as `tune`.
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

_SPLIT = "data.split={val: 0.1, test: 0.3}"


def _cropline(work: Path, *arguments: object) -> Any:
    command = [str(Path(sys.executable).with_name("cropline")), *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def _right(run: Any) -> pd.Series:
    rows = pd.read_parquet(Path(run["report"]).with_name("predictions.parquet"))
    return (rows.label == rows.predicted).set_axis(rows.path)


def _compared(ours: pd.Series, theirs: pd.Series) -> str:
    wins, losses = int((ours & ~theirs).sum()), int((~ours & theirs).sum())
    chance = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    return f"{ours.mean():.3f} against {theirs.mean():.3f}, p = {chance:.2g}"


def _autogluon(python: str, data: Path, work: Path, minutes: float, sets: list[str]) -> Any:
    images = _cropline(work, "inspect", data, *sets)["images"]
    (listed := work / "images.json").write_text(json.dumps(images))
    script = Path(__file__).with_name("autogluon_script.py")
    return json.loads(
        subprocess.check_output([python, script, data, listed, f"{minutes * 60:.0f}"])
    )


def _measure(data: Path, work: Path, minutes: float, settings: list[str], python: str) -> None:
    work.mkdir()
    sets = [word for setting in (_SPLIT, *settings) for word in ("--set", setting)]
    os.environ["XDG_CACHE_HOME"], started = str(work), time.perf_counter()
    result = _cropline(work, "tune", data, "--minutes", minutes, *sets)
    print(f"{data.name}: {(time.perf_counter() - started) / 60:.1f} minutes")
    print(*wording.of_result(result), sep="\n", flush=True)
    tuned = _cropline(work, "run", result["recipe"], "--no-push")
    default = _cropline(work, "run", data, "--no-push", *sets)
    ours, theirs = _right(tuned), _right(default)
    seconds = ", ".join(f"{name} {own['seconds']:.0f}" for name, own in tuned["stages"].items())
    print(f"On {len(ours)} of test: {_compared(ours, theirs)}")
    recalls = (run["metrics"]["balanced_accuracy"] for run in (tuned, default))
    print("Balanced: {:.3f} against {:.3f}".format(*recalls))
    print(f"The tuned recipe's run embedded {tuned['embedded']}. Seconds: {seconds}\n", flush=True)
    if python:
        rival = _autogluon(python, data, work, minutes, sets)
        right = pd.Series(rival["right"])[ours.index]
        print(f"AutoGluon took {rival['seconds'] / 60:.1f} minutes.")
        print(f"The default: {_compared(theirs, right)}. Tuned: {_compared(ours, right)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="Data folders, or `digits` for the demo's.")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--images", type=int, help="Takes only so many, from class folders.")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, for both sides.")
    parser.add_argument(
        "--autogluon", help="The Python of an environment with autogluon.multimodal."
    )
    arguments = parser.parse_args()
    # The machine cache is moved for each data set, and the downloads must not move with it.
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    with tempfile.TemporaryDirectory() as folder:
        for number, name in enumerate(arguments.data):
            data, copy = Path(name).resolve(), Path(folder, f"data{number}", Path(name).name)
            if name == "digits":
                data = photos.digits(copy)
            elif arguments.images:
                data = photos.subset(data, arguments.images, copy)
            work = Path(folder, str(number))
            _measure(data, work, arguments.minutes, arguments.set, arguments.autogluon)


if __name__ == "__main__":
    main()
