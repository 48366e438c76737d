"""The one definition of the pipeline."""

from tfx.dsl.compiler import compiler
from tfx.dsl.components.base.base_node import BaseNode
from tfx.orchestration.pipeline import Pipeline
from tfx.proto.orchestration import pipeline_pb2

from components import files
from components.evaluator.component import Evaluator
from components.example_gen.component import ExampleGen
from components.pusher.component import Pusher
from components.pusher.serving import FOLDER
from components.recipe import Recipe
from components.recipe.loading import as_yaml
from components.trainer.component import Trainer
from components.transform.component import Transform
from components.validator.component import Validator
from pipelines import buckets, history, stages
from pipelines.workspace import PIPELINE_ROOT, Workspace


def compiled(
    recipe: Recipe,
    workspace: Workspace,
    until: str = "pusher",
    fresh: bool = False,
    fingerprint: str = "",
    accept: str = "",
) -> pipeline_pb2.Pipeline:
    """To be run with the workspace entered."""
    if files.is_url(workspace.folder):
        buckets.register()
    here, serving, text = workspace.from_inside("."), workspace.from_inside(FOLDER), as_yaml(recipe)
    example_gen = ExampleGen(
        recipe.data,
        workspace=here,
        code_folder=recipe.code_folder,
        beam=recipe.beam,
        fingerprint=fingerprint,
    )
    examples = example_gen.outputs["examples"]
    validator = Validator(
        examples, recipe.audit, recipe.tasks, workspace=here, accept=accept, recipe=text
    )
    transform = Transform(examples, recipe.cutting, beam=recipe.beam)
    # An order, not an input: a new audit limit then reruns neither Transform nor the Trainer.
    transform.add_upstream_node(validator)
    trainer = Trainer(
        transform.outputs["transformed_examples"],
        recipe.training,
        running=recipe.running(fresh),
        workspace=here,
    )
    model = trainer.outputs["model"]
    evaluator = Evaluator(
        examples,
        model,
        recipe.gate,
        model_run=trainer.outputs["model_run"],
        audit=validator.outputs["audit"],
        serving=serving,
        beam=recipe.beam,
        recipe=text,
    )
    pusher = Pusher(model, evaluator.outputs["blessing"], serving, accept)
    nodes: list[BaseNode] = [example_gen, validator, transform, trainer, evaluator, pusher]
    pipeline = Pipeline(
        pipeline_name=workspace.mark.pipeline,
        pipeline_root=workspace.from_inside(PIPELINE_ROOT),
        metadata_connection_config=history.connection(workspace),
        components=[node.with_id(name) for node, name in zip(nodes, stages.STAGES, strict=True)],
        enable_cache=True,
    )
    result = compiler.Compiler().compile(pipeline)
    del result.nodes[len(stages.up_to(until)) :]
    for node in (entry.pipeline_node for entry in result.nodes):
        if fresh and node.node_info.id == "trainer":
            node.execution_options.caching_options.enable_cache = False
        _look_only_in_this_run(node)
    return result


def _look_only_in_this_run(node: pipeline_pb2.PipelineNode) -> None:
    """TFX reads every execution of each context of a query, and the run's own is enough."""
    for spec in node.inputs.inputs.values():
        for channel in spec.channels:
            own = [query for query in channel.context_queries if query.type.name == "pipeline_run"]
            del channel.context_queries[:]
            channel.context_queries.extend(own)
