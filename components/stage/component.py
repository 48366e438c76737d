"""The cache key of every stage.

A stage has two parameters, both JSON. `settings` shapes its output and is in the key. `runtime`
says only where and how it runs, so the driver keeps it out.
"""

from typing import Any, ClassVar

from ml_metadata.proto import metadata_store_pb2
from tfx.dsl.components.base import base_driver as legacy_driver
from tfx.orchestration.portable import base_driver, data_types
from tfx.proto.orchestration import driver_output_pb2
from tfx.types.component_spec import ExecutionParameter

from components import digests
from components.progress import log
from components.stage import ledger, sealing

PARAMETERS = {"settings": ExecutionParameter(type=str), "runtime": ExecutionParameter(type=str)}
KEY = "cropline_key"


def as_json(**values: object) -> str:
    return ledger.dumps(values)


def runtime_of(node: Any) -> dict[str, Any]:
    """The `runtime` parameter as it was compiled, before the driver blanked it."""
    parameter = node.parameters.parameters.get("runtime")
    return dict(ledger.loads(parameter.field_value.string_value)) if parameter else {}


class StageDriver(legacy_driver.BaseDriver, base_driver.BaseDriver):
    """TFX checks a component's driver against the first base, and runs it through the second."""

    # Raise it when the same settings and inputs give another output than before.
    CODE_VERSION: ClassVar[int] = 1

    def __init__(self, mlmd_connection: Any) -> None:
        base_driver.BaseDriver.__init__(self, mlmd_connection)

    def state(self, info: data_types.ExecutionInfo) -> str:
        """What else the output depends on, beside the settings and the input artifacts."""
        return ""

    def is_usable(self, artifact: Any) -> bool:
        return sealing.is_intact(artifact.uri)

    def is_provisional(self, artifact: Any) -> bool:
        """Whether a whole artifact is still to be made again."""
        return False

    def hand_over(self) -> None:
        """Is called after `state`, where the executor is going to run."""

    def run(self, execution_info: data_types.ExecutionInfo) -> driver_output_pb2.DriverOutput:
        state = self.state(execution_info)
        inputs = {name: [a.id for a in found] for name, found in execution_info.input_dict.items()}
        settings = {k: v for k, v in execution_info.exec_properties.items() if k != "runtime"}
        node = execution_info.pipeline_node.node_info.id
        key = digests.of_values(node, self.CODE_VERSION, state, inputs, settings)
        if not self._has_output(execution_info, key):
            self.hand_over()
        output = driver_output_pb2.DriverOutput()
        for name, value in {"runtime": "", "state": state, KEY: key}.items():
            output.exec_properties[name].string_value = value
        return output

    def _has_output(self, info: data_types.ExecutionInfo, key: str) -> bool:
        """It retires a damaged one, since TFX takes a cache hit if only the folder exists."""
        node, found = info.pipeline_node.node_info.id, False
        with self._mlmd_connection as handle:
            store = handle.store
            context = store.get_context_by_type_and_name("node", f"{info.pipeline_info.id}.{node}")
            for artifact in store.get_artifacts_by_context(context.id):
                properties = artifact.custom_properties
                is_ours = KEY in properties and properties[KEY].string_value == key
                if not is_ours or artifact.state != artifact.LIVE:
                    continue
                if not self.is_usable(artifact):
                    log.warning("%s is damaged or gone, so it is made again.", artifact.uri)
                elif not self.is_provisional(artifact):
                    found = True
                    continue
                artifact.state = metadata_store_pb2.Artifact.DELETED
                store.put_artifacts([artifact])
        return found
