"""Over random decision rules, every way of using a model gives the answers that were judged."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

import cropline
from components.core.images.geometry import whole
from components.core.inference.held_out import Example
from components.core.inference.preprocessing import Preprocessing
from components.core.inference.served import request_for
from cropline.exporting.formats import FORMATS
from tests.data_sets import COLOURS, FROZEN, encoded, shapes, write
from tests.server import serving
from tests.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.long]

SHARES = st.floats(0.7, 0.99).map(lambda share: round(share, 2))
BY_CLASS = st.dictionaries(st.sampled_from(sorted(COLOURS)), SHARES, min_size=1, max_size=2)
RULES = st.fixed_dictionaries(
    {"min_recall": BY_CLASS, "unknown": st.sampled_from([0.3, 0.02, "null"])},
    optional={"min_precision": BY_CLASS, "accuracy": SHARES, "calibrate": st.booleans()},
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A quarter of the labels are wrong, so that the thresholds have work to do."""
    root = tmp_path_factory.mktemp("answers")
    for split, first in (("train", 0), ("test", 40)):
        shapes(root / "photos" / split, per_class=40 if split == "train" else 16, first=first)
        for name, other in (("red", "blue"), ("blue", "green"), ("green", "red")):
            for path in sorted(root.glob(f"photos/{split}/{name}/[0-9]*"))[::4]:
                write(path.parents[1], {f"{other}/{name}{path.name}": path.read_bytes()})
                path.unlink()
    return root


def run(root, rule):
    given = [f"decision.{key}={value}" for key, value in rule.items()]
    recipe = cropline.load_recipe(root / "photos", [*FROZEN, *given])
    return cropline.run(recipe, root / "workspace", accept="any rule is wanted here")


@pytest.fixture(scope="module")
def server(root):
    run(root, {})
    with serving("--workspace", root / "workspace", cwd=root) as client:
        yield client


def test_all_give_the_same_answers_and_the_metrics_are_of_these(root, server, tmp_path_factory):
    kinds = set()

    @settings(max_examples=4, phases=[Phase.generate])
    @given(RULES)
    def check(rule):
        result = run(root, rule)
        judged = pd.read_parquet(f"{result.output('evaluator', 'evaluation')}/predictions.parquet")
        paths = [root / "photos" / path for path in judged.path]
        rows = pd.DataFrame(cropline.predict(paths, root / "workspace"))
        answers = rows.decision.fillna(rows.abstained).tolist()
        assert judged.decision.fillna(judged.abstained).tolist() == answers
        kinds.update(rows.abstained.dropna())
        kinds.update(["claimed"] * (rows.decision.fillna(rows.label) != rows.label).any().item())

        served = rows.decision.fillna(rows.label)
        wanted = {
            "accuracy": metrics.accuracy_score(judged.label, served),
            "balanced_accuracy": metrics.balanced_accuracy_score(judged.label, served),
            "macro_f1": metrics.f1_score(judged.label, served, average="macro"),
            "answered": rows.decision.notna().mean(),
        }
        evaluated = cropline.evaluate(root / "photos/test", root / "workspace")
        for reported in (result, evaluated):
            assert {name: reported.metrics[name] for name in wanted} == pytest.approx(wanted)
            confusion = reported.evaluation.outputs["label"].confusion
            assert {(a, b): n for a, b, n in confusion} == dict(
                served.groupby([judged.label, served]).size()
            )

        def ask(files):
            return server.post("/predict", files=[("image", path.read_bytes()) for path in files])

        version = str(result.version.number)
        eventually(lambda: ask(paths[:1]).headers["Cropline-Version"] == version)
        assert [row["decision"] or row["abstained"] for row in ask(paths).json()] == answers

        card, folder = result.version.card, tmp_path_factory.mktemp("exports")
        photos = [path.read_bytes() for path in paths]
        # LiteRT's own resizing is within two levels, which can move a photo across a threshold.
        views = Preprocessing(card)(photos, [whole("")] * len(photos)).astype(np.uint8)
        resized = [encoded(Image.fromarray(view), "PNG") for view in views]
        names = np.array(["unknown", "unsure", *card.heads[0].classes])
        for kind, export in FORMATS.items():
            images = resized if kind == "tflite" else photos
            request = request_for(card, [Example(image, whole("")) for image in images])
            outputs = export(result.model, f"{folder}/model.{kind}", False, None).call(*request)
            assert names[outputs["decision_index"] + 2].tolist() == answers, kind

    check()
    assert kinds == {"claimed", "unsure", "unknown"}
