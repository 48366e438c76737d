"""Builds the TFX pipeline from the table of stages."""

import importlib
from typing import Any

from tfx.dsl.compiler import compiler
from tfx.orchestration.pipeline import Pipeline
from tfx.proto.orchestration import pipeline_pb2

from components.core.stage.component import RunSettings
from components.core.stages import TABLE
from components.core.storage import files
from pipelines import buckets, history
from pipelines.workspace import PIPELINE_ROOT, Workspace

MODULES = {
    stage.name: importlib.import_module(f"components.{stage.package or stage.name}.component")
    for stage in TABLE
}


def compiled(run: RunSettings, workspace: Workspace) -> pipeline_pb2.Pipeline:
    """Returns the pipeline. Its paths are relative, so run it inside `workspace.entered()`."""
    if files.is_url(workspace.folder):
        buckets.register()
    nodes: list[Any] = []
    for name, module in MODULES.items():
        channels = {key: channel for node in nodes for key, channel in node.outputs.items()}
        if (node := module.node(run, channels)) is None:  # This run has no use for the stage.
            continue
        # This sets only the order. A new audit limit then reruns neither Transform nor the Trainer.
        node.add_upstream_nodes(nodes[-1:])
        nodes.append(node.with_id(name))
    pipeline = Pipeline(
        pipeline_name=workspace.mark.pipeline,
        pipeline_root=workspace.from_inside(PIPELINE_ROOT),
        metadata_connection_config=history.connection(workspace),
        components=nodes,
        enable_cache=True,
    )
    result = compiler.Compiler().compile(pipeline)
    for node in (entry.pipeline_node for entry in result.nodes):
        if run.fresh and node.node_info.id == "trainer":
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
