"""The ingestion baseline: what TFX's own components make of a folder of photos."""

from pathlib import Path

import tensorflow as tf
import tensorflow_transform as tft
from apache_beam.options.pipeline_options import StandardOptions
from joblib import cpu_count
from tfx import v1 as tfx
from tfx.orchestration.beam.beam_dag_runner import BeamDagRunner

from components.core.stage.beam_workers import LOCAL_RUNNER


def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    def decode(jpeg: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.io.decode_jpeg(jpeg[0], 3), [128, 128])

    images = tf.map_fn(decode, inputs["image"], fn_output_signature=tf.TensorSpec([128, 128, 3]))
    return {"image": tft.scale_to_0_1(images), "label": inputs["label"]}


def _write_records(photos: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    classes = sorted(path.name for path in photos.iterdir())
    paths = sorted(photos.glob("*/*.jpg"))
    for shard in range(8):
        with tf.io.TFRecordWriter(str(folder / f"{shard}.tfrecord")) as writer:
            for path in paths[shard::8]:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(path.read_bytes())
                example.features.feature["label"].int64_list.value.append(
                    classes.index(path.parent.name)
                )
                writer.write(example.SerializeToString())


def run(photos: Path, work: Path, mode: str) -> None:
    _write_records(photos, work / "records")
    example_gen = tfx.components.ImportExampleGen(input_base=str(work / "records"))
    examples = example_gen.outputs["examples"]
    statistics = tfx.components.StatisticsGen(examples)
    schema = tfx.components.SchemaGen(statistics.outputs["statistics"])
    # By import path, and with an image named, so that stock isn't charged for building packages.
    transform = tfx.components.Transform(
        examples, schema.outputs["schema"], preprocessing_fn=f"{__name__}.preprocessing_fn"
    )
    pipeline = tfx.dsl.Pipeline(
        pipeline_name="stock",
        pipeline_root=str(work / "pipeline"),
        components=[example_gen, statistics, schema, transform],
        metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(
            str(work / "metadata.sqlite")
        ),
        beam_pipeline_args=[
            f"--runner={LOCAL_RUNNER}",
            f"--direct_running_mode={mode}",
            f"--direct_num_workers={1 if mode == 'in_memory' else cpu_count()}",
            "--sdk_container_image=unused",
        ],
    )
    StandardOptions.DEFAULT_RUNNER = LOCAL_RUNNER
    BeamDagRunner().run(pipeline)
