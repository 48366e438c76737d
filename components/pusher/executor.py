"""The Pusher's work. The properties are those that TFX's own Pusher sets."""

from typing import Any

from components.core.artifacts.card import ModelCard
from components.core.progress import log
from components.core.registry.serving import Release, obstacle, publish
from components.core.report import status
from components.core.stage.metadata import Properties, to_json
from components.core.storage import files


def push(
    model: str,
    model_blessing: str,
    serving: str,
    input_properties: Properties,
    accept: str = "",
    run_id: str = "",
) -> Properties:
    blessing = input_properties["model_blessing"]
    # One acceptance takes one thing, and this run's may have gone to a change of the data.
    if blessing.get("data_accepted_in") == run_id and not blessing["blessed"]:
        log.info("--accept took the change of the data. To take this refusal too, give it again.")
        accept = ""
    if not (blessing["blessed"] or accept) or obstacle(ModelCard.load(model).id, serving):
        return {"pushed_model": {"pushed": 0}}
    pushed: dict[str, Any] = {}
    if blessing["blessed"]:
        release = Release(run=run_id, best=blessing.get("best", "").split())
    else:
        release = Release(run=run_id, accepted=accept)
        pushed["accepted"] = to_json(accept)
    release.engine = blessing.get("engine", "")
    version, is_new = publish(model, serving, release, model_blessing)
    # The Evaluator's artifacts lie in `evaluation/<execution>` and `blessing/<execution>`.
    status.refresh(files.join(model_blessing.rsplit("/", 2)[0], "evaluation"), serving)
    message = "Pushed as version %d." if is_new else "It is in service already, as version %d."
    log.info(message, version)
    pushed["pushed"] = is_new
    pushed["pushed_version"] = str(version)
    pushed["pushed_destination"] = files.join(serving, str(version))
    return {"pushed_model": pushed}
