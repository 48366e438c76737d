"""The file layer, the lease and each command, on a real SeaweedFS."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from types import SimpleNamespace

import numpy as np
import pytest

from components.core import user_code
from components.core.artifacts.transformed import NO_STATISTICS
from components.core.errors import CroplineError, InputError
from components.core.models import classifier
from components.core.recipe import load_recipe
from components.core.storage import files
from pipelines import lock
from pipelines.lock import Lease, LockedError
from pipelines.workspace import Workspace
from tests.cluster.databases import PASSWORD
from tests.cluster.object_store import READER, proxy, settings
from tests.command import cropline, sets
from tests.components.core.storage.test_files import (  # noqa: F401
    test_a_disk_and_a_bucket_behave_alike,
    test_a_failed_write_leaves_the_old_file,
    test_a_file_is_created_once,
    test_a_large_file_is_read_in_pieces_and_an_empty_one_is_a_file,
    test_a_table_may_give_the_addresses_of_its_images,
    test_an_object_that_is_replaced_while_it_is_read_gives_no_mixture,
    test_data_in_a_bucket_gives_what_it_gives_on_a_disk,
    test_no_path_is_a_glob_or_a_prefix_of_its_neighbours,
)
from tests.data_sets import FROZEN, TINY, encoded, list_source, shapes, texture, write
from tests.pipelines.test_lock import (  # noqa: F401
    test_a_lease_that_ran_out_is_good_until_someone_else_takes_the_workspace,
    test_a_process_and_a_lease_keep_each_other_out,
)
from tests.server import serving
from tests.waiting import eventually


@pytest.fixture
def root(s3):
    return s3


@pytest.fixture
def bucket(s3):
    return s3


@pytest.fixture
def workspace(s3, monkeypatch):
    monkeypatch.setattr(lock, "_SETTLING_SECONDS", 0)  # These tests hold the store to its word.
    return Workspace(f"{s3}/w")


def test_a_change_within_one_second_is_seen(s3):
    seen = set()
    for number in range(9):
        files.write(f"{s3}/x", str(number).encode())
        seen.add(files.info(f"{s3}/x"))
    assert len(seen) == 9


def test_a_file_goes_from_one_cloud_to_the_other(s3, gcs):
    files.write(f"{s3}/x", b"1")
    files.link(f"{s3}/x", f"{gcs}/y")
    files.link(f"{gcs}/y", f"{s3}/z")
    assert files.read(f"{s3}/z") == b"1"


def test_names_lists_one_level_and_deletes_go_in_batches(s3):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: files.write(f"{s3}/a/{n % 2}/{n}", b""), range(1001)))
    with proxy() as requests:
        assert files.names(f"{s3}/a") == ["0", "1"]
        [(_, listing)] = requests
        assert "delimiter=%2F" in listing
        assert len(files.walk(f"{s3}/a")) == 1001
        files.remove(f"{s3}/a")
    assert [method for method, _ in requests if method not in ("GET", "HEAD")] == ["POST"] * 2
    assert files.walk(s3) == {}


def test_a_removed_folder_is_gone_at_once(s3):
    for name in ("a/1/deep/x", "a/2/x"):
        files.write(f"{s3}/{name}", b"")
    files.remove(f"{s3}/a/1")
    assert files.names(f"{s3}/a") == ["2"]
    assert not files.is_folder(f"{s3}/a/1")


@pytest.mark.parametrize("is_atomic", [True, False])
def test_of_two_runs_that_both_find_the_lease_free_one_wins(workspace, monkeypatch, is_atomic):
    """In SeaweedFS 4.09, creates that overlap all succeed."""
    meet, create = threading.Barrier(2, timeout=60).wait, files.create

    def together(path, data):
        meet()
        return create(path, data) if is_atomic else files.write(path, data) or True

    if not is_atomic:  # However slow the machine, both writes land within the wait.
        monkeypatch.setattr(lock, "time", SimpleNamespace(time=time.time, sleep=lambda _: meet()))

    def wins(run):
        try:
            Lease(workspace.folder, run, f"run {run}", 60).take()
        except LockedError as error:
            return str(error)
        return True

    monkeypatch.setattr(files, "create", together)
    for _ in range(3):
        with ThreadPoolExecutor(2) as pool:
            got = dict(zip("ab", pool.map(wins, "ab"), strict=True))
        [winner] = (run for run in got if got[run] is True)
        assert f"in use by run {winner}" in got["ab".replace(winner, "")]
        Lease(workspace.folder, winner, "", 60).release()


def test_two_runs_that_make_one_workspace_agree_on_its_name_in_the_database(workspace):
    recipe, other = load_recipe("photos", ["metadata.mysql={database: runs}"]), copy(workspace)
    workspace.prepare(recipe)
    other.prepare(recipe)
    assert other.mark.pipeline == workspace.mark.pipeline


def test_a_create_whose_reply_was_lost_still_gives_the_lease(workspace):
    statuses = []

    def first_reply_lost(request, status):
        if "If-None-Match" not in request.headers:
            return status
        statuses.append(status)
        return 503 if len(statuses) == 1 else status

    with proxy(first_reply_lost):
        Lease(workspace.folder, "a", "run a", 60).take()
    assert statuses == [200, 412]
    with pytest.raises(LockedError, match="in use by run a"):
        Lease(workspace.folder, "b", "run b", 60).take()


def test_a_store_without_conditional_writes_is_refused(workspace):
    recipe = load_recipe("photos", ["metadata.mysql={database: runs}"])
    workspace.prepare(recipe)
    takes_all = proxy(lambda _, status: 200 if status == 412 else status)
    with takes_all, pytest.raises(InputError, match="ignores conditional writes"):
        workspace.prepare(recipe)


def test_a_failure_of_the_store_is_no_fault_of_a_file(s3):
    """An OSError would have the file quarantined."""
    files.write(path := f"{s3}/x", bytes(5 << 20))
    with files.reading(path) as file, settings(AWS_SECRET_ACCESS_KEY="wr0ng"):
        for act in (file.read, lambda: files.read(path), lambda: files.names(s3)):
            with pytest.raises(CroplineError, match=f"S3 refused access to {s3}/"):
                act()
    with settings(**READER):
        for act in (lambda: files.write(path, b""), lambda: files.remove(path)):
            with pytest.raises(CroplineError, match=f"S3 .* {path}"):
                act()
    with settings(AWS_MAX_ATTEMPTS="1", AWS_ENDPOINT_URL="http://127.0.0.1:9"):  # noqa: SIM117
        with pytest.raises(CroplineError, match=r"Could not connect.*127.0.0.1:9"):
            files.info(path)
    with settings():
        del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
        with pytest.raises(CroplineError, match=r"needs credentials\. Set AWS_ACCESS_KEY_ID"):
            files.info(path)


def test_addresses_in_a_table_beside_copies_of_its_images_need_no_store(shape_photos, tmp_path):
    files.copy_folder(str(shape_photos), str(tmp_path))
    names = list(files.walk(str(tmp_path)))
    rows = [f"s3://elsewhere/set/{name},{name.partition('/')[0]}" for name in names]
    write(tmp_path, {"labels.csv": "\n".join(["path,label", *rows])})
    assert [
        item.path for item in list_source(load_recipe(tmp_path / "labels.csv").data).items
    ] == names


def test_weights_come_from_a_bucket_and_count_in_the_cache_key(s3, tmp_path):
    def network(*changes):
        training = load_recipe("photos", [*TINY, *changes]).training
        return classifier.feature_extractor(training, NO_STATISTICS, ".")[1]

    saved, path = network(), f"{s3}/net.weights.h5"
    saved.set_weights([weights + 1 for weights in saved.get_weights()])
    saved.save_weights(tmp_path / "net.weights.h5")
    files.copy(f"{tmp_path}/net.weights.h5", path)
    np.testing.assert_equal(network(f"model.weights={path}").get_weights(), saved.get_weights())
    before = user_code.digest([], ".", [path])
    files.write(path, b"other")
    assert user_code.digest([], ".", [path]) != before


def test_each_command_works_with_data_and_workspace_in_the_bucket(s3, database, tmp_path):
    where = "--workspace", f"{s3}/w"

    def command(*arguments):
        return cropline(*arguments, *where, "--json", cwd=tmp_path, PGPASSWORD=PASSWORD).json

    files.copy_folder(str(shapes(tmp_path / "photos")), f"{s3}/set")
    files.write(f"{s3}/new/a.jpg", encoded(texture(999)))
    recipe = f"{s3}/set", *sets(*FROZEN, database, "gate.significance=null")
    first = command("run", *recipe)
    assert (first["model"], first["embedded"]) == (f"{s3}/w/serving/1", 75)
    [question] = command("review", *recipe, "--new", f"{s3}/new")
    assert (question["path"], question["kind"]) == (f"{s3}/new/a.jpg", "new")

    with serving(*where, cwd=tmp_path) as client:
        photo = files.read(f"{s3}/set/red/0.jpg")
        assert client.post("/predict", content=photo).json()[0]["label"] == "red"
        files.write(f"{s3}/w/corrections.csv", b"path,label,decision\nred/0.jpg,,leave_out\n")
        second = command("run", *recipe)
        assert (second["model"], second["embedded"] <= 8) == (f"{s3}/w/serving/2", True)
        eventually(lambda: client.get("/v2/models/cropline").json()["versions"] == ["2"])

    scored = command("evaluate", f"{s3}/set")
    assert scored["metrics"]["accuracy"] > 0.9
    assert b"<html" in files.read(scored["report"])
    assert command("predict", f"{s3}/set/blue/0.jpg")[0]["label"] == "blue"
    command("export", "-o", f"{s3}/exported")
    assert files.info(f"{s3}/exported/saved_model.pb")
    assert command("rollback")["restores"] == 1
    assert command("prune", "--keep", "1")["removed"]["versions"]
    assert not any(command("prune", "--keep", "1")["removed"].values())
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
