import numpy as np
import pytest
import tensorflow as tf

from components.core.errors import CroplineError
from components.core.storage.variables import Variables

# So many long keys that the index has several blocks.
SAVED = {f"{n}/{'x' * 900}": np.full((n % 3, 2), n, "f") for n in range(400)}
SAVED |= {"head": np.ones((2, 3), "f"), "scalar": np.float32(1), "text": b"graph", "ints": [1, 2]}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "0").mkdir()
    tf.raw_ops.SaveV2(
        prefix=f"{tmp_path}/0/variables",
        tensor_names=list(SAVED),
        shape_and_slices=[""] * len(SAVED),
        tensors=list(map(tf.constant, SAVED.values())),
    )
    return tmp_path / "0"


def test_tensorflow_reads_the_changed_variables_and_a_second_change_links_the_rest(folder):
    for number in (1, 2):
        changed = {"scalar": np.float32(number / 4), "head": np.full((2, 3), number + 1, "f")}
        Variables(f"{folder.parent}/{number - 1}").save_with(changed, f"{folder.parent}/{number}")
        reader = tf.train.load_checkpoint(f"{folder.parent}/{number}/variables")
        assert reader.get_variable_to_shape_map().keys() == SAVED.keys()
        for key, value in (SAVED | changed).items():
            np.testing.assert_array_equal(reader.get_tensor(key), value)
        assert (
            Variables(f"{folder.parent}/{number}").floats("head").tolist() == [[number + 1] * 3] * 2
        )
    assert len(list(Variables(f"{folder.parent}/2").contents(SAVED))) == len(SAVED)
    first, second = sorted(folder.parent.glob("*/*.data-00000-of-00002"))
    assert first.samefile(second)


def test_a_tensor_keeps_its_shape(folder, tmp_path):
    with pytest.raises(ValueError, match=r"head is \(2, 3\)"):
        Variables(str(folder)).save_with({"head": np.ones((3, 2))}, f"{tmp_path}/1")


@pytest.mark.parametrize("pattern", ["*.index", "*.data-*"])
def test_damage_is_named(folder, pattern):
    [path] = folder.glob(pattern)
    path.write_bytes(b"\xff" * 8 + path.read_bytes()[8:])
    with pytest.raises(CroplineError, match=f"{path.name} is damaged"):
        list(Variables(str(folder)).contents(SAVED))
