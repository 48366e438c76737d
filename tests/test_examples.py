import runpy
import sys
from pathlib import Path

import pytest

from tests.data_sets import QUICK

pytestmark = pytest.mark.slow


def test_tfxs_own_components_take_our_examples_and_our_model(shape_photos, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(shape_photos), str(tmp_path), *QUICK])
    runpy.run_path(str(Path(__file__).parents[1] / "examples/plain_tfx.py"), run_name="__main__")
    # Only once TFX has been imported, which makes up for what this TFDV misses in tfx-bsl.
    import tensorflow_data_validation as tfdv
    import tensorflow_model_analysis as tfma

    found = tmp_path.rglob("FeatureStats.pb")
    splits = [tfdv.load_stats_binary(str(path)).datasets[0] for path in found]
    val, train = sorted(split.num_examples for split in splits)
    assert val + train == 75
    [labels] = [f.string_stats for f in splits[0].features if f.path.step == ["image/class/text"]]
    assert {value.value for value in labels.top_values} == {"red", "green", "blue"}
    [evaluation] = tmp_path.glob("Evaluator/evaluation/*")
    metrics = tfma.load_eval_result(str(evaluation)).get_metrics_for_slice()
    assert {name: m["doubleValue"] for name, m in metrics.items()} == {
        "example_count": val,
        "exact_match": 1,
    }
