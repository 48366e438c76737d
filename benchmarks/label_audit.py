"""Sets the search for wrong labels beside cleanlab's, and times it up to 100,000 embeddings.

It needs cleanlab, which `make bench` installs.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from cleanlab.filter import find_label_issues
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import cross_val_predict

from components.core.artifacts.embeddings import Vectors
from components.core.recipe import load_recipe
from components.core.related import neighbours
from components.validator.labels import suspects
from components.validator.labels.examples import EmbeddedExamples
from pipelines import local
from pipelines.workspace import Workspace

_NOISE = 0.05
_TRIALS = 10


def _ours(vectors: Vectors, labels: NDArray[Any], groups: NDArray[Any]) -> NDArray[np.float64]:
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    logits = suspects.out_of_fold_logits("classification", vectors, targets, groups)
    return suspects.judge("classification", logits, targets).wrong


def _cleanlab(vectors: Vectors, labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Gives it the out-of-fold probabilities of a logistic regression with a tuned penalty."""
    search = LogisticRegressionCV(Cs=np.logspace(-4, 0, 9), scoring="neg_log_loss", max_iter=500)
    model = LogisticRegression(C=search.fit(vectors, labels).C_[0], max_iter=500)
    probabilities = cross_val_predict(model, vectors, labels, method="predict_proba")
    return np.asarray(find_label_issues(labels, probabilities, n_jobs=1))


def _f1(flagged: NDArray[np.bool_], wrong: NDArray[np.bool_]) -> float:
    return float(2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()))


def _find_noise(vectors: Vectors, labels: NDArray[Any], groups: NDArray[Any]) -> None:
    flagged = (_ours(vectors, labels, groups) > 0.5).mean(), _cleanlab(vectors, labels).mean()
    print("Unchanged labels: {:.1%} flagged, and by cleanlab {:.1%}".format(*flagged))
    for name, choices in (("any other class", labels.max()), ("the next class", 1)):
        print(f"{_NOISE:.0%} of the labels changed to {name}:")
        _trials(vectors, labels, groups, choices)


def _trials(vectors: Vectors, labels: NDArray[Any], groups: NDArray[Any], choices: int) -> None:
    trials, number, classes = [], round(_NOISE * len(labels)), labels.max() + 1
    for random in map(np.random.default_rng, range(_TRIALS)):
        wrong = random.permutation(len(labels)) < number
        given = (labels + wrong * random.integers(1, choices + 1, len(labels))) % classes
        chance = _ours(vectors, given, groups)
        among_top = wrong[np.argsort(-chance)[:number]].mean()
        trials.append((among_top, _f1(chance > 0.5, wrong), _f1(_cleanlab(vectors, given), wrong)))
    names = f"among the top {number}", "F1", "cleanlab's F1"
    for name, values in zip(names, np.transpose(trials), strict=True):
        print(f"  {name}: {values.mean():.3f}, from {values.min():.3f} to {values.max():.3f}")


def _time_at(size: int, vectors: Vectors, labels: NDArray[Any]) -> None:
    """Each made-up embedding is a real one with noise of the same strength."""
    random = np.random.default_rng(0)
    rows = random.integers(len(labels), size=size)
    made = (vectors[rows] + random.standard_normal((size, vectors.shape[1]), np.float32)) / 2**0.5
    started = time.perf_counter()
    _ours(made, labels[rows], np.arange(size))
    neighbours.nearest(made, made, np.arange(size), np.arange(size))
    seconds = time.perf_counter() - started
    print(f"{size:,} embeddings: {seconds:.1f} s, {1000 * seconds / size:.2f} ms each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    recipe = load_recipe(parser.parse_args().photos)
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(folder)
        stages = local.run(recipe, workspace).stages
        share = stages["label_audit"].seconds / sum(stage.seconds for stage in stages.values())
        print(f"The label audit took {share:.1%} of the stages' time.")
        outputs = stages["transform"].outputs | stages["embedder"].outputs
        folders = outputs["transformed_examples"], outputs["embeddings"]
        examples = EmbeddedExamples(*folders, recipe.training)
        vectors, labels = examples.vectors, examples.targets(examples.heads[0]).argmax(axis=1)
        _find_noise(vectors, labels, examples.index.group.to_numpy())
    for size in (10_000, 30_000, 100_000):
        _time_at(size, vectors, labels)


if __name__ == "__main__":
    main()
