"""The exit handler's task, which announces a Kubeflow run however it ended.

Kubeflow tells it nothing of the run, so it reads the workspace. A run that has no outcome there
ended in a pod that was killed, or that never started.
"""

from components.core.errors import CroplineError
from components.core.stages import STAGES
from pipelines.announcing import catching_up, news, webhook
from pipelines.announcing.news import News
from pipelines.history import History
from pipelines.kubeflow import outcomes, volumes
from pipelines.kubeflow.plan import Plan
from pipelines.lock import Lease
from pipelines.result import RunResult
from pipelines.workspace import Workspace

_ADVICE = "On Kubeflow, `submit` starts a run, and `report` and `rollback` take --cluster RECIPE."


def announce(plan: Plan, run: str) -> None:
    variable, mlflow = plan.recipe.notify.webhook_env, plan.recipe.tracking.mlflow
    try:
        volumes.prepare(workspace := Workspace(plan.workspace), plan.recipe)
    except (CroplineError, OSError) as error:  # The run's own tasks met the same.
        if variable:
            webhook.send(variable, news.of_error(error).with_line(f"Run {run}, on Kubeflow"))
        return
    told = _news(workspace, run) if variable else None
    if variable and told and outcomes.is_first_announcement(workspace, run, told.outcome):
        webhook.send(variable, told.with_line(_ADVICE))
    lease = Lease.of_kubeflow_run(workspace, run, plan.settings)
    lease.release()  # A killed pod has left it behind.
    if mlflow:
        catching_up.after_run(workspace, mlflow, lease)


def _news(workspace: Workspace, run: str) -> News | None:
    result = RunResult(workspace, run)
    try:
        _replay(result)
        return news.of_run(result)
    except Exception as error:
        return news.of_run(result, error)


def _replay(result: RunResult) -> None:
    """Fills `result` with the stages that finished, and raises what ended the run early."""
    steps = History(result.workspace).run(result.id).steps
    for stage in (stage for stage, step in steps.items() if step.is_done):
        result.add(stage, steps[stage])
    outcome = outcomes.load(result.workspace, result.id)
    if outcome is None:
        unfinished = [f"in {stage}" for stage, step in steps.items() if not step.is_done]
        done = [f"after {stage}" for stage in reversed(steps)]
        where = next(iter(unfinished + done), f"before {STAGES[0]}")
        raise CroplineError(
            f"A pod was killed or couldn't start, {where}. The run's page in Kubeflow says why.",
            "If it ran out of memory, raise its memory in kubeflow.stages.",
        )
    if outcome.result is None:
        raise outcomes.RepeatedError(outcome)
