import tensorflow as tf

from components.core.features import tensors
from components.core.features.profiles import name_of


def test_text_that_is_not_utf8_gets_the_number_of_its_escaped_name():
    stored = [b"gro\xdf", "groß".encode(), rb"caf\xc3\xa9", b"klein"]
    known = list(map(name_of, stored))
    others = [rb"gro\xdf", "café".encode(), b"\xff"]
    assert tensors.numbers(tf.constant(stored + others), known).numpy().tolist() == [
        *range(4),
        *(0, 4, 4),
    ]
