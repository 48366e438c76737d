"""Fits targets for recall and accuracy on many splits of a folder's embeddings, and tests them."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts import embeddings
from components.core.artifacts.embeddings import Vectors, unit_length
from components.core.artifacts.gallery import Gallery
from components.core.features.heads import Head
from components.core.inference.tasks import classification
from components.core.models import deciding, solver
from components.core.recipe import load_recipe
from components.core.recipe.gate import DecisionSettings
from components.trainer.decisions import evidence, fitting
from components.validator.labels.examples import EmbeddedExamples
from pipelines import local
from pipelines.workspace import Workspace

_RECALL, _ACCURACY = 0.95, 0.98


def _trial(
    head: Head, vectors: Vectors, labels: NDArray[Any], name: str, seed: int
) -> dict[str, Any]:
    """Splits 0.6, 0.1 and 0.3, and fits as the Trainer does: on out-of-fold train, and on val."""
    order = np.random.default_rng(seed).permutation(len(labels))
    train, val, test = np.split(order, [round(share * len(order)) for share in (0.6, 0.7)])
    inputs = solver.Scaling.of(vectors[train]).applied(vectors.copy())
    targets, ones = np.eye(head.width, dtype=np.float32)[labels], np.ones(len(labels), np.float32)
    problem = solver.Problem(head.task, inputs, targets, ones).rows(train)
    parameters = solver.solve(problem, penalty := solver.penalty_from_sample(problem, train))
    logits = inputs @ parameters[:-1] + parameters[-1]
    logits[train] = solver.out_of_fold_logits(problem, penalty, train)
    gallery = Gallery(pd.DataFrame({"group": train.astype(str)}), unit_length(vectors[train]))
    familiar = evidence.familiarity(gallery, vectors, list(map(str, range(len(labels)))))
    known = np.concatenate([train, val])
    outcomes = evidence.Outcomes(logits[known], targets[known], known, familiar[known])
    gathered = evidence.Evidence([], {head.name: outcomes}, gallery, familiar[known])

    def on_test(**wanted: Any) -> tuple[Vectors, NDArray[Any]]:
        settings = DecisionSettings(calibrate=True, unknown=0.02, **wanted)
        rule = deciding.Thresholds.of(fitting.fit(settings, [head], gathered).rules[head.name])
        chances = special.softmax(logits[test] / rule.temperature, axis=1)
        return chances, deciding.decide(np, head.task, chances, familiar[test], rule)[
            "decision_index"
        ]

    truth, number = labels[test], head.classes.index(name)
    (chances, plain), recalling = on_test(), on_test(min_recall={name: _RECALL})[1] == number
    careful = on_test(accuracy=_ACCURACY)[1]
    rows = classification.table(head, [head.classes[n] for n in truth], chances).assign(group=test)
    return {
        "recall": recalling[truth == number].mean(),
        "precision": (truth[recalling] == number).mean(),
        "accuracy": (careful == truth)[careful >= 0].mean(),
        "answered": (careful >= 0).mean(),
        "unknown": (plain == deciding.UNKNOWN).mean(),
        "calibration gap": classification.score(head, rows).calibration_gap,
    }


def report(head: Head, vectors: Vectors, labels: NDArray[Any], name: str, splits: int) -> None:
    trials = pd.DataFrame([_trial(head, vectors, labels, name, seed) for seed in range(splits)])
    print(
        f"A recall of {_RECALL} for {name}: met in {(trials.recall >= _RECALL).sum()} of {splits}"
    )
    print(f"An accuracy of {_ACCURACY}: met in {(trials.accuracy >= _ACCURACY).sum()} of {splits}")
    print(trials.agg(["mean", "min", "max"]).round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--class", dest="name", help="the class with a recall target")
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        recipe, workspace = load_recipe(arguments.photos), Workspace(folder)
        stages = local.run(recipe, workspace, until="embedder").stages
        cut, stored = stages["transform"].outputs, stages["embedder"].outputs
        examples = EmbeddedExamples(
            cut["transformed_examples"], stored["embeddings"], recipe.training
        )
        vectors, [head] = embeddings.read_vectors(examples.embedded, examples.index), examples.heads
        name = arguments.name or head.classes[len(head.classes) // 2]
        report(head, vectors, examples.targets(head).argmax(axis=1), name, arguments.splits)


if __name__ == "__main__":
    main()
