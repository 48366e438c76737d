"""Fits the targets of `decision` on many splits of a folder's embeddings, and tests them."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts import embeddings
from components.core.artifacts.decisions import Decisions, Passing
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
_FALSE_ALARMS, _CAUGHT = 0.05, 0.9


def _split(
    head: Head, vectors: Vectors, labels: NDArray[Any], seed: int
) -> tuple[evidence.Evidence, evidence.Outcomes]:
    """Splits 0.6, 0.1 and 0.3. Returns the evidence as the Trainer has it, and the last part."""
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
    return gathered, evidence.Outcomes(logits[test], targets[test], test, familiar[test])


def _decided(head: Head, made: Decisions, test: evidence.Outcomes) -> tuple[Vectors, NDArray[Any]]:
    rule = deciding.Thresholds.of(made.rules[head.name])
    chances = special.softmax(test.logits / rule.temperature, axis=1)
    decided = deciding.decide(np, head.task, chances, test.familiarity, rule)
    return chances, decided["decision_index"]


def _trial(
    head: Head, name: str, gathered: evidence.Evidence, test: evidence.Outcomes
) -> dict[str, Any]:
    def on_test(**wanted: Any) -> tuple[Vectors, NDArray[Any]]:
        return _decided(head, fitting.fit(DecisionSettings(**wanted), [head], gathered), test)

    truth, number = test.targets.argmax(axis=1), head.classes.index(name)
    (chances, plain), recalling = on_test(), on_test(min_recall={name: _RECALL})[1] == number
    careful = on_test(accuracy=_ACCURACY)[1]
    rows = classification.table(head, [head.classes[n] for n in truth], chances)
    rows["group"] = test.groups
    return {
        "recall": recalling[truth == number].mean(),
        "precision": (truth[recalling] == number).mean(),
        "accuracy": (careful == truth)[careful >= 0].mean(),
        "answered": (careful >= 0).mean(),
        "unknown": (plain == deciding.UNKNOWN).mean(),
        "calibration gap": classification.score(head, rows).calibration_gap,
    }


def report(head: Head, vectors: Vectors, labels: NDArray[Any], name: str, splits: int) -> None:
    made = (_split(head, vectors, labels, seed) for seed in range(splits))
    trials = pd.DataFrame([_trial(head, name, *split) for split in made])
    print(
        f"A recall of {_RECALL} for {name}: met in {(trials.recall >= _RECALL).sum()} of {splits}"
    )
    print(f"An accuracy of {_ACCURACY}: met in {(trials.accuracy >= _ACCURACY).sum()} of {splits}")
    print(trials.agg(["mean", "min", "max"]).round(3).to_string())


def _passing_trial(
    head: Head, good: str, gathered: evidence.Evidence, test: evidence.Outcomes
) -> dict[str, float]:
    is_good, rates = test.targets.argmax(axis=1) == head.classes.index(good), {}
    for key, wanted in (("max_false_alarms", _FALSE_ALARMS), ("min_caught", _CAUGHT)):
        settings = DecisionSettings.model_validate({key: wanted})
        made = fitting.fit(settings, [head], gathered, Passing(output=head.name, good=[good]))
        assert made.passing
        chances, index = _decided(head, made, test)
        score = deciding.defect_score(np, head, made.passing, chances)
        failed = ~deciding.passes(np, score, index, made.passing.threshold)
        rates[f"{key}: false alarms"] = failed[is_good].mean()
        rates[f"{key}: caught"] = failed[~is_good].mean()
    return rates


def report_passing(
    head: Head, vectors: Vectors, labels: NDArray[Any], good: str, splits: int
) -> None:
    made = (_split(head, vectors, labels, seed) for seed in range(splits))
    trials = pd.DataFrame([_passing_trial(head, good, *split) for split in made])
    kept = (trials["max_false_alarms: false alarms"] <= _FALSE_ALARMS).sum()
    print(f"max_false_alarms {_FALSE_ALARMS}: met in {kept} of {splits}")
    caught = (trials["min_caught: caught"] >= _CAUGHT).sum()
    print(f"min_caught {_CAUGHT}: met in {caught} of {splits}")
    print(trials.agg(["mean", "min", "max"]).round(3).T.to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--class", dest="name", help="the class with a recall target")
    parser.add_argument("--good", help="the class that passes, to test those targets instead")
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        recipe, workspace = load_recipe(arguments.photos), Workspace(folder)
        stages = local.run(recipe, workspace, until="embedder").stages
        cut, stored = stages["transform"].outputs, stages["embedder"].outputs
        examples = EmbeddedExamples(
            cut["transformed_examples"], stored["embeddings"], recipe.training
        )
        # The backbone's own embedding, which finds unknown images, and solves quickly.
        width, [head] = embeddings.Embeddings.load(examples.embedded).own_width, examples.heads
        vectors = embeddings.read_vectors(examples.embedded, examples.index, width)
        name = arguments.good or arguments.name or head.classes[len(head.classes) // 2]
        labels = examples.targets(head).argmax(axis=1)
        (report_passing if arguments.good else report)(
            head, vectors, labels, name, arguments.splits
        )


if __name__ == "__main__":
    main()
