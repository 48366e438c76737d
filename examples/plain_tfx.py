"""cropline's components in a TFX pipeline of your own, beside TFX's StatisticsGen and Evaluator.

python examples/plain_tfx.py PHOTOS FOLDER [key=value ...]
"""

import os
import sys

import tensorflow_model_analysis as tfma
from tfx import v1 as tfx

from components.core.recipe import Recipe, load_recipe
from components.core.stage.beam_workers import LOCAL_RUNNER
from components.example_gen.component import ExampleGen
from components.trainer.component import Trainer
from components.transform.component import Transform


def pipeline(recipe: Recipe, folder: str) -> tfx.dsl.Pipeline:
    example_gen = ExampleGen(recipe.data, workspace=folder)
    examples = example_gen.outputs["examples"]
    statistics = tfx.components.StatisticsGen(examples)
    transform = Transform(examples, recipe.cutting)
    trainer = Trainer(transform.outputs["transformed_examples"], recipe.training, workspace=folder)
    # Labels are text, in the records and among the model's outputs.
    model = tfma.ModelSpec(
        signature_name="examples", label_key="image/class/text", prediction_key="label"
    )
    metrics = [tfma.MetricConfig(class_name=name) for name in ("ExampleCount", "ExactMatch")]
    evaluator = tfx.components.Evaluator(
        examples,
        trainer.outputs["model"],
        example_splits=["val"],
        eval_config=tfma.EvalConfig(
            model_specs=[model], metrics_specs=[tfma.MetricsSpec(metrics=metrics)]
        ),
    )
    return tfx.dsl.Pipeline(
        "plain",
        folder,
        components=[example_gen, statistics, transform, trainer, evaluator],
        metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(
            os.path.join(folder, "metadata.sqlite")
        ),
        # Without an image's name, each of TFX's own Beam components builds a package of TFX.
        beam_pipeline_args=[f"--runner={LOCAL_RUNNER}", "--sdk_container_image=unused"],
    )


if __name__ == "__main__":
    photos, folder, *overrides = sys.argv[1:]
    tfx.orchestration.LocalDagRunner().run(
        pipeline(load_recipe(photos, overrides), os.path.abspath(folder))
    )
