import pyarrow as pa
import pytest

from components.core.storage import parquet


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["a", None, "é"], pa.string()),
        ([b"\0a\0", None], pa.binary()),
        ([2**64 - 1, 0], pa.uint64()),
        ([2**62 + 1, None], pa.int64()),
        ([0.5, -1.0], pa.float32()),
        ([True, False], pa.bool_()),
        ([None, None], pa.int32()),
        ([["a"], []], pa.list_(pa.string())),
        ([], pa.string()),
    ],
)
def test_a_columns_values_keep_their_types(values, kind):
    for column in (pa.array(values, kind), pa.chunked_array([values[:1], values[1:]], kind)):
        assert repr(parquet.values(column)) == repr(values)
