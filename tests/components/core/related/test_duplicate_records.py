import numpy as np

from components.core.features.values import Feature
from components.core.related.duplicate_records import related

NUMBER, WHOLE = Feature(dtype="float32", shape=()), Feature(dtype="int64", shape=())


def copies_among(rows, inputs):
    records = (
        (f"{n:03d}",) * 2 + ({k: [v] for k, v in row.items()},) for n, row in enumerate(rows)
    )
    table = related(records, inputs, {"label": WHOLE})
    assert table.group.duplicated().equals(table.original.duplicated())
    return np.flatnonzero(table.original.duplicated(keep=False)).tolist()


def test_records_that_differ_only_in_an_id_or_an_unused_column_are_copies():
    values = np.random.default_rng(0).random(200)
    values[199] = values[3]
    rows = [{"id": n, "x": x, "unused": n / 2, "label": x > 0.5} for n, x in enumerate(values)]
    assert copies_among(rows, {"id": WHOLE, "x": NUMBER}) == [3, 199]
    assert copies_among(rows, {"unused": NUMBER, "x": NUMBER}) == []


def test_records_of_a_few_categories_agree_by_chance_and_are_no_copies():
    draws = np.random.default_rng(0).integers(6, size=(500, 4)).tolist()
    rows = [
        dict(zip(["a", "b", "c", "label"], own, strict=True), id=n) for n, own in enumerate(draws)
    ]
    assert copies_among(rows, dict.fromkeys(["id", "a", "b", "c"], WHOLE)) == []
