"""Sets the whole of `cropline run` beside an expert's PyTorch script, and then times retraining.

Both have their weights downloaded, and get the default split. Each first run of cropline starts
with an empty machine cache, so it converts the backbone. `--parts` chooses among:

    originals   both sides on the photos as they are
    pytorch     both sides on `--count` variants of them
    updates     cropline's first run on those, and each kind of later run as a share of it
    tenfold     the same, on ten times as many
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

_PARTS = "originals", "pytorch", "updates", "tenfold"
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


def _compare(ours: Timed, data: Path, work: Path, python: str) -> None:
    (listed := work / "images.json").write_text(
        json.dumps(_cropline("inspect", data, work).result["images"])
    )
    theirs = _timed(python, Path(__file__).with_name("pytorch_script.py"), data, listed)
    rows = pd.read_parquet(Path(ours.result["report"]).with_name("predictions.parquet"))
    right, their_right = rows.label == rows.predicted, rows.path.map(theirs.result["right"])
    wins, losses = int((right & ~their_right).sum()), int((~right & their_right).sum())
    chance = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    print(f"Against the script, with {len(rows)} photos held out")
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
    print(f"  {in_backbone:.0f} s in the backbone", flush=True)


def _stages(run: Timed) -> str:
    seconds = {name: stage["seconds"] for name, stage in run.result["stages"].items()}
    seconds["start"] = run.seconds - sum(seconds.values())
    return ", ".join(f"{name} {value:.1f}" for name, value in seconds.items())


def _first(data: Path, work: Path) -> Timed:
    run = _cropline("run", data, work)
    print(f"A first run on {sum(run.result['examples'].values()):,} photos: {run.seconds:.1f} s")
    print(f"  {_stages(run)}", flush=True)
    return run


def _updates(first: Timed, data: Path, later: Path, work: Path) -> None:
    def again(what: str, *options: str) -> None:
        run = _cropline("run", data, work, *options)
        share = run.seconds / first.seconds
        print(f"{what}: {run.result['embedded']} embedded, {run.seconds:.1f} s: {share:.1%}")
        print(f"  {_stages(run)}", flush=True)

    again("Unchanged")
    # The gate still compares, but wrong labels mustn't end the benchmark with a refusal.
    lenient = "--set", "gate.significance=null"
    shutil.copytree(later, data, dirs_exist_ok=True)
    again("1% more photos", *lenient)
    source, target, *_ = sorted(data.iterdir())
    for path in sorted(source.iterdir())[:15]:
        path.rename(target / path.name)
    again("15 relabelled", *lenient)
    again("Another penalty", *lenient, "--set", "model.regularization=100")


def _variants(originals: Path, count: int, folder: Path) -> tuple[Path, Path]:
    """Writes so many photos into one folder, and 1% more into another."""
    data, later = folder / "photos", folder / "later"
    photos.variants(originals, data, count + count // 100)
    for path in [p for p in data.glob("*/*") if int(p.stem) >= count]:
        os.renames(path, later / path.relative_to(data))
    return data, later


def main() -> None:
    layout = argparse.RawTextHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--python", help=pytorch.HELP)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS[:3])
    parser.add_argument("--count", type=int, default=2500)
    arguments = parser.parse_args()
    parts, python = set(arguments.parts), arguments.python
    # The machine cache is moved for each run, and the downloads must not move with it.
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if not python and parts & {"originals", "pytorch"}:
            python = pytorch.installed_in(scratch / "torch")
        hub.folder_of(DINOV2, hub.REVISIONS[DINOV2], with_weights=True)
        if "originals" in parts:
            work = scratch / "originals"
            _compare(_first(arguments.photos, work), arguments.photos, work, python)
        if parts & {"pytorch", "updates"}:
            data, later = _variants(arguments.photos, arguments.count, work := scratch / "variants")
            first = _first(data, work)
            if "pytorch" in parts:
                _compare(first, data, work, python)
            if "updates" in parts:
                _updates(first, data, later, work)
        if "tenfold" in parts:
            data, later = _variants(arguments.photos, 10 * arguments.count, work := scratch / "ten")
            _updates(_first(data, work), data, later, work)


if __name__ == "__main__":
    main()
