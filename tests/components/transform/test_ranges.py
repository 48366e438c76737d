import functools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from components.core.artifacts import ranges
from components.core.artifacts.transformed import Transformed
from components.core.recipe import load_recipe
from components.core.recipe.schema import Beam
from components.core.stage.beam_workers import BeamWorkers
from components.transform.executor import transform
from tests.record_sets import ingested, write_records


@st.composite
def parts(draw):
    dtype = draw(st.sampled_from([np.float32, np.int32]))
    item = draw(st.sampled_from([(), (3,), (2, 2)]))
    shapes = st.integers(0, 6).map(lambda items: (items, *item))
    return draw(st.lists(arrays(dtype, shapes), min_size=1, max_size=6))


@given(parts(), st.randoms())
def test_minima_and_scales_are_numpys_however_the_records_are_divided(found, random):
    whole = np.ma.masked_invalid(np.concatenate(found).astype(float))
    columns = whole.reshape(len(whole), int(np.prod(whole.shape[1:]))).T
    random.shuffle(found)
    merged = functools.reduce(ranges.merge, ({"x": ranges.Range.of(part)} for part in found))["x"]
    merged = ranges.Range.model_validate_json(merged.model_dump_json())
    for column, lowest, scale in zip(columns, *merged.min_and_scale(), strict=True):
        finite = column.compressed() if column.count() else np.zeros(1)
        assert (lowest, scale) == (finite.min(), 1 / np.ptp(finite) if np.ptp(finite) else 0)
    assert merged.left_out == np.ma.count_masked(whole)


def test_beam_combines_the_training_shards_only(tmp_path, monkeypatch):
    monkeypatch.setattr("components.example_gen.feature_records.ingestion._SHARD_BYTES", 2000)
    random = np.random.default_rng(0)
    pairs = [random.normal(size=(n % 4, 2)).astype(np.float32) for n in range(90)]
    pairs[1][0, 0] = np.inf
    rows = [{"x": pair.ravel().tolist(), "y": n} for n, pair in enumerate(pairs)]
    write_records(tmp_path / "d/train.tfrecord", rows)
    write_records(tmp_path / "d/val.tfrecord", [{"x": [99.0, 99.0], "y": 999}])
    settings = "outputs.y=regression", "data.features.x.shape=[null, 2]", "model.backbone=a:b"
    recipe = load_recipe(tmp_path / "d", settings)
    ingested(recipe, tmp_path)
    workers = BeamWorkers(str(tmp_path), Beam(workers=2, mode="multi_threading"))
    transform(f"{tmp_path}/source", f"{tmp_path}/beam", recipe.cutting, workers)
    found = Transformed.load(f"{tmp_path}/beam")
    whole = np.ma.masked_invalid(np.concatenate(pairs))
    assert len(found.shards["train"]) > 3
    assert (found.ranges["x"].min, found.ranges["x"].max) == (
        whole.min(axis=0).tolist(),
        whole.max(axis=0).tolist(),
    )
    assert (found.ranges["x"].left_out, found.ranges["y"].max) == (1, [89])
