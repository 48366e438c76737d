"""Measures how often drift is found in samples of ordinary and of spoilt photos.

It trains on some of a folder's photos, and draws the samples from the others. Each way of spoiling
them is taken at its least strength that costs 5 points of accuracy.
"""

import argparse
import io
import random
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

import cropline
from components.core.artifacts import held_out_photos
from components.core.artifacts.card import extra
from components.core.drift import looks, photos
from components.core.drift.comparison import Reference
from components.core.images.geometry import whole
from components.core.inference.held_out import Example

_SAMPLE, _LOSS = 100, 0.05
_CLIPS, _FRAMES = 16, 10
Change = Callable[[Image.Image], Image.Image]


def _blurred(picture: Image.Image, strength: float) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(strength * min(picture.size)))


def _scaled(picture: Image.Image, *gains: float) -> Image.Image:
    return Image.fromarray((np.asarray(picture) * gains).round().clip(0, 255).astype(np.uint8))


def _darker(picture: Image.Image, strength: float) -> Image.Image:
    return _scaled(picture, 1 - strength)


def _tinted(picture: Image.Image, strength: float) -> Image.Image:
    return _scaled(picture, 1 + strength, 1, 1 - strength)


def _panned(picture: Image.Image, frame: int) -> Image.Image:
    """Moves a window by half a percent of the picture in each frame."""
    left, top = np.multiply(picture.size, frame / 200)
    return picture.crop((left, top, left + 0.95 * picture.width, top + 0.95 * picture.height))


# Each has its strengths, and the measures that would name it rightly.
_FAULTS = {
    "blur": (_blurred, [0.003, 0.006, 0.01, 0.015, 0.022, 0.032, 0.05], ["sharpness"]),
    "darker": (_darker, [0.3, 0.5, 0.7, 0.82, 0.9, 0.95, 0.97], ["brightness"]),
    "colour cast": (_tinted, [0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0], ["redness", "blueness"]),
}


def _changed(path: Path, change: Change, quality: int = 95) -> bytes:
    change(Image.open(path).convert("RGB")).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


class Trials:
    """Keeps the model and its answers in `folder`, so that a second run only draws the samples."""

    def __init__(self, folder: Path, samples: int) -> None:
        self._folder, self._samples = folder, samples
        self._model = cropline.load(folder / "workspace")
        self._card = self._model.card
        self.reference = Reference(self._card, held_out_photos.load(extra(self._model.path)))

    def pool(self, name: str, paths: list[Path], read: Callable[[Path], bytes]) -> pd.DataFrame:
        if not (kept := self._folder / f"{name}.parquet").exists():
            rows = pd.concat(map(self._row, map(read, paths)), ignore_index=True)
            labels = pd.Series([path.parent.name for path in paths])
            passing = self._card.passing
            right = rows.failed != labels.isin(passing.good) if passing else rows.answer == labels
            rows.assign(right=right).to_parquet(kept)
        return pd.read_parquet(kept)

    def _row(self, data: bytes) -> pd.DataFrame:
        image = self._card.picture(data).as_servable()
        said = photos.answered(self._card, self._model.served.predict([Example(image, whole(""))]))
        return said.assign(**looks.of(image, [whole("")])[0])

    def drawn(self, *parts: tuple[pd.DataFrame, int]) -> Iterator[pd.DataFrame]:
        for seed in range(self._samples):
            yield pd.concat([pool.sample(size, random_state=seed) for pool, size in parts])

    def clips(self, frames: pd.DataFrame, number: int) -> Iterator[pd.DataFrame]:
        for seed in range(self._samples):
            chosen = np.random.default_rng(seed).choice(_CLIPS, number, replace=False)
            yield frames[np.isin(frames.index // _FRAMES, chosen)]

    def figures(
        self, samples: Iterable[pd.DataFrame], causes: Iterable[str] = ()
    ) -> dict[str, float]:
        trials = []
        for rows in samples:
            drift = self.reference.compare(
                rows.drop(columns="right").assign(group=range(len(rows)))
            )
            [output], likeliest = drift.outputs.values(), drift.looks[0]
            error = (output.estimated_accuracy or np.nan) - rows.right.mean()
            trials.append(
                {
                    "scenes": drift.scenes,
                    "accuracy": rows.right.mean(),
                    "drifted": drift.drifted,
                    "cause named": likeliest.moved and likeliest.name in causes
                    if causes
                    else np.nan,
                    "estimate's bias": error,
                    "its mean error": abs(error),
                }
            )
        return dict(pd.DataFrame(trials).mean())


def _at_a_loss(
    trials: Trials, name: str, paths: list[Path], before: float
) -> tuple[float, pd.DataFrame]:
    """Returns the least strength that costs enough, or else the strongest, and its pool."""
    spoil, strengths, _ = _FAULTS[name]

    def pool(strength: float) -> pd.DataFrame:
        change = partial(spoil, strength=strength)
        return trials.pool(f"{name} {strength}", paths, partial(_changed, change=change))

    place = bisect_left(strengths[:-1], True, key=lambda s: before - pool(s).right.mean() >= _LOSS)
    return strengths[place], pool(strengths[place])


def report(trials: Trials, paths: list[Path], spoilt: int, others: list[Path]) -> None:
    ordinary = trials.pool("ordinary", paths, Path.read_bytes)
    mild = partial(_changed, change=lambda picture: _scaled(picture, 1.05), quality=90)
    harmless = trials.pool("harmless", paths, mild)
    numbers = iter(np.tile(range(_FRAMES), _CLIPS))
    clips = [path for path in paths[:_CLIPS] for _ in range(_FRAMES)]
    frames = trials.pool(
        "frames", clips, lambda p: _changed(p, partial(_panned, frame=next(numbers)))
    )
    unrelated = trials.pool("unrelated", others, Path.read_bytes)
    unrelated["right"] = unrelated.get("failed", False)
    samples = {
        "ordinary": trials.drawn((ordinary, _SAMPLE)),
        "5% brighter, saved again": trials.drawn((harmless, _SAMPLE)),
        f"all {len(harmless)} of those": [harmless],
        f"4 clips of {_FRAMES} frames": trials.clips(frames, 4),
        "a fifth unrelated": trials.drawn((ordinary, _SAMPLE * 4 // 5), (unrelated, _SAMPLE // 5)),
    }
    table = {name: trials.figures(own) for name, own in samples.items()}
    before = ordinary.right[:spoilt].mean()
    for name, (_, _, causes) in _FAULTS.items():
        strength, pool = _at_a_loss(trials, name, paths[:spoilt], before)
        title = f"{name} {strength:g}, which costs {100 * (before - pool.right.mean()):.1f} points"
        table[title] = trials.figures(trials.drawn((pool, _SAMPLE)), causes)
    print(f"Against {len(trials.reference.rows)} held-out photos:")
    print(pd.DataFrame(table).T.round(3).to_string(na_rep=""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders; one alone is of good parts")
    parser.add_argument("unrelated", type=Path, help="a folder with JPEGs of something else")
    parser.add_argument("folder", type=Path, help="where the model and its answers are kept")
    parser.add_argument("--train", type=int, default=500, help="photos, of which 30%% are held out")
    parser.add_argument("--pool", type=int, default=300, help="other photos, to draw from")
    parser.add_argument("--spoilt", type=int, default=160, help="how many of those are spoilt")
    parser.add_argument("--samples", type=int, default=200)
    arguments = parser.parse_args()
    paths, others = sorted(arguments.photos.glob("*/*")), sorted(arguments.unrelated.rglob("*.jpg"))
    for own in (paths, others):
        random.Random(0).shuffle(own)
    if not (arguments.folder / "workspace/serving").exists():
        for path in paths[: arguments.train]:
            (target := arguments.folder / "photos" / path.parent.name).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(path, target / path.name)
        split = "data.split={train: 0.7, val: 0.3, test: 0}"
        recipe = cropline.load_recipe(arguments.folder / "photos", [split])
        cropline.run(recipe, arguments.folder / "workspace")
    pool = paths[arguments.train :][: arguments.pool]
    report(Trials(arguments.folder, arguments.samples), pool, arguments.spoilt, others[:50])


if __name__ == "__main__":
    main()
