"""A recipe with its own photos, workspace and experiment on the Kubeflow under test."""

import json
import subprocess
from functools import partial

import yaml

from pipelines.kubeflow.plan import Plan
from pipelines.kubeflow.service import Service
from tests.acceptance.installation import PATIENCE_SECONDS
from tests.cluster.servers import output_of
from tests.command import CROPLINE, sets


class Project:
    """With `trained`, a local run's workspace, it starts with that run's model in service."""

    def __init__(self, site, workspace, trained=None):
        self.site, self.name = site, f"{site.name}-{workspace}"
        self.data, self.workspace = f"/data/{workspace}", f"/volume/{workspace}"
        (folder := site.folder / self.name).mkdir()
        self.folder, database = folder, f"{site.name}-metadata"
        kubeflow = site.keys | {
            "name": self.name,
            "experiment": self.name,
            "workspace": workspace,
            "volume": f"{site.name}-work",
            "data_volume": f"{site.name}-data",
            "gpus": 0,
            "pods": {
                "cpu": "100m",
                "memory": "2Gi",
                "secrets": {"HOOK": f"{site.name}-hook/address"},
            },
        }
        recipe = {
            "data": {"path": workspace},
            "notify": {"webhook_env": "HOOK"},
            "kubeflow": kubeflow,
        }
        site.put(site.folder / "photos", self.data)
        if trained:
            site.put(trained, self.workspace)
        else:
            server = {"host": database, "user": "cropline", "dbname": "cropline"}
            recipe["metadata"] = {"postgresql": server}
            kubeflow["pods"]["secrets"]["PGPASSWORD"] = f"{database}/password"
        (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        self.service = Service(Plan.of(str(folder / "recipe.yaml")).settings)
        self.client = self.service.client
        site.undo.callback(self._leave_kubeflow)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([CROPLINE, *arguments], cwd=self.folder, text=True, **pipes)
        self.site.undo.callback(process.kill)
        return process

    def start_run(self, *settings):
        return self.start("submit", "recipe.yaml", *sets(*settings), "--wait", "--json")

    def cropline(self, *arguments):
        return ended(self.start(*arguments, "--json"))[0]

    def runs(self):
        listing = self.client.list_runs(experiment_id=self.service.experiment)
        return [run.run_id for run in listing.runs or ()]

    def versions(self):
        names = output_of(*self.site.in_shell("ls", f"{self.workspace}/serving"), input="").split()
        return [int(name) for name in names if name.isdigit()]

    def _leave_kubeflow(self):
        client = self.client
        for schedule in self.service.schedules():
            client.delete_recurring_run(schedule.recurring_run_id)
        for run in self.runs():
            client.delete_run(run)
        client.delete_experiment(self.service.experiment)
        lister = partial(client.list_pipelines, namespace=self.site.namespace)
        for pipeline in self.service.named(self.name, lister, "pipelines"):
            for version in client.list_pipeline_versions(pipeline.pipeline_id).pipeline_versions:
                client.delete_pipeline_version(pipeline.pipeline_id, version.pipeline_version_id)
            client.delete_pipeline(pipeline.pipeline_id)


def ended(process, status=0):
    """Returns a command's JSON and its messages."""
    output, messages = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == status, messages
    return json.loads(output), messages
