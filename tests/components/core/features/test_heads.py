import pytest
import tensorflow as tf

from components.core.features import tensors
from components.core.features.heads import Head, target_array
from components.core.features.values import Feature
from components.core.storage import records


@pytest.mark.parametrize(
    ("task", "dtype", "shape", "classes", "labels"),
    [
        ("classification", "string", (), ["b", "é"], [["é"], ["b"], ["unknown"], ["é"]]),
        ("classification", "int64", (), ["10", "2"], [[2], [10]]),
        ("classification", "float32", (), ["1", "3"], [[3.0], [1.0]]),
        ("multi_label", "string", (None,), ["a", "b", "c"], [["c", "a", "a"], [], ["b", "x"]]),
        ("regression", "float32", (), [], [[0.5], [-3.0]]),
        ("regression", "int64", (2,), [], [[1, 2], [3, 4]]),
    ],
)
def test_numpy_gives_the_targets_that_tensorflow_does(task, dtype, shape, classes, labels):
    feature, names = Feature(dtype=dtype, shape=shape), {"name": "y", "label": "y", "key": ""}
    head = Head(
        **names, task=task, loss="", feature=feature, classes=classes, by_name=bool(classes)
    )
    stored = [records.serialize({"y": values}) for values in labels]
    expected = tensors.targets(tf.constant(stored), [head], 0.1)[""].numpy()
    assert target_array(stored, head, 0.1) == pytest.approx(expected)
