"""A real Kubernetes API server, with the controllers for Jobs and garbage."""

import json
import secrets
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3

from tests.cluster.servers import free_port, output_of, running, succeeds
from tests.waiting import eventually

NAMESPACE = "kubeflow"


class ControlPlane:
    def __init__(self, folder, port, token):
        self.folder, self.server = Path(folder), f"https://127.0.0.1:{port}"
        self.admin = self.kubeconfig("admin", token)

    def kubeconfig(self, name, token, server=None):
        authority = str(self.folder / "apiserver.crt")
        cluster = {"server": server or self.server, "certificate-authority": authority}
        context = {"cluster": "test", "user": name, "namespace": NAMESPACE}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return str(path)

    def kubectl(self, *arguments, given=None):
        text = given if given is None or isinstance(given, str) else json.dumps(given)
        options = "--kubeconfig", self.admin, "--cache-dir", self.folder / "cache"
        return output_of("kubectl", *options, *arguments, input=text)

    def names(self, kind):
        return self.kubectl("get", kind, "-o", "name").split()


@contextmanager
def behind_a_gateway(plane, token, loses):
    """Gives a kubeconfig. Where `loses(method, path)`, a request is done but answered with 503."""
    pool = urllib3.PoolManager(ca_certs=str(plane.folder / "apiserver.crt"))

    class Gateway(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            url, headers = plane.server + self.path, dict(self.headers)
            answer = pool.request(self.command, url, body=body or None, headers=headers)
            is_lost = loses(self.command, self.path.partition("?")[0])
            self.send_response(503 if is_lost else answer.status)
            self.end_headers()
            self.wfile.write(b"" if is_lost else answer.data)

        do_GET = do_POST = do_DELETE = forward  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield plane.kubeconfig("gateway", token, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@contextmanager
def started(folder):
    port, store, peer, token = free_port(), free_port(), free_port(), secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    key = folder / "accounts.key"
    output_of("openssl", "genrsa", "-out", key, 2048)
    plane, etcd = ControlPlane(folder, port, token), f"http://127.0.0.1:{store}"
    with ExitStack() as stack:

        def start(program, **flags):
            words = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items())
            stack.enter_context(running(folder / f"{program}.log", program, *words))

        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=f"http://127.0.0.1:{peer}",
            unsafe_no_fsync="true",
        )
        start(
            "kube-apiserver",
            etcd_servers=etcd,
            cert_dir=folder,
            secure_port=port,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_account_issuer="cropline-test",
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            enable_admission_plugins="OwnerReferencesPermissionEnforcement",
            kubelet_preferred_address_types="InternalIP",
        )
        eventually(lambda: succeeds("kubectl", "--kubeconfig", plane.admin, "get", "--raw=/readyz"))
        start(
            "kube-controller-manager",
            kubeconfig=plane.admin,
            controllers="job,garbagecollector,serviceaccount",
            leader_elect="false",
            secure_port=0,
        )
        plane.kubectl("create", "namespace", NAMESPACE)
        modes = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        plane.kubectl("label", "namespace", NAMESPACE, *modes)
        eventually(lambda: plane.names("serviceaccounts"))
        yield plane
