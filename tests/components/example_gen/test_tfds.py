import io
from collections import Counter
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from components.core.artifacts.source_record import SourceRecord
from components.core.errors import InputError
from components.core.storage import records
from tests.data_sets import encoded, inspected, prepare, texture

IMAGES = {encoded(texture(n)): ("cat", "dog")[n % 2] for n in range(16)}


class DrawnPets(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=["dog", "cat"]),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _downloads):
        return {
            "train": self._generate_examples(0, 12),
            "validation": self._generate_examples(12, 16),
        }

    def _generate_examples(self, first, last):
        for n, (data, label) in list(enumerate(IMAGES.items()))[first:last]:
            yield n, {"image": io.BytesIO(data), "label": label}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)
        builder = DrawnPets(data_dir=tmp_path_factory.mktemp("tfds"))
        config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
        builder.download_and_prepare(download_config=config)
        yield Path(builder.data_dir)


def test_images_come_out_byte_for_byte_with_their_labels(prepared, tmp_path):
    prepare(prepared, tmp_path)
    shards = (tmp_path / "source").glob("Split-*/*")
    found = [SourceRecord.parse(record) for shard in shards for record in records.read(str(shard))]
    assert {record.image: record.label for record in found} == IMAGES
    assert Counter(row["split"] for row in inspected(prepared)["images"]) == {"train": 12, "val": 4}


def test_a_name_and_split_expressions_select_what_tfds_selects(prepared, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared.parents[1]))
    splits = "data.source_splits={train: 'train[5:]', val: 'train[:5]', test: validation}"
    found = inspected("drawn_pets", "data.format=tfds", splits)["images"]
    builder = tfds.builder_from_directory(prepared)
    config = tfds.ReadConfig(interleave_cycle_length=1)
    for split, expression in (("train", "train[5:]"), ("val", "train[:5]"), ("test", "validation")):
        theirs = [
            ("dog", "cat")[int(e["label"])]
            for e in builder.as_dataset(expression, read_config=config)
        ]
        assert [row["label"] for row in found if row["split"] == split] == theirs


def test_a_wrong_name_or_split_is_named(prepared, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared.parents[1]))
    with pytest.raises(InputError, match="tfds build absent"):
        inspected("tfds://absent")
    with pytest.raises(InputError, match=r"data.source_splits.train can't be trian"):
        inspected(prepared, "data.source_splits.train=trian")
