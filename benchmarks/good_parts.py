"""Measures a model of good parts: beside anomalib, with labelled defects, and with more images.

Each set is FOLDER:CLASS, where CLASS names the folders of good parts. An image in any other folder
is a defect of that folder's kind. Copies, such as one part under several lights, share a split.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks import pytorch
from components.core.images import appearance
from components.core.related import groups

_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png"}
_LIMIT = 0.05  # Of false alarms.


def _listed(given: str, seed: int) -> pd.DataFrame:
    """Returns the images in random order. Each has its `kind`, and a `side`: train or test."""
    folder, _, good = given.rpartition(":")
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in _SUFFIXES)
    # The images lie at the good parts' depth. Any below that are masks.
    depth = next(len(path.parts) for path in paths if path.parent.name == good)
    rows = pd.DataFrame({"path": [path for path in paths if len(path.parts) == depth]})
    rows["kind"] = ["good" if path.parent.name == good else path.parent.name for path in rows.path]
    thumbnails = [appearance.of(Image.open(path)).thumbnail for path in rows.path]
    names = list(map(str, rows.path))
    table = pa.table({"digest": names, "group": names, "thumbnail": thumbnails})
    numbers = pd.factorize(groups.of_images(table).group)[0]
    draws = np.random.default_rng(seed).random(len(rows))[numbers]
    rows["side"] = np.where(draws < 0.6, "train", "test")
    return rows.sample(frac=1, random_state=seed)


def _some(rows: pd.DataFrame, side: str, are_good: bool, most: int) -> pd.DataFrame:
    return rows[(rows.side == side) & ((rows.kind == "good") == are_good)][:most]


def _lay_out(folder: Path, *parts: pd.DataFrame) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    for row in pd.concat(parts).itertuples():
        (place := folder / row.side / row.kind).mkdir(parents=True, exist_ok=True)
        shutil.copy(row.path, place / f"{row.Index}{row.path.suffix}")
    return folder


def _timed(*command: object) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode not in (0, 3):  # With 3, the gate has refused the model.
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, done.stdout


def _run(parts: Path, workspace: Path) -> tuple[float, Any]:
    """Times the whole of `cropline run`, with its audits, gate and report."""
    command = Path(sys.executable).with_name("cropline"), "run", parts, "--json"
    seconds, printed = _timed(*command, "--workspace", workspace, "--set=data.split={val: 0}")
    return seconds, json.loads(printed)


def _predictions(report: str) -> pd.DataFrame:
    return pd.read_parquet(Path(report).with_name("predictions.parquet"))


def against_anomalib(options: argparse.Namespace, work: Path) -> None:
    python, table = options.python or pytorch.installed_in(work / "anomalib", "anomalib"), {}
    for number, given in enumerate(options.sets):
        rows = _listed(given, options.seed)
        test = (_some(rows, "test", are_good, options.test) for are_good in (True, False))
        parts = _lay_out(work / "parts", _some(rows, "train", True, options.train), *test)
        seconds, result = _run(parts, work / f"workspace{number}")
        script = Path(__file__).with_name("anomalib_script.py")
        their_seconds, printed = _timed(python, script, parts, options.backbone)
        ours, theirs = _predictions(result["report"]), json.loads(printed.splitlines()[-1])
        table[given] = {
            "AUROC": roc_auc_score(ours.is_defect, ours.defect_score),
            "anomalib's": roc_auc_score(ours.is_defect, ours.path.map(theirs["scores"])),
            "caught": 1 - ours.passed[ours.is_defect].mean(),
            "false alarms": 1 - ours.passed[~ours.is_defect].mean(),
            "seconds": seconds,
            "anomalib's seconds": their_seconds,
            "of which fitting": theirs["fitted"],
        }
        print(given, pd.Series(table[given]).to_json(double_precision=3), flush=True)
    results = pd.DataFrame(table)
    print(results.assign(mean=results.mean(axis=1)).T.round(3).to_string())


def with_labels(options: argparse.Namespace, work: Path) -> None:
    """Leaves each kind out of train in turn. Both scores get the same false alarms on test."""
    import cropline

    rows, trials = _listed(options.sets[0], options.seed), []
    good, defects = (_some(rows, "train", side, options.train) for side in (True, False))
    test = [_some(rows, "test", are_good, options.test) for are_good in (True, False)]
    settings, alone = ["data.split={val: 0}", "decision.good=good"], None

    def judged(labelled: pd.DataFrame) -> pd.DataFrame:
        recipe = cropline.load_recipe(_lay_out(work / "parts", good, labelled, *test), settings)
        # No model is pushed, so none is compared with another.
        result = cropline.run(recipe, work / "workspace", until="evaluator")
        table = _predictions(str(result.report))
        is_bad = np.array(sorted({*table.label, *labelled.kind})) != "good"
        return table.assign(classifier=np.stack(table.probabilities)[:, is_bad].sum(axis=1))

    for kind in options.kinds or sorted(set(test[1].kind)):
        for name, most in {"0": 0, "5": 5, "20": 20, "all": None}.items():
            labelled = defects[defects.kind != kind][:most]
            table = judged(labelled) if len(labelled) or alone is None else alone
            alone = table if alone is None else alone
            trial = {"labelled": name, "false alarms": 1 - table.passed[~table.is_defect].mean()}
            trial["caught as served"] = 1 - table.passed[table.is_defect].mean()
            for score in ["defect_score", *["classifier"] * bool(len(labelled))]:
                fails = table[score] > table[score][~table.is_defect].quantile(1 - _LIMIT)
                trial[f"left out: {score}"] = fails[table.label == kind].mean()
                trial[f"others: {score}"] = fails[table.is_defect & (table.label != kind)].mean()
            trials.append(trial)
            print(kind, len(labelled), pd.Series(trial).to_json(double_precision=2), flush=True)
    print(pd.DataFrame(trials).groupby("labelled", sort=False).mean().round(2).to_string())


def tenfold(options: argparse.Namespace, work: Path) -> None:
    rows = _listed(options.sets[0], options.seed)
    test = [_some(rows, "test", are_good, options.test) for are_good in (True, False)]
    good = rows[rows.kind == "good"].drop(test[0].index).assign(side="train")
    for size in (options.train, 10 * options.train):
        seconds, result = _run(_lay_out(work / "parts", good[:size], *test), work / f"{size}")
        [model] = (work / f"{size}").glob("pipeline/trainer/model/*")
        sizes = {path: path.stat().st_size / 1e6 for path in model.rglob("*") if path.is_file()}
        lists = sum(own for path, own in sizes.items() if "assets.extra" in path.parts)
        print(
            f"{len(good[:size]):,} good parts: {seconds:.0f} s, a model of "
            f"{sum(sizes.values()) - lists:.1f} MB with {lists:.1f} MB in assets.extra, and an "
            f"AUROC of {result['metrics']['auroc']:.3f}"
        )


def over_splits(options: argparse.Namespace, work: Path) -> None:
    """Fits the memory and the threshold on many splits of the good parts, and tests the rest."""
    import cropline
    from components.core.artifacts import embeddings
    from components.core.artifacts.decisions import Passing
    from components.core.artifacts.transformed import Transformed
    from components.trainer.decisions import images, passing, patch_score
    from components.trainer.patch_memory import PatchMemory

    for given in options.sets:
        rows = _listed(given, options.seed)
        good = rows[rows.kind == "good"][: options.train + options.test].assign(side="train")
        settings = ["data.split={val: 0}", f"image.size={options.size}"]
        recipe = cropline.load_recipe(_lay_out(work / "parts", good), settings)
        outputs = cropline.run(recipe, tempfile.mkdtemp(dir=work), until="embedder").outputs
        cut, stored = outputs["transformed_examples"], outputs["embeddings"]
        index, depths = embeddings.read_index(stored), embeddings.Embeddings.load(stored).patches
        patches = list(embeddings.read_patches(stored, index, depths))
        parts, trials = images.described(cut, Transformed.load(cut), "train", ()), []
        numbers = pd.factorize(parts.group)[0]

        def read(some: pd.DataFrame, patches: list[Any] = patches) -> list[Any]:
            return [patches[number] for number in some.index]

        for seed in range(options.splits):
            draws = np.random.default_rng(seed).random(len(parts))[numbers]
            is_train = draws < options.train / (options.train + options.test)
            strangeness = PatchMemory.of(parts[is_train], read).strangeness(parts, read)
            score = patch_score.fit(strangeness[is_train], np.zeros(is_train.sum(), "f4"), 0)
            scores = (strangeness @ np.array(score.depths) + score.offset).astype(np.float32)
            known = passing.Parts(scores[is_train], is_train[is_train], numbers[is_train])
            rule = Passing(output="label", good=["good"], patches=score)
            rule, _ = passing.fit(recipe.training.decision, rule, known)
            fails = pd.Series(scores > rule.threshold, numbers)[~is_train]
            trials.append((fails.mean(), fails.groupby(level=0).mean().mean(), rule.odd_parts > 0))
        rates, by_group, are_refused = np.transpose(trials)
        print(
            f"{given}: {_LIMIT} holds in {(rates <= _LIMIT).sum()} of {len(rates)} splits, with a "
            f"mean of {rates.mean():.3f}. Counting each group once, it holds in "
            f"{(by_group <= _LIMIT).sum()}. Odd parts set the threshold in "
            f"{are_refused.sum():.0f}.",
            flush=True,
        )


def main() -> None:
    measures = {"anomalib": against_anomalib, "labels": with_labels, "tenfold": tenfold}
    measures["splits"] = over_splits
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("sets", nargs="+", metavar="FOLDER:CLASS")
    parser.add_argument("--train", type=int, default=200, help="the most good parts, and defects")
    parser.add_argument("--test", type=int, default=150, help="the same, for test")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--size", type=int, default=224, help="in pixels, for `splits`")
    parser.add_argument("--kinds", nargs="+", help="those to leave out; by default each")
    parser.add_argument("--python", help="that of an environment with anomalib")
    parser.add_argument("--backbone", default="wide_resnet50_2", help="anomalib's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[options.measure](options, Path(folder))


if __name__ == "__main__":
    main()
