"""Both jobs of `cropline review`, in a real browser, and what the label audit gives them."""

import itertools
import os
import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest
import requests
from PIL import Image, ImageDraw, ImageOps
from selenium.webdriver import Keys

from components.core.recipe import load_recipe
from components.evaluator.scorer import PARITY_SAMPLE
from cropline import last_run
from cropline.inspection import inspect
from pipelines import local
from pipelines.lock import locked
from pipelines.pruning import prune
from pipelines.workspace import Workspace
from tests.command import cropline, sets
from tests.cropline.review.page import Page
from tests.data_sets import FROZEN, encoded, shapes, texture, write
from tests.kubeflow_run import Run

pytestmark = pytest.mark.slow

SETTINGS = [*FROZEN, "gate.significance=null"]
ODD = "<b>=odd"
MOVED = {"green/was-red-0.jpg", "blue/was-red-1.jpg", f"green/{ODD}.jpg"}


def run(root):
    return local.run(load_recipe(root / "photos", SETTINGS), Workspace(root / "workspace"))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("review")
    shapes(root / "photos", per_class=30)
    for number, path in enumerate(sorted(MOVED)):
        (root / f"photos/red/{number}.jpg").rename(root / "photos" / path)
    return root, run(root)


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "copy")


@pytest.fixture
def page(browser, root):
    with Page(browser, root, SETTINGS) as opened:
        yield opened


def findings(result):
    return {finding.kind: finding for finding in result.label_audit.findings}


def test_a_run_names_the_wrong_labels_and_changes_none(first):
    root, result = first
    queue = cropline("review", "photos", *sets(*SETTINGS), "--json", cwd=root).json
    assert {(q["path"], q["kind"], q["suggested"]) for q in queue[:3]} == {
        (path, "suspect_label", "red") for path in MOVED
    }
    assert [q["score"] for q in queue] == sorted((q["score"] for q in queue), reverse=True)
    assert "Likely wrong: the labels of 3 images" in Path(result.report).read_text()
    assert all((root / "photos" / path).exists() for path in MOVED)


def test_labels_are_checked_through_a_reload_and_a_killed_server(page, root):
    page.start()
    page.load()
    paths = page.value("[...document.querySelectorAll('.card')].map(card => card.title)")
    assert set(paths[:3]) == MOVED
    page.until("document.querySelectorAll('#near img').length == 5")
    page.until("[...document.images].every(image => image.naturalWidth)")
    page.press("x", "u", "a")
    assert page.saved() == {paths[0]: ("relabel", "red")}
    page.load()
    assert page.texts(".card.decided .outcome") == ["✓ red"]

    page.kill()
    page.press("a", "k")
    page.until("document.getElementById('problem').textContent.startsWith('2 not saved yet')")
    assert "isn't answering" in page.texts("#problem")[0]
    page.start()
    assert page.saved() == {
        paths[0]: ("relabel", "red"),
        paths[1]: ("relabel", "red"),
        paths[2]: ("keep", paths[2].partition("/")[0]),
    }
    page.press("s", "k")
    assert (page.value("document.body.dataset.state"), len(page.saved())) == ("done", len(paths))
    assert page.texts("#next-command")[0].startswith("cropline run photos --set=")
    assert not page.value("document.querySelector('#queue b b, #path b')")
    page.kill()

    (root / "photos" / paths[0]).rename(root / "photos" / f"{paths[0]}.renamed.jpg")
    prune(Workspace(root / "workspace"), keep=1)
    result = run(root)
    assert (result.embedded, result.version.number) == (PARITY_SAMPLE, 2)
    assert paths[2] not in [question.path for question in result.label_audit.queue]
    assert "2 relabelled" in cropline("runs", cwd=root).stdout


def test_labels_are_fixed_and_training_again_puts_a_new_version_in_service(browser, first, root):
    # The copy's last run read the first folder. Its settings aren't given again.
    last_run.remember(Workspace(root / "workspace"), str(first[0] / "photos"), SETTINGS)
    with Page(browser, root, [], target=first[0] / "photos") as page:
        page.start("--set", "retrain.min_new_examples=50")
        assert re.search("As in the last run: .*backbone=small_cnn", page.server.stderr)
        page.load()
        page.press("aaa")
        left_out = page.find("blue/7.jpg")
        page.press("x", Keys.ESCAPE)
        page.chord(Keys.CONTROL, Keys.ENTER)  # It waits until those are saved.
        page.shows("#training-heading", "training…")
        [training] = psutil.Process(page.server.process.pid).children()
        training.suspend()  # So that all of the following happens while it is under way.
        under_way = page.api("training")["id"]
        assert page.api("training", table=page.table)["id"] == under_way
        browser.get("about:blank")
        page.load()
        page.find("green/9.jpg")
        page.press("k", Keys.ESCAPE, Keys.ARROW_LEFT)
        in_hand = page.focus()
        page.press("l", "gr")
        training.resume()
        page.shows("#training-heading", "Step ")
        page.until("document.getElementById('training').dataset.state == 'idle'")
        assert page.texts("#training-heading") == ["Version 2 is now in service."]
        page.shows("#training-lines", "Accuracy: 1.000, against ")
        page.shows("#notice", "The queue is refreshed")
        assert MOVED & set(page.titles()) == {in_hand}
        assert page.value("document.activeElement.value") == "gr"
        assert page.saved()["green/9.jpg"] == ("keep", "green")
        assert (
            Workspace(root / "workspace").version(2).card.settings == first[1].version.card.settings
        )

        own = browser.current_window_handle
        page.click("#report")
        browser.switch_to.window(next(tab for tab in browser.window_handles if tab != own))
        page.shows("header h1", "In service as version 2")
        assert page.value("getComputedStyle(document.querySelector('h1')).marginTop") == "0px"
        browser.switch_to.window(own)

        # The model has learnt these two decisions, and both can still be changed.
        page.find("was-red-0")
        assert page.texts(".card .outcome") == ["✓ red"]
        page.press("l", "blue", Keys.ENTER)
        assert page.find("blue/7.jpg") == left_out
        page.until("[...document.images].every(image => image.naturalWidth)")
        page.press("k")
        page.saved()
    recipe = load_recipe(first[0] / "photos", SETTINGS)
    images = inspect(recipe, Workspace(root / "workspace")).as_json()["images"]
    labels = {row["path"]: row["label"] for row in images}
    assert (labels["green/was-red-0.jpg"], labels["blue/7.jpg"]) == ("blue", "blue")


def test_a_training_that_is_kept_out_fails_or_is_stopped_says_so_and_does_no_harm(page, root):
    page.start()
    page.load()
    page.press("a")
    with locked(Workspace(root / "workspace"), "run"):
        page.click("#train")
        page.shows("#training", "Another run is under way.", f"process {os.getpid()}")

    (root / "photos").rename(root / "away")
    page.click("#train")
    page.shows("#training", "The training failed.", "photos doesn't exist", "Version 1 is in")
    (root / "away").rename(root / "photos")

    page.click("#train")
    page.shows("#stop", "Stop")
    page.click("#stop")
    page.shows("#training", "The training was stopped.", "Version 1 is in service.")
    assert page.focus() in MOVED

    page.click("#train")
    page.shows("#stop", "Stop")
    [training] = psutil.Process(page.server.process.pid).children()
    os.kill(page.server.process.pid, signal.SIGINT)
    assert (page.server.wait().returncode, training.is_running()) == (0, False)
    assert "Stopping the training. Your decisions are saved." in page.server.stderr
    page.shows("#training", "The server stopped during the training.")
    assert len(page.saved()) == 1
    assert Workspace(root / "workspace").model_in_service.endswith("serving/1")


def test_two_tabs_queues_outlast_a_server_whose_successor_asks_other_questions(page, root):
    shapes(root / "new", per_class=2, first=200)
    page.start("--new", "new", "--host", "0.0.0.0")
    for path in ("api/state", "api/training", "api/images", "report"):
        assert requests.get(f"http://127.0.0.1:{page.port}/{path}").status_code == 401
    page.load()
    tabs = [page.browser.current_window_handle]
    page.press("x")
    [left_out] = page.saved()
    page.browser.switch_to.new_window()
    page.load()
    page.kill()
    page.press(Keys.ARROW_RIGHT, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT, "l", "closed", Keys.ENTER)
    page.until("document.getElementById('problem').textContent.startsWith('1 not saved yet')")
    page.value("window.onbeforeunload = null")
    page.browser.close()
    page.browser.switch_to.window(tabs[0])
    page.press(Keys.ARROW_LEFT, "l", "later", Keys.ENTER, "l", "undone", Keys.ENTER, "u")
    page.press("l", "kept", Keys.ENTER)

    page.start("--host", "0.0.0.0")  # It asks about no new photo, and has another token.
    page.until("document.getElementById('problem').textContent.includes('a new token')")
    page.browser.switch_to.new_window()
    page.load()
    page.saved()
    page.browser.switch_to.window(tabs[0])
    saved = page.saved()
    assert sorted(label for _, label in saved.values()) == ["closed", "kept", "later"]
    assert saved[left_out] == ("relabel", "later")
    assert {f"workspace:added/{p.name}" for p in (root / "workspace/added").iterdir()} >= set(saved)


def test_new_photos_are_confirmed_in_bulk_or_given_a_new_class(page, root):
    shapes(root / "new", per_class=4, first=200)
    for n in range(6):
        picture = Image.new("RGB", (64, 56), (250, 250, 200 + n))
        ImageDraw.Draw(picture).line((0, 9 * n, 64, 56 - 7 * n), "black", 5)
        write(root, {f"new/other{n}.jpg": encoded(picture)})
    write(
        root, {"new/broken.jpg": b"no", "new/known.jpg": (root / "photos/red/9.jpg").read_bytes()}
    )
    page.start("--new", "new")
    page.load()
    assert "broken.jpg" in page.server.stderr
    (focused := root / page.texts("#path")[0]).rename(root / "moved")
    page.press("l", "lost", Keys.ENTER, "x", "u")
    page.shows("#saved", "1 not saved")
    page.shows("#problem", f"1 not saved, and undecided again. {focused}")
    (root / "moved").rename(focused)
    page.load()
    assert page.texts("#count") == ["0 of 18 decided, 18 left"]
    assert page.texts("#queue h2")[0] == "Not sure"
    for n in range(6):
        page.click(f"section:first-child .card[title$='other{n}.jpg'] .tick")
    page.press("l", ODD, Keys.ENTER)
    assert list(page.saved().values()) == [("relabel", ODD)] * 6
    page.kill()
    page.click(".confirm")
    page.start("--new", "new")
    confirmed = len(page.saved()) - 6
    page.load()
    assert confirmed
    assert page.texts("#count") == [f"{confirmed} of 12 decided, {12 - confirmed} left"]
    while page.value("document.body.dataset.state") != "done":
        page.press("s", "a")
    assert len(page.saved()) == 18
    page.kill()

    shutil.rmtree(root / "new")
    prune(Workspace(root / "workspace"), keep=1)
    cluster = "kubeflow={image: x, gpus: 0}", f"kubeflow.workspace={root}/workspace"
    done = Run(root, root / "photos", *SETTINGS, *cluster).until("pusher")
    assert "embedder" not in done  # The review has embedded them.
    assert f"+18 photos, new class {ODD}" in cropline("runs", cwd=root).stdout


def test_with_no_labels_yet_the_photos_are_grouped_by_likeness(browser, tmp_path):
    shapes(tmp_path / "new", per_class=8)
    (tmp_path / "photos").mkdir()
    with Page(browser, tmp_path, SETTINGS) as page:
        page.start("--new", "new")
        page.load()
        while page.value("document.body.dataset.state") != "done":
            page.press("s", "l", page.focus().split("/")[-2], Keys.ENTER)
        assert len(page.texts("#queue h2")) == 3
        assert len(page.saved()) == 24
        shapes(tmp_path / "new", per_class=1, first=50)
        page.click("#train")
        page.shows("#notice", "The queue is refreshed")
        page.shows("#training", "Version 1 is now in service.", "Accuracy: 1.000")
        assert page.texts("#class option")[1:] == ["blue", "green", "red"]
        assert sorted(page.texts(".card .caption")) == ["blue?", "green?", "red?"]


def test_only_its_own_page_gets_answers_and_only_the_data_sets_images(page, root):
    page.start()
    item = requests.get(f"{page.url}api/state").json()["items"][0]
    picture, answer = f"pictures/{item['digest']}", [{"id": item["id"], "decision": "keep"}]
    assert requests.get(page.url + picture).headers["content-type"] == "image/jpeg"
    others = {"Origin": "http://other.test"}, {"Host": "other.test:80"}
    for headers in (*others, {"Sec-Fetch-Site": "cross-site"}):
        assert requests.get(page.url + picture, headers=headers).status_code == 403
        reply = requests.post(f"{page.url}api/decisions", json=answer, headers=headers)
        assert reply.status_code == 403
        reply = requests.post(
            f"{page.url}api/training", json={"table": page.table}, headers=headers
        )
        assert reply.status_code == 403
        assert requests.get(f"{page.url}report", headers=headers).status_code == 403
    assert "another workspace" in page.api("training", table="/other/corrections.csv")["error"]
    assert page.api("training")["id"] == ""
    for path in ("pictures/0123", "pictures/..%2Fmetadata.sqlite", "..%2Fserver.py"):
        assert requests.get(page.url + path).status_code == 404
    write(root, {"workspace/corrections.csv": "path,label,decision\na.jpg,b,perhaps\n"})
    page.load()
    assert page.value("document.body.dataset.state") == "failed"
    assert "has the decision 'perhaps'" in page.texts("#problem")[0]


def test_a_tenth_more_images_all_black_is_drift_and_a_mirrored_copy_a_leak(root):
    for n in range(9):
        write(root, {f"photos/red/dark{n}.jpg": encoded(texture(n).point(lambda v: v // 40))})
    for n, tint in enumerate(itertools.product((0, 255), repeat=3)):
        picture = Image.blend(texture(50 + n), Image.new("RGB", (64, 48), tint), 0.5)
        write(root, {f"photos/blue/tinted{n}.jpg": encoded(picture)})
        write(root, {f"photos/blue/mirrored{n}.jpg": encoded(ImageOps.mirror(picture))})
    result = run(root)
    assert "of the 25 new images" in findings(result)["new_drift"].message
    drifting = {case[0] for case in findings(result)["new_drift"].cases}
    assert drifting >= {f"red/dark{n}.jpg" for n in range(9)}
    assert 0 < result.evaluation.leaked < result.evaluation.examples
    assert "with a copy in train" in Path(result.report).read_text()
