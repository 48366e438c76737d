"""The Pusher's artifacts. The properties are those that TFX's own Pusher sets."""

from tfx.proto import pusher_pb2
from tfx.utils import path_utils, proto_utils

from components import files
from components.progress import log
from components.pusher import serving
from components.stage.executor import Execution, StageExecutor


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        pushed = execution.outputs["pushed_model"]
        if not execution.inputs["model_blessing"].get_int_custom_property("blessed"):
            pushed.set_int_custom_property("pushed", 0)
            return
        destination = proto_utils.json_to_proto(
            execution.properties["push_destination"], pusher_pb2.PushDestination()
        )
        folder = destination.filesystem.base_directory
        version, is_new = serving.publish(
            path_utils.serving_model_dir(execution.input("model")), folder
        )
        log.info(
            "Pushed as version %d."
            if is_new
            else "This model is in service already, as version %d.",
            version,
        )
        pushed.set_int_custom_property("pushed", int(is_new))
        pushed.set_string_custom_property("pushed_version", str(version))
        pushed.set_string_custom_property("pushed_destination", files.join(folder, str(version)))
