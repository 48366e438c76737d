"""Sets the whole of `cropline run` beside an expert's PyTorch script, and then times retraining.

Both have their weights downloaded, and get the default split. Each first run of cropline starts
with an empty machine cache, so it converts the backbone.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from scipy import stats

from benchmarks import photos, pytorch
from components.core.models import hub
from components.core.recipe.training import DINOV2

_PHOTOS = 2500
_BIN = Path(sys.executable).parent


class Timed(NamedTuple):
    seconds: float
    result: Any
    messages: str


def _timed(*command: object, **environment: str) -> Timed:
    started = time.perf_counter()
    words, variables = list(map(str, command)), os.environ | environment
    done = subprocess.run(words, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return Timed(time.perf_counter() - started, json.loads(done.stdout), done.stderr)


def _cropline(command: str, data: Path, work: Path, *options: str) -> Timed:
    places = data, "--workspace", work / "workspace"
    return _timed(_BIN / "cropline", command, *places, "--json", *options, XDG_CACHE_HOME=str(work))


def _compare(data: Path, work: Path, python: str) -> Timed:
    ours = _cropline("run", data, work)
    (listed := work / "images.json").write_text(
        json.dumps(_cropline("inspect", data, work).result["images"])
    )
    theirs = _timed(python, Path(__file__).with_name("pytorch_script.py"), data, listed)
    rows = pd.read_parquet(Path(ours.result["report"]).with_name("predictions.parquet"))
    right, their_right = rows.label == rows.predicted, rows.path.map(theirs.result["right"])
    wins, losses = int((right & ~their_right).sum()), int((~right & their_right).sum())
    chance = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    print(f"{sum(ours.result['examples'].values()):,} photos, of which {len(rows)} are held out")
    print(f"  accuracy  {right.mean():.3f} against {their_right.mean():.3f}: p = {chance:.2f}")
    ratio = ours.seconds / theirs.seconds
    print(f"  time      {ours.seconds:.0f} s against {theirs.seconds:.0f} s: {ratio:.2f}")
    in_backbone = 0.0
    for number, precision, rate in re.findall(
        r"Embedded ([\d,]+) .* in (\w+) on .* at ([\d.]+)", ours.messages
    ):
        in_backbone += int(number.replace(",", "")) / float(rate)
        ratio = float(rate) / theirs.result["rate"]
        print(f"  {precision:9} {rate} a second against {theirs.result['rate']:.1f}: {ratio:.2f}")
    print(f"  {in_backbone:.0f} s in the backbone; {_stages(ours)}", flush=True)
    return ours


def _stages(run: Timed) -> str:
    seconds = {name: stage["seconds"] for name, stage in run.result["stages"].items()}
    seconds["start"] = run.seconds - sum(seconds.values())
    return ", ".join(f"{name} {value:.1f}" for name, value in seconds.items())


def _retrain(what: str, first: Timed, data: Path, work: Path, *options: str) -> None:
    run = _cropline("run", data, work, "--set", "gate.significance=null", *options)
    share = run.seconds / first.seconds
    print(f"{what}: {run.result['embedded']} embedded, {run.seconds:.0f} s: {share:.2f}")
    print(f"  {_stages(run)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--python", help=pytorch.HELP)
    arguments = parser.parse_args()
    # The machine cache is moved for each run, and the downloads must not move with it.
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        python = arguments.python or pytorch.installed_in(scratch / "torch")
        hub.folder_of(DINOV2, hub.REVISIONS[DINOV2], with_weights=True)
        _compare(arguments.photos, scratch / "originals", python)

        data, later, work = scratch / "copies", scratch / "later", scratch / "work"
        photos.variants(arguments.photos, data, _PHOTOS + _PHOTOS // 100)
        for path in [p for p in data.glob("*/*") if int(p.stem) >= _PHOTOS]:
            os.renames(path, later / path.relative_to(data))
        first = _compare(data, work, python)
        shutil.copytree(later, data, dirs_exist_ok=True)
        _retrain("1% more photos", first, data, work)
        source, target, *_ = sorted(data.iterdir())
        for path in sorted(source.iterdir())[:15]:
            path.rename(target / path.name)
        _retrain("15 relabelled", first, data, work)
        _retrain("Another penalty", first, data, work, "--set", "model.regularization=100")


if __name__ == "__main__":
    main()
