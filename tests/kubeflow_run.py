"""Runs a compiled pipeline's tasks as local processes, as Kubeflow's launcher would."""

import json
import uuid
from dataclasses import replace
from pathlib import Path

import yaml

from components.core.stages import GPU_STAGES, STAGES
from pipelines.kubeflow.compiler import compiled as compiled_yaml
from pipelines.kubeflow.plan import REFUSED, Plan
from tests.command import Started
from tests.data_sets import QUICK


def local_settings(root):
    return [*QUICK, "kubeflow={image: x, gpus: 0}", f"kubeflow.workspace={root}/workspace"]


def compiled(path, target, *settings, tunes=False):
    """The pipeline's spec, and its Kubernetes settings by executor."""
    path.write_bytes(compiled_yaml(replace(Plan.of(str(target), settings), tunes=tunes)))
    spec, platform = yaml.safe_load_all(Path(path).read_text())
    return spec, platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]


class Run:
    def __init__(self, root, target, *settings, environment=None, tunes=False, **parameters):
        self.id, self.root = str(uuid.uuid4()), Path(root)
        self.spec, _ = compiled(self.root / "pipeline.yaml", target, *settings, tunes=tunes)
        self._parameters = {"run": self.id, "data_path": "", "overrides": [], "accept": ""}
        self._parameters |= parameters
        self._environment = environment or {}

    def folder(self, name):
        return self.root / "outputs" / self.id / name

    def start(self, name, **environment):
        key, folder = name.replace("_", "-"), self.folder(name)
        wanted = self.spec["components"][f"comp-{key}"].get("outputDefinitions", {})
        names = [
            *wanted.get("artifacts", ()),
            "executor-logs",
        ]  # The driver adds that to each task.
        slots = {n: {"artifacts": [{"uri": str(folder / n)}]} for n in names}
        values = {n: {"outputFile": str(folder / n)} for n in wanted.get("parameters", ())}
        given = {
            "inputs": {"parameterValues": self._parameters},
            "outputs": {
                "artifacts": slots,
                "parameters": values,
                "outputFile": str(folder / "output.json"),
            },
        }
        container = self.spec["deploymentSpec"]["executors"][f"exec-{key}"]["container"]
        words = [*container["command"], *container["args"]]
        words = [word.replace("{{$}}", json.dumps(given)) for word in words]
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        return Started(*words[1:], cwd=self.root, **variables | self._environment | environment)

    def task(self, name, status=0, **environment):
        done = self.start(name, **environment).wait()
        assert done.returncode == status, done.stderr
        assert "cropline failed" not in done.stderr
        return done

    def refusal(self):
        """Runs the Pusher, and gives the message of the task that then fails the run."""
        self.task("pusher")
        assert self.outputs("pusher")["parameterValues"] == {REFUSED: True}
        return self.task(REFUSED, 3).stderr

    def outputs(self, name):
        return json.loads((self.folder(name) / "output.json").read_text())

    def until(self, last):
        """Gives the tasks that ran. As on Kubeflow, Transform decides on those that take GPUs."""
        done = {"check": self.task("check")}
        for name in STAGES[: STAGES.index(last) + 1]:
            if (
                name not in GPU_STAGES
                or self.outputs("transform")["parameterValues"][GPU_STAGES[name]]
            ):
                done[name] = self.task(name)
        return done
