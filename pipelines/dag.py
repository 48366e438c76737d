"""The one definition of the pipeline. Its paths are relative to the workspace."""

from tfx.dsl.compiler import compiler
from tfx.dsl.components.base.base_node import BaseNode
from tfx.orchestration import metadata
from tfx.orchestration.pipeline import Pipeline
from tfx.proto.orchestration import pipeline_pb2

from components.evaluator.component import Evaluator
from components.example_gen.component import ExampleGen
from components.pusher.component import Pusher
from components.recipe import Recipe
from components.recipe.loading import as_yaml
from components.trainer.component import Trainer
from components.transform.component import Transform
from components.validator.component import Validator
from pipelines import stages, workspace


def compiled(
    recipe: Recipe,
    until: str = "pusher",
    fresh: bool = False,
    fingerprint: str = "",
    accept: str = "",
) -> pipeline_pb2.Pipeline:
    example_gen = ExampleGen(
        recipe.data, code_folder=recipe.code_folder, beam=recipe.beam, fingerprint=fingerprint
    )
    examples = example_gen.outputs["examples"]
    validator = Validator(
        examples, recipe.audit, recipe.tasks, accept=accept, recipe=as_yaml(recipe)
    )
    transform = Transform(examples, recipe.cutting, beam=recipe.beam)
    # An order, not an input: a new audit limit then reruns neither Transform nor the Trainer.
    transform.add_upstream_node(validator)
    trainer = Trainer(
        transform.outputs["transformed_examples"], recipe.training, running=recipe.running(fresh)
    )
    model = trainer.outputs["model"]
    evaluator = Evaluator(
        examples,
        model,
        recipe.gate,
        model_run=trainer.outputs["model_run"],
        audit=validator.outputs["audit"],
        serving=workspace.SERVING,
        beam=recipe.beam,
        recipe=as_yaml(recipe),
    )
    pusher = Pusher(model, evaluator.outputs["blessing"], workspace.SERVING, accept)

    nodes: list[BaseNode] = [example_gen, validator, transform, trainer, evaluator, pusher]
    pipeline = Pipeline(
        pipeline_name=stages.PIPELINE,
        pipeline_root=workspace.PIPELINE_ROOT,
        metadata_connection_config=metadata.sqlite_metadata_connection_config(workspace.METADATA),
        components=[node.with_id(name) for node, name in zip(nodes, stages.STAGES, strict=True)],
        enable_cache=True,
    )
    result = compiler.Compiler().compile(pipeline)
    del result.nodes[len(stages.up_to(until)) :]
    for node in result.nodes:
        if fresh and node.pipeline_node.node_info.id == "trainer":
            node.pipeline_node.execution_options.caching_options.enable_cache = False
    return result
