"""A real Kubernetes API server, with the controllers for Jobs and garbage."""

import json
import secrets
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.cluster.servers import eventually, free_port, output_of, running, succeeds

NAMESPACE = "kubeflow"


class ControlPlane:
    def __init__(self, folder, port, token):
        self.folder, self._port = Path(folder), port
        self.admin = self.kubeconfig("admin", token)

    def kubeconfig(self, name, token):
        authority = str(self.folder / "apiserver.crt")
        cluster = {"server": f"https://127.0.0.1:{self._port}", "certificate-authority": authority}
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
