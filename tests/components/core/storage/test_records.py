import pytest
import tensorflow as tf

from components.core.storage import records


def test_tensorflow_reads_what_we_write(tmp_path):
    features = {"b": [b"\x00\xff"], "t": ["é"], "i": [-3, 2**40], "f": [0.5, -1.0]}
    records.write(str(tmp_path / "x"), [records.serialize(features)] * 2)
    first, second = tf.data.TFRecordDataset(str(tmp_path / "x")).as_numpy_iterator()
    found = tf.train.Example.FromString(first).features.feature
    assert first == second
    assert found["b"].bytes_list.value == [b"\x00\xff"]
    assert found["t"].bytes_list.value == ["é".encode()]
    assert found["i"].int64_list.value == [-3, 2**40]
    assert found["f"].float_list.value == [0.5, -1.0]


def test_we_read_what_tensorflow_writes(tmp_path):
    path = str(tmp_path / "x")
    with tf.io.TFRecordWriter(path) as writer:
        for number in range(3):
            example = tf.train.Example()
            example.features.feature["n"].int64_list.value.append(number)
            writer.write(example.SerializeToString())
    assert [records.parse(r) for r in records.read(path)] == [{"n": [0]}, {"n": [1]}, {"n": [2]}]
    assert records.parse(next(records.read(path, list(records.offsets(path))[2]))) == {"n": [2]}


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-3], lambda d: d[:20] + b"!" + d[21:], lambda d: b"!" + d[1:]]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = tmp_path / "shard"
    records.write(str(path), [b"a record of some length"])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(records.DamagedRecordError, match="shard is damaged"):
        list(records.read(str(path)))
