import numpy as np
import pytest
from scipy import special

from components.core.artifacts.card import ModelCard
from cropline.exporting import calibration
from tests.data_sets import plain_head

SIZES = {"stem": 10, "early": 50, "middle": 200, "last": 1000}


@pytest.mark.parametrize(
    ("fragile", "chosen"),
    [
        (None, ["last", "middle", "early", "stem"]),
        ("early", ["last", "middle"]),
        ("last", ["last"]),  # The file must shrink, and its score then decides.
    ],
)
def test_layers_are_quantised_from_the_largest_until_one_changes_the_logits(fragile, chosen):
    # So sure that no probability changes by much.
    logits, noise = np.random.default_rng(0).normal(0, 20, (2, 32, 3))

    def run(layers):
        share = 0.1 if fragile in layers else 0.005 * len(layers)
        return {"probabilities": special.softmax(logits + share * noise, axis=1)}

    card = ModelCard(heads=[plain_head(["a", "b", "c"])])
    assert calibration.chosen_layers(SIZES, run, card) == chosen
