"""Sets cropline up on a named Kubeflow as docs/kubeflow.md says, and takes it away again.

Each name gets a random ending, so that nothing of the cluster's own cropline is used or deleted.
"""

import io
import json
import re
import secrets
import subprocess
import tarfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from pipelines.kubeflow.plan import Plan
from pipelines.kubeflow.service import Service
from tests.cluster.servers import output_of
from tests.command import Started, cropline, sets

K8S = Path(__file__).parents[2] / "k8s"
PATIENCE_SECONDS = 1800
_OUR_NAMES = r"cropline-(work|data|metadata|serve|make-writable)\b"


def awaited(look):
    """Returns the first true answer. It asks once a second, since each look goes to the cluster."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (answer := look()):
        assert time.monotonic() < deadline, f"{look} stayed false"
        time.sleep(1)
    return answer


class Installation:
    def __init__(self, folder, host, context, image, namespace):
        self.folder, self.image, self.namespace = folder, image, namespace
        self.name = f"cropline-test-{secrets.token_hex(3)}"
        self.kubectl_words = ["kubectl", "--context", context, "--namespace", namespace]
        self.undo = ExitStack()
        database = {"host": f"{self.name}-metadata", "user": "cropline", "dbname": "cropline"}
        recipe = {
            "data": {"path": "photos"},
            "metadata": {"postgresql": database},
            "kubeflow": {
                "name": self.name,
                "experiment": self.name,
                "host": host,
                "context": context,
                "namespace": namespace,
                "image": image,
                "volume": f"{self.name}-work",
                "data_volume": f"{self.name}-data",
                "gpus": 0,
                "pods": {
                    "cpu": "200m",
                    "memory": "2Gi",
                    "secrets": {"PGPASSWORD": f"{self.name}-metadata/password"},
                },
            },
        }
        (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        self.service = Service(Plan.of(str(folder / "recipe.yaml")).settings)
        self.client = self.service.client

    def kubectl(self, *arguments, **options):
        return output_of(*self.kubectl_words, *arguments, **options)

    def cropline(self, *arguments, **options):
        return cropline(*arguments, cwd=self.folder, **options)

    def submit(self, *settings):
        """Starts `submit --wait`, and gives it with its run's id."""
        words = "submit", "recipe.yaml", *sets(*settings), "--wait", "--json"
        command = Started(*words, cwd=self.folder)
        self.undo.callback(command.process.kill)
        awaited(lambda: "/runs/details/" in command.stderr or command.returncode is not None)
        link = re.search(r"/runs/details/(\S+)", command.stderr)
        assert link, command.stderr
        command.run = link[1]
        return command

    def objects(self, source, **renamed):
        """Reads a file or a kustomization of k8s/, with this test's names, image and namespace."""
        path = K8S / source
        text = self.kubectl("kustomize", path) if path.is_dir() else path.read_text()
        text = re.sub(_OUR_NAMES, lambda m: f"{self.name}-{renamed.get(m[1], m[1])}", text)
        text = re.sub(r"(?m)name: cropline$", f"name: {self.name}", text)
        text = text.replace("example.com/cropline:1.0", self.image)
        text = text.replace("namespace: kubeflow", f"namespace: {self.namespace}")
        return list(yaml.safe_load_all(text))

    def apply(self, objects):
        text = yaml.safe_dump_all(objects)
        # The claims go last, once no pod holds them.
        self.undo.callback(
            self.kubectl, "delete", "--ignore-not-found", "--wait=false", "-f-", input=text
        )
        self.kubectl("apply", "-f-", input=text)

    def make_secret(self, name, key):
        value = f"--from-literal={key}={secrets.token_hex(24)}"
        self.kubectl("create", "secret", "generic", f"{self.name}-{name}", value)
        self.undo.callback(self.kubectl, "delete", "secret", f"{self.name}-{name}")

    def wait_for(self, workload):
        self.kubectl("rollout", "status", workload, f"--timeout={PATIENCE_SECONDS}s")

    def set_up(self):
        self.make_secret("metadata", "password")
        self.make_secret("serve", "token")
        claim = f"data-{self.name}-metadata-0"  # A StatefulSet leaves its claim behind.
        self.undo.callback(self.kubectl, "delete", "--ignore-not-found", "pvc", claim)
        self.apply(self.objects("overlays/metadata-database"))
        # A second claim stands for the NFS server, which the test couldn't write its photos to.
        self.apply(self.objects("base/volume.yaml", work="data"))
        for claim in ("work", "data"):
            names = {"work": claim, "make-writable": f"chown-{claim}"}
            self.apply(self.objects("make-writable.yaml", **names))
        for claim in ("work", "data"):
            job = f"job/{self.name}-chown-{claim}"
            self.kubectl("wait", "--for=condition=Complete", job, f"--timeout={PATIENCE_SECONDS}s")
        self.apply([self._shell()])
        self.wait_for(f"deployment/{self.name}-shell")
        self.wait_for(f"statefulset/{self.name}-metadata")
        self.undo.callback(self._leave_kubeflow)

    def _shell(self):
        """A pod like the server's that only waits, with the data at /volume."""
        objects = self.objects("overlays/serve", work="data")
        [shell] = (each for each in objects if each["kind"] == "Deployment")
        shell["metadata"]["name"] = name = f"{self.name}-shell"
        template = shell["spec"]["template"]
        for labels in (shell["spec"]["selector"]["matchLabels"], template["metadata"]["labels"]):
            labels["app.kubernetes.io/name"] = name
        pod = template["spec"]
        pod["terminationGracePeriodSeconds"] = 1
        [container] = pod["containers"]
        container |= {"command": ["sleep", "infinity"], "readinessProbe": None, "resources": {}}
        container["volumeMounts"][0]["readOnly"] = False
        pod["volumes"][0]["persistentVolumeClaim"]["readOnly"] = False
        return shell

    def in_shell(self, *command):
        """Returns the words that run a command in the cluster."""
        return [*self.kubectl_words, "exec", "-i", f"deployment/{self.name}-shell", "--", *command]

    def put(self, folder):
        """Adds a folder's files to the photos on the data volume."""
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            archive.add(folder, "photos")
        unpack = self.in_shell("tar", "-x", "-C", "/volume")
        subprocess.run(unpack, input=packed.getvalue(), check=True)

    def pods(self, label):
        return json.loads(self.kubectl("get", "pods", "-l", label, "-o", "json"))["items"]

    def task_pods(self, run):
        """Gives the newest pod of each task that has one, in the order in which they were made."""
        pods = self.pods(f"pipeline/runid={run}")
        tasks = {}
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            [main] = (each for each in pod["spec"]["containers"] if each["name"] == "main")
            words = " ".join([*main["command"], *main.get("args", ())])
            if task := re.search(r" cropline task (\w+) ", words):
                tasks[task[1]] = pod
        return tasks

    def log(self, pod):
        """A pod that hasn't started, or is gone, has none."""
        words = *self.kubectl_words, "logs", pod["metadata"]["name"], "--container=main"
        return subprocess.run(words, capture_output=True, text=True).stdout

    def runs(self):
        listing = self.client.list_runs(experiment_id=self.service.experiment, page_size=100)
        return listing.runs or []

    def _leave_kubeflow(self):
        for schedule in self.service.schedules():
            self.client.delete_recurring_run(schedule.recurring_run_id)
        for run in self.runs():
            self.client.delete_run(run.run_id)
        self.client.delete_experiment(self.service.experiment)

        def lister(**options):
            return self.client.list_pipelines(namespace=self.namespace, **options)

        for pipeline in self.service.named(self.name, lister, "pipelines"):
            versions = self.client.list_pipeline_versions(pipeline.pipeline_id, page_size=100)
            for version in versions.pipeline_versions or ():
                ids = pipeline.pipeline_id, version.pipeline_version_id
                self.client.delete_pipeline_version(*ids)
            self.client.delete_pipeline(pipeline.pipeline_id)


@contextmanager
def installed(*names):
    installation = Installation(*names)
    with installation.undo:
        installation.set_up()
        yield installation
