"""Compiles the KFP DAG: a check, a container for each stage, and a task that fails on a refusal.

Tasks pass only parameters, since Kubeflow copies an input artifact whole to each node. They find
their inputs in the workspace, by the run's id.

Kubeflow's cache is off, since it can't see the data change. It can't mount a claim read-only
either, so only the check and ExampleGen get the data's.
"""

import inspect
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

from kfp import compiler, dsl, kubernetes

from components.core.errors import InputError, some
from components.core.progress import log
from components.core.recipe.cluster import VOLUME_MOUNT, Kubeflow, Pod, in_bytes
from components.core.stages import DATA_STAGES, GPU_STAGES, STAGES, TABLE
from pipelines.kubeflow.plan import ANNOUNCE, REFUSED, TUNE, Plan

# The outputs that Kubeflow reads or shows. The other stages have none.
_OUTPUTS: dict[str, dict[str, Any]] = {
    "check": {"id": dsl.OutputPath(str)},
    DATA_STAGES[-1]: dict.fromkeys(GPU_STAGES.values(), dsl.OutputPath(bool)),
    "evaluator": {
        "metrics": dsl.Output[dsl.Metrics],
        "confusion": dsl.Output[dsl.ClassificationMetrics],
        "report": dsl.Output[dsl.HTML],
    },
    "pusher": {"model": dsl.Output[dsl.Model], REFUSED: dsl.OutputPath(bool)},
    TUNE: {"report": dsl.Output[dsl.HTML]},
}
_INPUTS = {"run": str, "data_path": str, "overrides": list, "accept": str}
_READ_THE_DATA = ("check", TUNE, *(stage.name for stage in TABLE if stage.reads_source))
_SHARED_MEMORY = "shared-memory"
_VOLUME_NAME_RULE = "a volume's name has at most 63 characters and no dot"
# The volumes that Kubeflow and Argo put into a task's pod.
_THEIR_VOLUMES = (
    *(f"{name}-scratch" for name in ("gcs", "s3", "minio", "dot-local", "dot-cache", "dot-config")),
    *("kfp-launcher", "custom-ca", "var-run-argo", "tmp-dir-argo"),
)


def warn_of_unused_keys(settings: Kubeflow) -> None:
    names = [name for name in STAGES if name != "trainer" or settings.workers == 1]
    if names := [name for name in names if settings.pod(name).priority_class]:
        log.warning(
            "Kubeflow can't give a task's pod a priority class, so priority_class has no effect on "
            "%s. With Kueue, use the label kueue.x-k8s.io/priority-class.",
            some(names),
        )


def compiled(plan: Plan, retry_policy: bool = False) -> bytes:
    """Returns the pipeline's YAML. With `retry_policy`, a server up to 2.17 refuses it."""
    # KFP inspects the whole call stack for each setting of a task, which takes seconds once
    # TensorFlow is loaded. A new thread's stack is short.
    with ThreadPoolExecutor(1) as thread:
        whole = thread.submit(_tuning if plan.tunes else _pipeline, plan).result()
    _keep_retrying(whole.pipeline_spec, retry_policy)
    with tempfile.NamedTemporaryFile(suffix=".yaml") as file:
        compiler.Compiler().compile(whole, file.name)
        return file.read()


def _pipeline(plan: Plan) -> Any:
    tasks = {name: _task_maker(plan, name) for name in ("check", *STAGES, REFUSED)}
    optional = {stage: _if_it_has_work(stage, tasks[stage]) for stage in GPU_STAGES}

    def pipeline(data_path: str = "", overrides: list = [], accept: str = "") -> None:  # type: ignore[type-arg]  # noqa: B006
        """Trains on new data, and pushes the model if it passes the gate.

        Args:
            data_path: In place of the recipe's data.path.
            overrides: Recipe keys, each as "key=value".
            accept: A reason to take a refused model or a change of the data.
        """
        given = {"data_path": data_path, "overrides": overrides, "accept": accept}
        with _announced(plan, given):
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
            # Kubeflow tells which task failed, but not its exit status.
            with dsl.If(conditions[REFUSED] == True, name="not-blessed"):  # noqa: E712
                tasks[REFUSED](**given)

    return dsl.pipeline(pipeline, name=plan.name.replace(".", "-"))


def _announced(plan: Plan, given: dict[str, Any]) -> AbstractContextManager[Any]:
    """Adds a task that runs after the others however they end, also after a killed pod."""
    if not plan.announces:
        return nullcontext()
    variable, settings = plan.recipe.notify.webhook_env, plan.settings
    is_in_the_open = any(variable in settings.pod(stage).env for stage in STAGES)
    if variable and (is_in_the_open or variable not in settings.pods.secrets):
        raise InputError(
            f"notify.webhook_env names {variable}, which the pods must get from a Kubernetes "
            f"Secret, and not from `env`. Set kubeflow.pods.secrets: {{{variable}: SECRET/KEY}}."
        )
    task = _task_maker(plan, ANNOUNCE)(run=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **given)
    return dsl.ExitHandler(task, name="run")  # type: ignore[no-any-return]


def _tuning(plan: Plan) -> Any:
    make_task = _task_maker(plan, TUNE)

    def pipeline(data_path: str = "", overrides: list = []) -> None:  # type: ignore[type-arg]  # noqa: B006
        """Searches for better settings, and pushes nothing.

        Args:
            data_path: In place of the recipe's data.path.
            overrides: Recipe keys, each as "key=value".
        """
        given = {"data_path": data_path, "overrides": overrides, "accept": ""}
        make_task(run=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **given)

    return dsl.pipeline(pipeline, name=plan.name.replace(".", "-"))


def _if_it_has_work(stage: str, make_task: Callable[..., Any]) -> Any:
    """Wraps a task in a DAG of its own, so that the next can follow it whether it ran or not."""

    def optional(run: str, data_path: str, overrides: list, accept: str, has_work: bool) -> None:  # type: ignore[type-arg]
        with dsl.If(has_work == True, name="changed"):  # noqa: E712
            make_task(run=run, data_path=data_path, overrides=overrides, accept=accept)

    return dsl.pipeline(optional, name=stage.removesuffix("er") + "ing")


def _keep_retrying(spec: Any, retry_policy: bool) -> None:
    for component in (spec.root, *spec.components.values()):
        for task in component.dag.tasks.values():
            if task.HasField("retry_policy"):
                retry = task.retry_policy
                # Argo ends all attempts this long after the first began. The SDK allows an hour.
                retry.backoff_max_duration.FromTimedelta(timedelta(days=90))
                if retry_policy:  # Both a pod that failed and one that was lost.
                    retry.policy = retry.POLICY_ALWAYS


def _task_maker(plan: Plan, name: str) -> Callable[..., Any]:
    settings = plan.settings
    is_launcher = name == "trainer" and settings.workers > 1
    pod = settings.pod("trainer" if name == TUNE else name)
    if is_launcher:
        access = pod.model_dump(include={"env", "secrets", "secret_files"})
        pod = settings.pods.model_copy(update={"gpus": 0, **access})
    only_tells = name in (REFUSED, ANNOUNCE)
    if only_tells:
        pod = pod.model_copy(update={"gpus": 0})
    _check_volume_names(settings, pod)
    component = _component(name, settings.image_of(pod), plan.argument)

    def make(**inputs: Any) -> Any:
        task = component(**inputs).set_display_name(name)
        # Kubeflow's cache doesn't see the data change. TFX's decides.
        task.set_caching_options(False)
        _apply(task, pod)
        if not only_tells:  # Also for 0, since a task that names no limit gets Argo's.
            task.set_retry(pod.retries, backoff_duration="30s", backoff_factor=2)
        kubernetes.set_security_context(task, settings.user, settings.group, run_as_non_root=True)
        if settings.pull_secrets:
            kubernetes.set_image_pull_secrets(task, list(settings.pull_secrets))
        if settings.volume:
            kubernetes.mount_pvc(task, settings.volume, VOLUME_MOUNT)
        if settings.data_volume and name in _READ_THE_DATA:
            kubernetes.mount_pvc(task, settings.data_volume, settings.data_mount)
        if name in ("trainer", TUNE):
            kubernetes.empty_dir_mount(task, _SHARED_MEMORY, "/dev/shm", medium="Memory")
        if is_launcher:
            kubernetes.use_field_path_as_env(
                task, "CROPLINE_POD_ACCOUNT", "spec.serviceAccountName"
            )
            kubernetes.use_field_path_as_env(task, "CROPLINE_POD_NAME", "metadata.name")
            kubernetes.use_field_path_as_env(task, "CROPLINE_POD_UID", "metadata.uid")
        return task

    return make


def _check_volume_names(settings: Kubeflow, pod: Pod) -> None:
    """Kubeflow names a pod's volume after its claim or Secret, and the rule for those is looser."""
    mounted = [("kubeflow.volume", settings.volume), ("kubeflow.data_volume", settings.data_volume)]
    mounted += [("secret_files", secret) for secret in pod.secret_files]
    taken = {*_THEIR_VOLUMES, _SHARED_MEMORY}
    for key, name in ((key, name) for key, name in mounted if name):
        if name in taken or not re.fullmatch(r"[-a-z0-9]{1,63}", name):
            rule = "the pod has another of that name" if name in taken else _VOLUME_NAME_RULE
            raise InputError(
                f"{key} can't name {name}. Kubeflow makes that the name of a volume, and {rule}. "
                f"Use a {'Secret' if key == 'secret_files' else 'claim'} with another name."
            )
        taken.add(name)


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


def _whole(memory: str) -> str:
    """The SDK takes no fraction, as in 1.5Gi."""
    return str(in_bytes(memory)) if "." in memory else memory


def _apply(task: Any, pod: Pod) -> None:
    task.set_cpu_request(pod.cpu).set_memory_request(_whole(pod.memory))
    if pod.limits.cpu:
        task.set_cpu_limit(pod.limits.cpu)
    if pod.limits.memory:
        task.set_memory_limit(_whole(pod.limits.memory))
    if pod.gpus:
        task.set_accelerator_type(pod.gpu_resource).set_accelerator_limit(pod.gpus)
    for variable, value in pod.environment.items():
        task.set_env_variable(variable, value)
    for variable, source in pod.secrets.items():
        secret, key = source.split("/")
        kubernetes.use_secret_as_env(task, secret, {key: variable})
    for secret, folder in pod.secret_files.items():
        kubernetes.use_secret_as_volume(task, secret, folder)
    for label, value in pod.labels.items():
        kubernetes.add_pod_label(task, label, value)
    for annotation, value in pod.annotations.items():
        kubernetes.add_pod_annotation(task, annotation, value)
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
