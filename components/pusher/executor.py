"""The Pusher's artifacts. The properties are those that TFX's own Pusher sets."""

from typing import Any

from tfx.proto import pusher_pb2
from tfx.utils import path_utils, proto_utils

from components.core.artifacts.card import ModelCard
from components.core.progress import log
from components.core.registry import serving
from components.core.stage import metadata_json
from components.core.stage.executor import Execution, StageExecutor
from components.core.storage import files


def destination_of(properties: dict[str, Any]) -> str:
    target = proto_utils.json_to_proto(properties["push_destination"], pusher_pb2.PushDestination())
    return str(target.filesystem.base_directory)


def accept_of(properties: dict[str, Any]) -> str:
    return str(metadata_json.loads(properties["custom_config"])["accept"])


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        pushed, blessing = execution.outputs["pushed_model"], execution.inputs["model_blessing"]
        model = path_utils.serving_model_dir(execution.input("model"))
        folder = destination_of(execution.properties)
        accept = accept_of(execution.properties)
        # One acceptance takes one thing, and this run's may have gone to a change of the data.
        if blessing.get_string_custom_property("data_accepted_in") == execution.run_id:
            accept = ""
        blessed = blessing.get_int_custom_property("blessed")
        pushed.set_int_custom_property("pushed", 0)
        if not (blessed or accept) or serving.obstacle(ModelCard.load(model).id, folder):
            return
        release = serving.Release(run=execution.run_id, accepted=accept)
        if blessed:
            best = blessing.get_string_custom_property("best").split()
            release = serving.Release(run=execution.run_id, best=best)
        else:
            pushed.set_string_custom_property("accepted", metadata_json.dumps(accept))
        version, is_new = serving.publish(model, folder, release)
        message = "Pushed as version %d." if is_new else "It is in service already, as version %d."
        log.info(message, version)
        pushed.set_int_custom_property("pushed", int(is_new))
        pushed.set_string_custom_property("pushed_version", str(version))
        pushed.set_string_custom_property("pushed_destination", files.join(folder, str(version)))
