"""The table of stages. A stage is the folder `components/<name>/` and one row here.

To add one, follow components/transform/. Its work is a function in `executor.py`. Its
`component.py` has a `StageComponent` that names the function, and `node`, which builds it or gives
None where a run has no use for it.
"""

from typing import NamedTuple

from components.core.errors import InputError, nearest


class Stage(NamedTuple):
    name: str
    package: str = ""  # Below `components`, where it isn't the name.
    reads_source: bool = False  # On Kubeflow, only such a stage mounts the user's data.
    # For a stage that takes GPUs: the Kubeflow output that says whether it has work to do.
    gpu_condition: str = ""


TABLE = (
    Stage("example_gen", reads_source=True),
    Stage("validator"),
    Stage("transform"),
    Stage("embedder", gpu_condition="embed"),
    Stage("label_audit", package="validator.labels"),
    Stage("trainer", gpu_condition="train"),
    Stage("evaluator"),
    Stage("pusher"),
)
STAGES = tuple(stage.name for stage in TABLE)
GPU_STAGES = {stage.name: stage.gpu_condition for stage in TABLE if stage.gpu_condition}
# The stages that only prepare the data. The last of them decides whether the GPU stages run.
DATA_STAGES = STAGES[: min(map(STAGES.index, GPU_STAGES))]


def up_to(last: str) -> tuple[str, ...]:
    if last not in STAGES:
        raise InputError(f"--until can't be {last}. {nearest(last, STAGES)}")
    return STAGES[: STAGES.index(last) + 1]
