import numpy as np
import pytest

from cropline.demo import scenes
from tests.command import cropline


@pytest.mark.slow
def test_the_demo_reaches_its_accuracy(tmp_path):
    found = cropline("demo", "--json", cwd=tmp_path).json
    assert found["metrics"]["accuracy"] >= 0.95
    assert (found["blessed"], len(found["classes"]), sum(found["examples"].values())) == (
        True,
        10,
        1797,
    )
    boxes = [
        len(row["boxes"])
        for row in cropline("inspect", "workspace/demo/digits", "--json", cwd=tmp_path).json[
            "images"
        ]
    ]
    assert (min(boxes), max(boxes)) == (0, 5)


def test_no_digit_of_the_demo_is_in_two_scenes():
    found = scenes(np.arange(500) % 10, np.random.default_rng(0))
    assert sorted(digit for _, _, digits in found for digit in digits) == list(range(500))
