"""Plays the scheduler and one node: it runs each Job's pods as local processes.

The API server reaches it as it reaches a kubelet, for logs and for `exec`.
"""

import json
import re
import ssl
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from kubernetes import client, config
from websockets.sync.server import serve

from tests.cluster.control_plane import NAMESPACE
from tests.cluster.servers import free_port
from tests.command import Started

NO_ROOM = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."


class Kubelet:
    def __init__(self, plane):
        self._plane = plane
        self._core = client.CoreV1Api(config.new_client_from_config(plane.admin))
        self._ports, self._stamped = defaultdict(free_port), {}
        self.pods = []  # Each that it has started, as the API server held it.
        self.processes = {}
        self.extra_environment = lambda pod: {}

    def _status(self, pod, **status):
        self._core.patch_namespaced_pod_status(pod.metadata.name, NAMESPACE, {"status": status})

    def _environment(self, pod):
        found = {}
        for variable in pod.spec.containers[0].env or ():
            if variable.value_from:
                key = variable.value_from.field_ref.field_path.split("'")[1]
                found[variable.name] = pod.metadata.annotations[key]
            else:
                found[variable.name] = re.sub(r"\$\((\w+)\)", lambda m: found[m[1]], variable.value)
        if "TF_CONFIG" in found:
            found["TF_CONFIG"] = re.sub(r"[\w-]+\.[\w-]+:\d+", self._resolve, found["TF_CONFIG"])
        return found | self.extra_environment(pod)

    def _resolve(self, address):
        """As the cluster's DNS would, if a headless Service selects a pod of that host name."""
        host, name, port = re.split("[.:]", address[0])
        service = self._core.read_namespaced_service(name, NAMESPACE).spec
        selector = ",".join(map("=".join, service.selector.items()))
        pods = self._core.list_namespaced_pod(NAMESPACE, label_selector=selector).items
        is_named = any((pod.spec.hostname, pod.spec.subdomain) == (host, name) for pod in pods)
        if not (is_named and service.cluster_ip == "None" and service.ports[0].port == int(port)):
            raise LookupError(address[0])
        return f"127.0.0.1:{self._ports[host]}"

    def _begin(self, pod):
        container, name = pod.spec.containers[0], pod.metadata.name
        if any("/" in resource for resource in container.resources.limits or ()):  # A GPU.
            unscheduled = {"type": "PodScheduled", "status": "False", "message": NO_ROOM}
            self._status(pod, conditions=[unscheduled])
            return
        environment = self._environment(pod)
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "node"}}
        self._core.create_namespaced_pod_binding(name, NAMESPACE, binding, _preload_content=False)
        prelude = "import time; time.sleep(600)" if container.command[0] == "sleep" else ""
        self.processes[name] = Started(
            *container.command[1:], cwd=self._plane.folder, prelude=prelude, **environment
        )
        self.pods.append(pod)
        self._status(pod, phase="Running")

    def _look_after(self, pod):
        name = pod.metadata.name
        if (started := self.processes.get(name)) is None:
            if not pod.metadata.deletion_timestamp:
                self._begin(pod)
        elif (code := started.returncode) is None:
            if pod.metadata.deletion_timestamp:
                started.process.terminate()
        elif pod.status.phase == "Running":
            ended = {"exitCode": code if code >= 0 else 128 - code, "reason": "Error"}
            main = {"name": "main", "image": "", "imageID": "", "ready": False, "restartCount": 0}
            self._status(
                pod,
                phase="Failed" if code else "Succeeded",
                containerStatuses=[main | {"state": {"terminated": ended}}],
            )
        elif pod.metadata.deletion_timestamp:
            self._core.delete_namespaced_pod(name, NAMESPACE, grace_period_seconds=0)

    def sync(self):
        for pod in self._core.list_namespaced_pod(NAMESPACE, label_selector="job-name").items:
            # The objects may have changed, or may not all be there yet.
            with suppress(client.ApiException, LookupError):
                self._look_after(pod)

    def logs(self, connection, request):
        _, kind, _, pod, _ = urlsplit(request.path).path.split("/")
        if kind != "containerLogs":
            return None
        lines, stamped = (
            self.processes[pod].stderr.split("\n")[:-1],
            self._stamped.setdefault(pod, []),
        )
        stamped += [f"{datetime.now(UTC):%FT%T.%f}Z {line}\n" for line in lines[len(stamped) :]]
        return connection.respond(200, "".join(stamped))

    def execute(self, connection):
        """The protocol v4.channel.k8s.io: a message starts with its stream's number."""
        command = parse_qs(urlsplit(connection.request.path).query)["command"]
        done = Started(*command[1:], cwd=self._plane.folder).wait()
        for number, text in ((1, done.stdout), (2, done.stderr)):
            for start in range(0, len(text), 1 << 15):
                connection.send(bytes([number]) + text[start : start + (1 << 15)].encode())
        causes = [{"reason": "ExitCode", "message": str(done.returncode)}]
        status = {
            "status": "Failure" if done.returncode else "Success",
            "details": {"causes": causes},
        }
        connection.send(b"\3" + json.dumps(status).encode())


@contextmanager
def playing(plane):
    kubelet, port, ended = Kubelet(plane), free_port(), threading.Event()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.folder / "apiserver.crt", plane.folder / "apiserver.key")
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": status}
    plane.kubectl("create", "-f", "-", given=node)

    def keep_in_sync():
        while not ended.wait(0.3):
            kubelet.sync()

    options = {"ssl": tls, "subprotocols": ["v4.channel.k8s.io"], "process_request": kubelet.logs}
    with serve(kubelet.execute, "127.0.0.1", port, **options) as server:
        for work in (server.serve_forever, keep_in_sync):
            threading.Thread(target=work, daemon=True).start()
        try:
            yield kubelet
        finally:
            ended.set()
            for started in kubelet.processes.values():
                started.process.kill()
