"""The client's side of each version of Kubeflow Pipelines, without the command around it."""

import socket
import ssl

import pytest

from components.core.errors import CroplineError, InputError
from pipelines.kubeflow import connection, service
from pipelines.kubeflow.plan import Plan
from pipelines.kubeflow.schedules import Schedule
from pipelines.kubeflow.service import Service
from tests.cluster import pipelines_server
from tests.cluster.pipelines_server import RUNNER, TOKEN, retry_policies
from tests.cluster.servers import output_of

DAILY = "0 0 3 * * *"


def plan_with(*settings):
    return Plan.of("photos", ["kubeflow.image=x", *settings])


def submit(*settings):
    plan = plan_with(*settings)
    return Service(plan.settings).start(plan)


def schedule(*settings):
    plan = plan_with(*settings)
    (made := Schedule(Service(plan.settings))).set(plan, DAILY)
    return made


def accounts(backend, kind):
    return [each["service_account"] for each in backend.stored[kind]]


@pytest.mark.parametrize(
    ("version", "policy"), [("2.16", None), ("2.17", None), ("2.18", "POLICY_ALWAYS")]
)
def test_a_stock_server_takes_the_first_run_and_gets_a_retry_policy_if_it_can(
    backend, version, policy
):
    backend.version = version
    spec = backend.specs[submit()["version_id"]]
    schedule()
    assert accounts(backend, "run") == accounts(backend, "recurring_run") == [RUNNER]
    assert {retry.get("policy") for retry in retry_policies(spec)} == {policy}


def test_a_run_has_the_recipes_account_whatever_earlier_runs_had(backend):
    backend.version, backend.allowed_accounts = "2.18", ["cropline"]
    submit("kubeflow.service_account=cropline")
    schedule("kubeflow.service_account=cropline")
    submit()
    assert accounts(backend, "run") == ["cropline", RUNNER]
    assert accounts(backend, "recurring_run") == ["cropline"]

    backend.allowed_accounts = []
    with pytest.raises(CroplineError, match=r"(?s)is not allowed.*ALLOWEDSERVICEACCOUNTS"):
        submit("kubeflow.service_account=cropline")


def test_an_upload_that_fails_either_way_gives_the_servers_reason(backend):
    backend.broken = "post", "upload"
    with pytest.raises(CroplineError, match="the database is down"):
        submit()


def test_a_schedules_training_outlives_its_replacement_and_its_deletion(backend):
    def start_a_run():
        [made] = backend.stored["recurring_run"]
        backend.stored["run"].append(
            {key: made[key] for key in ("recurring_run_id", "experiment_id")} | {"state": "RUNNING"}
        )

    schedule()
    start_a_run()
    replaced = schedule()
    start_a_run()
    replaced.delete()
    assert not backend.stored["recurring_run"]
    assert [run["state"] for run in backend.stored["run"]] == ["RUNNING", "RUNNING"]


def test_a_wait_outlasts_its_token_and_a_fault_of_the_server(backend, tmp_path, monkeypatch):
    (path := tmp_path / "token").write_text(TOKEN)
    plan = plan_with(f"kubeflow.token_file={path}")
    run = (client := Service(plan.settings)).start(plan)["run"]
    between_polls = [
        lambda: setattr(backend, "token", "the-next-token"),
        path.unlink,
        lambda: path.write_text("the-next-token"),
        lambda: setattr(backend, "broken", ("get", "runs")),
        lambda: (
            setattr(backend, "broken", ()),
            backend.stored["run"][0].update(state="SUCCEEDED"),
        ),
    ]
    monkeypatch.setattr(service.time, "sleep", lambda _: between_polls.pop(0)())
    assert client.follow(run) == ("SUCCEEDED", [])

    backend.token = "one-that-never-comes"
    monkeypatch.setattr(service.time, "sleep", lambda _: None)
    with pytest.raises(CroplineError, match=rf"(?s)refused \(401\).*The run goes on: .*{run}"):
        client.follow(run)


def test_a_private_authority_is_trusted_only_if_it_is_named(backend, specification, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    subject = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
    output_of("openssl", "req", "-x509", *kind, *subject, "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with pipelines_server.serving(specification, tls) as private:
        host = f"kubeflow.host={private.host}"
        with pytest.raises(CroplineError, match=r"give that in kubeflow\.ca_file"):
            submit(host)
        with pytest.raises(InputError, match="holds no PEM certificate"):
            submit(host, f"kubeflow.ca_file={key}")
        submit(host, f"kubeflow.ca_file={certificate}")
        assert len(private.stored["run"]) == 1
        assert str(certificate) not in str(private.specs)


@pytest.mark.parametrize("namespace", ["kubeflow", "team"])  # Only the first asks for its health.
def test_a_server_that_never_answers_is_given_up(backend, monkeypatch, namespace):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"kubeflow.host=http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(CroplineError, match=r"can't be reached.*timed out"):
            submit(host, f"kubeflow.namespace={namespace}")
