"""Sets cropline up on a named Kubeflow as docs/kubeflow.md says, and takes it away again.

Each name gets a random ending, so that nothing of the cluster's own cropline is used or deleted.
"""

import io
import json
import re
import secrets
import subprocess
import tarfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.cluster.servers import output_of

K8S = Path(__file__).parents[2] / "k8s"
IN_THE_CLUSTER = "python3", "-c", Path(__file__).with_name("in_the_cluster.py").read_text()
PATIENCE_SECONDS = 1800
_OUR_NAMES = r"cropline-(work|metadata|serve|make-writable)\b"


class Installation:
    def __init__(self, folder, host, context, image, namespace):
        self.folder, self.image, self.namespace = folder, image, namespace
        self.name = f"cropline-test-{secrets.token_hex(3)}"
        self.keys = {"host": host, "context": context, "image": image, "namespace": namespace}
        self.kubectl_words = ["kubectl", "--context", context, "--namespace", namespace]
        self.hook_secret = secrets.token_hex(12)
        self.undo, self.is_ending = ExitStack(), threading.Event()

    def awaited(self, look):
        """Returns the first true answer."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (answer := look()):
            assert time.monotonic() < deadline, f"{look} stayed false"
            assert not self.is_ending.wait(3), "The test has ended."
        return answer

    def kubectl(self, *arguments, **options):
        return output_of(*self.kubectl_words, *arguments, **options)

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
        # A claim goes only once no pod holds it, so this doesn't wait.
        delete = "delete", "--ignore-not-found", "--wait=false", "-f-"
        self.undo.callback(self.kubectl, *delete, input=text)
        self.kubectl("apply", "-f-", input=text)

    def wait_for(self, workload):
        self.kubectl("rollout", "status", workload, f"--timeout={PATIENCE_SECONDS}s")

    def set_up(self):
        for name, value in {
            f"{self.name}-metadata": f"password={secrets.token_hex(24)}",
            f"{self.name}-serve": f"token={secrets.token_hex(24)}",
            f"{self.name}-hook": f"address=http://{self.name}-hook:8080/{self.hook_secret}",
        }.items():
            self.kubectl("create", "secret", "generic", name, f"--from-literal={value}")
            self.undo.callback(self.kubectl, "delete", "secret", name)
        claim = f"data-{self.name}-metadata-0"  # A StatefulSet leaves its claim behind.
        self.undo.callback(self.kubectl, "delete", "--ignore-not-found", "pvc", claim)
        self.apply(self.objects("overlays/metadata-database"))
        # A second claim stands for the NFS server, which the test couldn't write its photos to.
        self.apply(self.objects("base/volume.yaml", work="data"))
        for claim in ("work", "data"):
            names = {"work": claim, "make-writable": f"chown-{claim}"}
            self.apply(self.objects("make-writable.yaml", **names))
        self.apply([self._shell(), self._hook()])
        jobs = (f"job/{self.name}-chown-{claim}" for claim in ("work", "data"))
        self.kubectl("wait", "--for=condition=Complete", *jobs, f"--timeout={PATIENCE_SECONDS}s")
        self.wait_for(f"deployment/{self.name}-shell")
        self.wait_for(f"statefulset/{self.name}-metadata")

    def _server(self):
        objects = self.objects("overlays/serve")
        [deployment] = (each for each in objects if each["kind"] == "Deployment")
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = {}  # A tiny model.
        return objects, deployment

    def serve(self):
        self.apply(self._server()[0])
        self.wait_for(f"deployment/{self.name}-serve")

    def _shell(self):
        """Returns a Deployment like the server's that is the webhook, and can write both claims."""
        _, shell = self._server()
        shell["metadata"]["name"] = name = f"{self.name}-shell"
        template = shell["spec"]["template"]
        for labels in (shell["spec"]["selector"]["matchLabels"], template["metadata"]["labels"]):
            labels["app.kubernetes.io/name"] = name
        claims = {"volume": f"{self.name}-work", "data": f"{self.name}-data"}
        template["spec"]["terminationGracePeriodSeconds"] = 1
        template["spec"]["volumes"] = [
            {"name": name, "persistentVolumeClaim": {"claimName": claim}}
            for name, claim in claims.items()
        ]
        template["spec"]["containers"][0] |= {
            "command": [*IN_THE_CLUSTER, "webhook", "8080"],
            "args": [],
            "readinessProbe": None,
            "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in claims],
        }
        return shell

    def _hook(self):
        selector = {"app.kubernetes.io/name": f"{self.name}-shell"}
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": f"{self.name}-hook"},
            "spec": {"selector": selector, "ports": [{"port": 8080}]},
        }

    def messages(self, run):
        """Returns what the webhook got for a run that has ended. No pod shows its address."""
        pods = f"--selector=pipeline/runid={run}"  # With Kubeflow's own.
        logs = self.kubectl("logs", pods, "--all-containers", "--tail=-1")
        assert "within reach" in logs
        assert self.hook_secret not in logs + json.dumps(self.pods(pods))
        lines = self.kubectl("logs", f"deployment/{self.name}-shell").splitlines()
        return [json.loads(line) for line in lines if line.startswith("{") and run in line]

    def in_shell(self, *command):
        """Returns the words that run a command in the cluster."""
        return [*self.kubectl_words, "exec", "-i", f"deployment/{self.name}-shell", "--", *command]

    def put(self, folder, there):
        """Adds a folder's files to a folder in /data or /volume."""
        there = Path(there)
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            archive.add(folder, there.name)
        unpack = self.in_shell("tar", "-x", "-C", there.parent)
        subprocess.run(unpack, input=packed.getvalue(), check=True)

    def pods(self, *options):
        return json.loads(self.kubectl("get", "pods", *options, "-o", "json"))["items"]

    def task_pods(self, run, *options):
        """Returns the newest pod of each task, in the order in which the tasks began."""
        pods = self.pods(f"--selector=pipeline/runid={run}", *options)
        tasks = {}
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            [main] = (each for each in pod["spec"]["containers"] if each["name"] == "main")
            words = " ".join([*main["command"], *main.get("args", ())])
            if task := re.search(r" cropline task (\w+) ", words):
                tasks[task[1]] = pod["metadata"]["name"]
        return tasks

    def log(self, pod):
        return self.kubectl("logs", pod, "--container=main")
