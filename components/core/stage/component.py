"""The base classes of every stage's component and driver, which makes the cache key.

A stage has two parameters, both JSON. `settings` shapes its output and is in the key. `runtime`
says only where and how it runs, so the driver keeps it out.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from ml_metadata.proto import metadata_store_pb2
from tfx import types
from tfx.dsl.components.base import base_component
from tfx.dsl.components.base import base_driver as legacy_driver
from tfx.orchestration.portable import base_driver, data_types
from tfx.proto.orchestration import driver_output_pb2
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from components.core import digests
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.stage import metadata_json, sealing

KEY = "cropline_key"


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


def as_json(**values: object) -> str:
    return metadata_json.dumps(values)


def runtime_of(node: Any) -> dict[str, Any]:
    """Returns the `runtime` parameter as it was compiled, before the driver blanked it."""
    parameter = node.parameters.parameters.get("runtime")
    return dict(metadata_json.loads(parameter.field_value.string_value)) if parameter else {}


class StageDriver(legacy_driver.BaseDriver, base_driver.BaseDriver):
    """TFX checks a component's driver against the first base, and runs it through the second."""

    # Raise it when the same settings and inputs give another output than before.
    CODE_VERSION: ClassVar[int] = 1

    def __init__(self, mlmd_connection: Any) -> None:
        base_driver.BaseDriver.__init__(self, mlmd_connection)

    def state(self, info: data_types.ExecutionInfo) -> str:
        """Returns what else the output depends on, beside the settings and the input artifacts."""
        return ""

    def is_usable(self, artifact: Any) -> bool:
        return sealing.is_intact(artifact.uri)

    def is_provisional(self, artifact: Any) -> bool:
        """Says whether an intact artifact must be made again all the same."""
        return False

    def before_execution(self, info: data_types.ExecutionInfo) -> None:
        """Is called after `state`, unless the output is in the cache."""

    def run(self, execution_info: data_types.ExecutionInfo) -> driver_output_pb2.DriverOutput:
        state = self.state(execution_info)
        inputs = {
            name: [a.id for a in artifacts] for name, artifacts in execution_info.input_dict.items()
        }
        settings = {k: v for k, v in execution_info.exec_properties.items() if k != "runtime"}
        node = execution_info.pipeline_node.node_info.id
        key = digests.of_values(node, self.CODE_VERSION, state, inputs, settings)
        if not self._has_output(execution_info, key):
            self.before_execution(execution_info)
        output = driver_output_pb2.DriverOutput()
        for name, value in {"runtime": "", "state": state, KEY: key}.items():
            output.exec_properties[name].string_value = value
        return output

    @staticmethod
    def artifacts(store: Any, info: data_types.ExecutionInfo) -> list[Any]:
        """Returns the artifacts of all this stage's runs, pruned ones too."""
        name = f"{info.pipeline_info.id}.{info.pipeline_node.node_info.id}"
        context = store.get_context_by_type_and_name("node", name)
        return list(store.get_artifacts_by_context(context.id))

    def _has_output(self, info: data_types.ExecutionInfo, key: str) -> bool:
        """Says whether the cache has a usable output, and marks a damaged one as deleted."""
        is_cached = False
        with self._mlmd_connection as handle:
            store = handle.store
            for artifact in self.artifacts(store, info):
                properties = artifact.custom_properties
                is_ours = KEY in properties and properties[KEY].string_value == key
                if not is_ours or artifact.state != artifact.LIVE:
                    continue
                if not self.is_usable(artifact):
                    log.warning("%s is damaged or gone, so it is made again.", artifact.uri)
                elif not self.is_provisional(artifact):
                    is_cached = True
                    continue
                artifact.state = metadata_store_pb2.Artifact.DELETED
                store.put_artifacts([artifact])
        return is_cached


class StageComponent(base_component.BaseComponent):
    """A component whose spec is made from the artifact types in INPUTS and OUTPUTS."""

    INPUTS: ClassVar[dict[str, Any]] = {}
    OPTIONAL_INPUTS: ClassVar[dict[str, Any]] = {}
    OUTPUTS: ClassVar[dict[str, Any]]
    DRIVER_CLASS = StageDriver

    def __init_subclass__(cls) -> None:
        class Spec(types.ComponentSpec):
            PARAMETERS = {name: ExecutionParameter(type=str) for name in ("settings", "runtime")}
            OUTPUTS = {name: ChannelParameter(kind) for name, kind in cls.OUTPUTS.items()}
            INPUTS = {
                name: ChannelParameter(kind, optional=name in cls.OPTIONAL_INPUTS)
                for name, kind in (cls.INPUTS | cls.OPTIONAL_INPUTS).items()
            }

        cls.SPEC_CLASS = Spec

    def __init__(self, settings: str, runtime: str, **inputs: Any) -> None:
        outputs = {name: types.Channel(type=kind) for name, kind in self.OUTPUTS.items()}
        super().__init__(self.SPEC_CLASS(settings=settings, runtime=runtime, **inputs, **outputs))
