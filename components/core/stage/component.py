"""The base classes of every stage's component and driver, which makes the cache key.

A stage has two parameters, both JSON. `settings` shapes its output and is in the key. `runtime`
says only where and how it runs, so the driver keeps it out.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from ml_metadata.proto import metadata_store_pb2
from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.dsl.components.base import base_driver as legacy_driver
from tfx.orchestration.portable import base_driver, data_types
from tfx.proto.orchestration import driver_output_pb2
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from components.core import digests
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.stage import sealing
from components.core.stage.adapter import Arguments, StageExecutor
from components.core.stage.metadata import KEY, Properties, properties_of, to_json


class RunSettings(NamedTuple):
    """What the function `node`, in each stage's component.py, builds its component from."""

    recipe: Recipe
    workspace: str = "."
    serving: str = "serving"
    fresh: bool = False
    accept: str = ""
    fingerprint: str = ""  # That of an interrupted run's data, which `--resume` goes back to.
    ignores_limits: bool = False  # Those of the audit, which must not keep `review` from opening.
    kind: str = "images"  # Or "records", which is known once ExampleGen has run.


Channels = Mapping[str, Any]  # The outputs of all earlier stages, by name.


class StageDriver(legacy_driver.BaseDriver, base_driver.BaseDriver):
    """TFX checks a component's driver against the first base, and runs it through the second."""

    # Raise it when the same settings and inputs give another output than before.
    CODE_VERSION: ClassVar[int] = 1

    def __init__(self, mlmd_connection: Any) -> None:
        base_driver.BaseDriver.__init__(self, mlmd_connection)

    def state(self, *args: Any, **kwargs: Any) -> str:
        """Returns what else the output depends on, beside the settings and the input artifacts.

        It gets its arguments by their names, as the stage's work does.
        """
        return ""

    def is_usable(self, folder: str, properties: dict[str, Any]) -> bool:
        return sealing.is_intact(folder)

    def is_provisional(self, folder: str, properties: dict[str, Any]) -> bool:
        """Says whether an intact artifact must be made again all the same."""
        return False

    def before_execution(self) -> None:
        """Is called after `state`, unless the output is in the cache."""

    def run(self, execution_info: data_types.ExecutionInfo) -> driver_output_pb2.DriverOutput:
        info, node = execution_info, execution_info.pipeline_node
        self._context_name = f"{info.pipeline_info.id}.{node.node_info.id}"
        settings = info.exec_properties["settings"]
        given = Arguments(node, settings, info.input_dict, info.output_dict, info.pipeline_run_id)
        state = given.call(self.state)
        inputs = {name: artifact.id for name, artifact in given.inputs.items()}
        key = digests.of_values(node.node_info.id, self.CODE_VERSION, state, inputs, settings)
        if not self._has_output(key):
            self.before_execution()
        output = driver_output_pb2.DriverOutput()
        for name, value in {"runtime": "", "state": state, KEY: key}.items():
            output.exec_properties[name].string_value = value
        return output

    def earlier_properties(self) -> list[dict[str, Any]]:
        """Returns the properties of the artifacts of all this stage's runs, pruned ones too."""
        with self._mlmd_connection as handle:
            return list(map(properties_of, self._artifacts(handle.store)))

    def _artifacts(self, store: Any) -> list[Any]:
        context = store.get_context_by_type_and_name("node", self._context_name)
        return list(store.get_artifacts_by_context(context.id))

    def _has_output(self, key: str) -> bool:
        """Says whether the cache has a usable output, and marks a damaged one as deleted."""
        is_cached = False
        with self._mlmd_connection as handle:
            for artifact in self._artifacts(handle.store):
                properties = properties_of(artifact)
                if properties.get(KEY) != key or artifact.state != artifact.LIVE:
                    continue
                if not self.is_usable(artifact.uri, properties):
                    log.warning("%s is damaged or gone, so it is made again.", artifact.uri)
                elif not self.is_provisional(artifact.uri, properties):
                    is_cached = True
                    continue
                artifact.state = metadata_store_pb2.Artifact.DELETED
                handle.store.put_artifacts([artifact])
        return is_cached


class StageComponent(base_component.BaseComponent):
    """A component that does a function's work. INPUTS and OUTPUTS have its artifacts' types."""

    INPUTS: ClassVar[dict[str, Any]] = {}
    OPTIONAL_INPUTS: ClassVar[dict[str, Any]] = {}
    OUTPUTS: ClassVar[dict[str, Any]]
    TYPE_ANNOTATION: ClassVar[Any] = None  # One of ML Metadata's kinds of execution.
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(StageExecutor)
    DRIVER_CLASS = StageDriver

    def __init_subclass__(cls) -> None:
        class Spec(types.ComponentSpec):
            PARAMETERS = {name: ExecutionParameter(type=str) for name in ("settings", "runtime")}
            OUTPUTS = {name: ChannelParameter(kind) for name, kind in cls.OUTPUTS.items()}
            INPUTS = {
                name: ChannelParameter(kind, optional=name in cls.OPTIONAL_INPUTS)
                for name, kind in (cls.INPUTS | cls.OPTIONAL_INPUTS).items()
            }
            TYPE_ANNOTATION = cls.TYPE_ANNOTATION

        cls.SPEC_CLASS = Spec

    def __init__(
        self,
        work: Callable[..., Properties | None],
        *,
        inputs: Mapping[str, Any],
        settings: Mapping[str, object],
        runtime: Mapping[str, object],
    ) -> None:
        """`work` is a function at the top of a module. adapter.py says what it is called with."""
        runtime = {**runtime, "work": f"{work.__module__}:{work.__name__}"}
        spec = self.SPEC_CLASS(
            settings=to_json(settings),
            runtime=to_json(runtime),
            **inputs,
            **{name: types.Channel(type=kind) for name, kind in self.OUTPUTS.items()},
        )
        super().__init__(spec)
