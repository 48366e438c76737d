"""Sets the default model beside that of an earlier release, on the same three splits."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats
from sklearn.metrics import cohen_kappa_score

_SPLITS = (1, 2, 3)
_SHARES = "data.split={train: 0.7, val: 0, test: 0.3}"
_THIS = Path(__file__).parents[1]
# It uses only what the manual shows, so that any release can run it.
_RUNS = """
import json, sys, cropline
for target, settings, workspace in json.loads(sys.argv[1]):
    result = cropline.run(cropline.load_recipe(target, settings), workspace, until="evaluator")
    print(result.report, flush=True)
"""


def _reports(checkout: Path, runs: list[tuple[str, list[str], str]]) -> list[Path]:
    command = [sys.executable, "-P", "-c", _RUNS, json.dumps(runs)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return [Path(line) for line in done.stdout.splitlines()[-len(runs) :]]


def _answers(reports: list[Path]) -> pd.DataFrame:
    """Returns each held-out example's label and answer, by output, split and example."""
    tables = [
        pd.read_parquet(path).assign(output=path.stem.partition("-")[2], round=number)
        for number, report in enumerate(reports)
        for path in report.parent.glob("predictions*.parquet")
    ]
    rows = pd.concat(tables).set_index(["output", "round", "path", "xmin", "ymin", "xmax", "ymax"])
    return rows[["label", "predicted"]]


def _compare(target: Path, release: Path, ordered: list[str], scratch: str) -> list[float]:
    """Prints a line for each output, and returns their gains."""

    def answers(checkout: Path, *settings: str) -> pd.DataFrame:
        workspace = f"{scratch}/{'now' if checkout == _THIS else 'before'}"
        each = [[_SHARES, f"data.split_version={split}", *settings] for split in _SPLITS]
        return _answers(_reports(checkout, [(str(target), own, workspace) for own in each]))

    both, gains = answers(_THIS).join(answers(release).predicted.rename("before"), how="inner"), []
    for output, rows in both.groupby("output"):
        now, before = rows.predicted == rows.label, rows.before == rows.label
        gains.append(now.mean() - before.mean())
        # An image may be held out in several splits, and counts once.
        changes = (now.astype(int) - before).groupby("path").sum()
        chance = stats.binomtest((changes > 0).sum(), max((changes != 0).sum(), 1)).pvalue
        print(
            f"{target.stem} {output}: {now.mean():.3f} against {before.mean():.3f} on "
            f"{len(rows):,} answers, {100 * gains[-1]:+.1f} points (sign test: p = {chance:.3f})",
            flush=True,
        )
        if output in ordered:
            setting = f"outputs.{output}.order={sorted(set(rows.label))}"
            graded = answers(_THIS, setting).loc[output]
            print(f"  kappa with an order {_kappa(graded):.3f}, without {_kappa(rows):.3f}")
    return gains


def _kappa(rows: pd.DataFrame) -> Any:
    return cohen_kappa_score(rows.label, rows.predicted, weights="quadratic")


def _time(target: Path, release: Path, turns: int) -> None:
    """Times whole first runs in turn. A first turn lets each side convert its backbone."""
    seconds: dict[Path, list[float]] = {_THIS: [], release: []}
    for _ in range(turns + 1):
        for checkout, own in seconds.items():
            with tempfile.TemporaryDirectory() as workspace:
                started = time.perf_counter()
                _reports(checkout, [(str(target), [], workspace)])
                own.append(time.perf_counter() - started)
    now, before = (statistics.median(own[1:]) for own in seconds.values())
    print(f"{target.stem}: {now:.0f} s against {before:.0f} s, or {now / before:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of that release")
    parser.add_argument("targets", type=Path, nargs="+", help="folders of images, or recipes")
    parser.add_argument("--ordered", nargs="*", default=[], help="outputs whose classes sort")
    parser.add_argument("--time", type=int, metavar="TURNS", help="times the runs instead")
    given, gains = parser.parse_args(), []
    for target in (target.resolve() for target in given.targets):
        if given.time:
            _time(target, given.release.resolve(), given.time)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            gains += _compare(target, given.release.resolve(), given.ordered, scratch)
    if gains:
        print(f"Mean gain: {100 * statistics.mean(gains):+.1f} points")


if __name__ == "__main__":
    main()
