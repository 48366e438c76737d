import json
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.cluster.pipelines_server import TOKEN, run_details
from tests.cluster.servers import free_port
from tests.command import cropline, sets
from tests.data_sets import write


@pytest.fixture
def command(backend, tmp_path):
    def run(name, *arguments, **options):
        return cropline(
            name, "photos", *sets("kubeflow.image=x"), *arguments, cwd=tmp_path, **options
        )

    return run


def test_submit_uploads_a_pipeline_then_a_version_for_each_change_and_starts_runs(backend, command):
    where = sets(
        "kubeflow.namespace=team", "kubeflow.experiment=pets", "kubeflow.service_account=me"
    )
    urls = [command("submit", *where, *sets(f"seed={seed}")).stdout for seed in (1, 1, 2)]
    stored = backend.stored
    assert urls == [f"{backend.host}/#/runs/details/{run['run_id']}\n" for run in stored["run"]]
    first, same, other = (run["pipeline_version_reference"] for run in stored["run"])
    assert first == same != other
    [experiment], [_] = stored["experiment"], stored["pipeline"]
    assert (experiment["display_name"], experiment["namespace"]) == ("pets", "team")
    assert {(run["service_account"], run["experiment_id"]) for run in stored["run"]} == {
        ("me", experiment["experiment_id"])
    }


def test_tuning_is_a_pipeline_of_its_own_with_one_task_that_gets_the_minutes(backend, command):
    command("submit")
    command("submit", "--tune", "--minutes", 45)
    assert [each["display_name"] for each in backend.stored["pipeline"]] == [
        "cropline",
        "cropline-tune",
    ]
    [container] = list(backend.specs.values())[-1]["deploymentSpec"]["executors"].values()
    name, plan, _ = container["container"]["args"]
    assert (name, json.loads(plan)["tune"]) == ("tune", {"minutes": 45})
    assert "go with --tune" in command("submit", "--minutes", 45, status=2).stderr


def test_the_token_may_be_a_file_as_windows_saves_it(backend, command, tmp_path):
    write(tmp_path, {"token": f"{TOKEN}\r\n".encode("utf-16")})
    settings = sets("kubeflow.token_file=token")
    found = command("submit", *settings, "--accept", "why", "--json", CROPLINE_KFP_TOKEN="").json
    [run] = backend.stored["run"]
    assert (found["run"], run["runtime_config"]["parameters"]) == (run["run_id"], {"accept": "why"})


def test_an_unreachable_host_and_a_401_are_told(command):
    nowhere = sets(f"kubeflow.host=http://127.0.0.1:{free_port()}")
    assert "can't be reached" in command("submit", *nowhere, status=1).stderr
    message = command("submit", status=1, CROPLINE_KFP_TOKEN="expired").stderr
    assert "refused (401)" in message
    assert "CROPLINE_KFP_TOKEN" in message
    assert "expired" not in message


@pytest.mark.parametrize(
    ("state", "status", "message"),
    [
        ("SUCCEEDED", 0, "has succeeded"),
        ("FAILED", 1, "failed in example_gen"),
        ("CANCELED", 1, "been stopped"),
    ],
)
def test_wait_follows_a_run_without_access_to_the_cluster(backend, command, state, status, message):
    states = iter(["RUNNING", state])

    def advance(run):
        run["state"] = next(states)
        run["run_details"] = run_details(example_gen=run["state"], validator=None)

    backend.on_get_run = advance
    told = command("submit", "--wait", status=status).stderr
    assert "example_gen: running" in told
    assert "validator" not in told
    assert "k8s/argo-retries.yaml" in told
    assert message in told


def test_wait_exits_3_for_a_refusal_without_access_to_the_cluster(backend, command):
    def refuse(run):
        run.update(state="FAILED", run_details=run_details(pusher="SUCCEEDED", refused="FAILED"))

    backend.on_get_run = refuse
    done = command("submit", "--wait", "--json", status=3)
    assert "Not blessed" in done.stderr
    assert (done.json["blessed"], done.json["state"]) == (False, "FAILED")
    [spec] = {json.dumps(spec) for spec in backend.specs.values()}
    assert any(
        "refused" in part.get("dag", {}).get("tasks", ())
        for part in json.loads(spec)["components"].values()
    )


def test_a_schedule_is_one_recurring_run_with_seconds_first_and_no_catch_up(backend, command):
    schedule = partial(command, "schedule")
    schedule("--cron", "0 3 * * *")
    shown = schedule("--cron", "10 10 * * *").stdout
    [made] = backend.stored["recurring_run"]
    assert made["trigger"] == {"cron_schedule": {"cron": "0 10 10 * * *"}}
    assert (made["no_catchup"], int(made["max_concurrency"]), made["mode"]) == (True, 1, "ENABLE")
    assert shown.count(" 10:10 UTC") == 3
    [listed] = schedule("--list", "--json").json
    assert (
        0 < (datetime.fromisoformat(listed["next"][0]) - datetime.now(UTC)).total_seconds() <= 86400
    )
    assert "paused" in schedule("--pause").stdout
    assert schedule("--cron", "@daily", "--json").json[0]["paused"]
    assert not schedule("--resume", "--json").json[0]["paused"]
    assert schedule("--delete", "--json").json == backend.stored["recurring_run"] == []
    assert "There is no schedule cropline" in schedule("--pause", status=2).stderr


def test_a_failure_half_way_leaves_a_schedule_and_the_next_try_leaves_one(backend, command):
    command("schedule", "--cron", "0 1 * * *", *sets("kubeflow.name=other"))
    command("schedule", "--cron", "0 1 * * *")
    for method, left in (("post", 2), ("delete", 3), ("delete", 4)):
        backend.broken = method, "recurringruns"
        assert "the database is down" in command("schedule", "--cron", "0 2 * * *", status=1).stderr
        assert len(backend.stored["recurring_run"]) == left
    backend.broken = ()
    command("schedule", "--cron", "0 4 * * *")
    found = [
        (s["display_name"], s["trigger"]["cron_schedule"]["cron"])
        for s in backend.stored["recurring_run"]
    ]
    assert found == [("other", "0 0 1 * * *"), ("cropline", "0 0 4 * * *")]


def test_the_stand_in_refuses_what_the_specification_lacks(backend):
    headers = {"authorization": f"Bearer {TOKEN}"}
    with pytest.raises(Exception, match="catchup"):
        backend.answer(
            "post", "/apis/v2beta1/recurringruns", headers, json.dumps({"catchup": False})
        )
