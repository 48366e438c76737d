"""Compiles the KFP DAG: a check, and then a container for each stage.

Tasks pass only parameters, since Kubeflow copies an input artifact whole to each node. They find
their inputs in the workspace, by the run's id.
"""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from kfp import compiler, dsl, kubernetes

from components.core.recipe.cluster import GPU, VOLUME_MOUNT, Pod
from components.core.stages import DATA_STAGES, GPU_STAGES, STAGES, TABLE
from pipelines.kubeflow.plan import Plan

# The outputs that Kubeflow reads or shows. The other stages have none.
_OUTPUTS: dict[str, dict[str, Any]] = {
    "check": {"id": dsl.OutputPath(str)},
    DATA_STAGES[-1]: dict.fromkeys(GPU_STAGES.values(), dsl.OutputPath(bool)),
    "evaluator": {
        "metrics": dsl.Output[dsl.Metrics],
        "confusion": dsl.Output[dsl.ClassificationMetrics],
        "report": dsl.Output[dsl.HTML],
    },
}
_INPUTS = {"run": str, "data_path": str, "overrides": list, "accept": str}
_READ_THE_DATA = ("check", *(stage.name for stage in TABLE if stage.reads_source))


def compile_to(plan: Plan, path: str) -> None:
    tasks = {name: _task_maker(plan, name) for name in ("check", *STAGES)}
    optional = {stage: _if_it_has_work(stage, tasks[stage]) for stage in GPU_STAGES}

    def pipeline(data_path: str = "", overrides: list = [], accept: str = "") -> None:  # type: ignore[type-arg]  # noqa: B006
        """Trains on new data, and pushes the model if it passes the gate.

        Args:
            data_path: In place of the recipe's data.path.
            overrides: Recipe keys, each as "key=value".
            accept: A reason to take a refused model or a change of the data.
        """
        given = {"data_path": data_path, "overrides": overrides, "accept": accept}
        last = tasks["check"](run=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **given)
        given["run"] = last.outputs["id"]
        conditions: dict[str, Any] = {}
        for stage in STAGES:
            if stage in GPU_STAGES:
                task = optional[stage](has_work=conditions[GPU_STAGES[stage]], **given)
                last = task.set_caching_options(False).after(last)
            else:
                last = tasks[stage](**given).after(last)
                conditions |= last.outputs

    whole = dsl.pipeline(pipeline, name=plan.settings.name.replace(".", "-"))
    _keep_retrying(whole.pipeline_spec)
    compiler.Compiler().compile(whole, path)


def _if_it_has_work(stage: str, make_task: Callable[..., Any]) -> Any:
    """Wraps a task in a DAG of its own, so that the next can follow it whether it ran or not."""

    def optional(run: str, data_path: str, overrides: list, accept: str, has_work: bool) -> None:  # type: ignore[type-arg]
        with dsl.If(has_work == True, name="changed"):  # noqa: E712
            make_task(run=run, data_path=data_path, overrides=overrides, accept=accept)

    return dsl.pipeline(optional, name=stage.removesuffix("er") + "ing")


def _keep_retrying(spec: Any) -> None:
    """Argo ends all attempts at this time after the first began, and the SDK caps it at an hour."""
    for component in (spec.root, *spec.components.values()):
        for task in component.dag.tasks.values():
            if task.HasField("retry_policy"):
                task.retry_policy.backoff_max_duration.FromTimedelta(timedelta(days=90))


def _task_maker(plan: Plan, name: str) -> Callable[..., Any]:
    settings = plan.settings
    is_launcher = name == "trainer" and settings.workers > 1
    pod = settings.pod(name)
    if is_launcher:
        access = pod.model_dump(include={"env", "secrets", "secret_files"})
        pod = settings.pods.model_copy(update={"gpus": 0, **access})
    component = _component(name, settings.image_of(pod), plan.argument)

    def make(**inputs: Any) -> Any:
        task = component(**inputs).set_display_name(name)
        # Kubeflow's cache doesn't see the data change. TFX's decides.
        task.set_caching_options(False)
        _apply(task, pod)
        kubernetes.set_security_context(task, settings.user, settings.group, run_as_non_root=True)
        if settings.pull_secrets:
            kubernetes.set_image_pull_secrets(task, list(settings.pull_secrets))
        if settings.volume:
            kubernetes.mount_pvc(task, settings.volume, VOLUME_MOUNT)
        if settings.data_volume and name in _READ_THE_DATA:
            kubernetes.mount_pvc(task, settings.data_volume, settings.data_mount)
        if name == "trainer":
            kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory")
        if is_launcher:
            kubernetes.use_field_path_as_env(task, "CROPLINE_POD_NAME", "metadata.name")
            kubernetes.use_field_path_as_env(task, "CROPLINE_POD_UID", "metadata.uid")
        return task

    return make


def _component(name: str, image: str | None, plan: str) -> Any:
    def container(*_: Any) -> Any:
        given = dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER
        return dsl.ContainerSpec(image, ["cropline", "task"], [name, plan, given])

    # KFP reads a component's name, inputs and outputs from its function.
    container.__name__ = name
    container.__annotations__ = _INPUTS | _OUTPUTS.get(name, {})
    container.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
            for key, kind in container.__annotations__.items()
        ]
    )
    return dsl.container_component(container)


def _apply(task: Any, pod: Pod) -> None:
    task.set_cpu_request(pod.cpu).set_memory_request(pod.memory)
    if pod.gpus:
        task.set_accelerator_type(GPU).set_accelerator_limit(pod.gpus)
    if pod.retries:
        task.set_retry(pod.retries, backoff_duration="30s", backoff_factor=2)
    for variable, value in pod.env.items():
        task.set_env_variable(variable, value)
    for variable, source in pod.secrets.items():
        secret, key = source.split("/")
        kubernetes.use_secret_as_env(task, secret, {key: variable})
    for secret, folder in pod.secret_files.items():
        kubernetes.use_secret_as_volume(task, secret, folder)
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
