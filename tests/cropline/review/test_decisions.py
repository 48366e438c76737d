"""No decision is lost, whatever happens to the servers, and an undo restores what was there."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from components.core import digests
from components.core.artifacts.label_audit import Question
from components.core.errors import CroplineError
from components.core.recipe.data import Limits
from components.example_gen import corrections
from cropline.review import server
from cropline.review.decisions import Answer, Decisions
from cropline.review.finding import Catalogue
from cropline.review.pictures import Pictures
from cropline.review.session import Session
from cropline.review.training import Training
from cropline.web.address import bind
from pipelines.lock import editing
from pipelines.workspace import Workspace
from tests.command import FORKS
from tests.data_sets import photos, write

OLD = Question(path="cats/1.jpg", digest="ab" * 16, label="cats", kind="suspect_label", score=1)


def decisions_in(root):
    return Decisions(str(root / "corrections.csv"), str(root), Pictures(Limits()))


def new_photo(root, name):
    path = photos(root / "inbox", name) / name
    return Question(path=str(path), digest=digests.of_bytes(path.read_bytes()), kind="new", score=1)


def answer(root, question, decision, label="", review_id=""):
    """Each answer goes to a new server, which has an empty queue."""
    key = decisions_in(root).id_of(question, are_tags=False)
    given = Answer(id=key, decision=decision, label=label, review_id=review_id)
    return decisions_in(root).save([given])


def counting(root):
    return [(row.decision, row.label) for row in corrections.load(str(root / "corrections.csv"))]


def test_an_undo_restores_the_table_with_its_older_rows_and_peoples_columns(tmp_path):
    table = tmp_path / "corrections.csv"
    rows = [
        "path,label,decision,was,digest,who,,who",
        f"renamed.jpg,dogs,relabel,birds,{OLD.digest},first,unnamed,again",
        "other.jpg,,leave_out,,,,,",
        f"renamed.jpg,mice,relabel,birds,{OLD.digest},second,,",
    ]
    table.write_text("\n".join(rows))
    before = corrections.load_all(str(table))
    assert [cell for _, cell in before[0].notes] == ["first", "unnamed", "again"]
    answer(tmp_path, OLD, "keep", review_id="a")
    assert counting(tmp_path) == [("leave_out", ""), ("keep", "cats")]
    assert dict(corrections.load(str(table))[-1].notes)["who"] == "second"
    for _ in range(2):  # The page sends it again if it got no reply.
        answer(tmp_path, OLD, None, review_id="a")
        assert corrections.load_all(str(table)) == before

    saved = table.read_bytes()
    answer(tmp_path, OLD, "leave_out")
    answer(tmp_path, OLD, None)
    answer(tmp_path, OLD, None)
    assert table.read_bytes() == saved


def test_a_tables_title_and_delimiter_outlast_a_decision(tmp_path):
    title = "Checked in March, by path and label"
    write(tmp_path, {"corrections.csv": f"{title}\nPath;Label\na.jpg;x,y\n"})
    for _ in range(2):
        answer(tmp_path, OLD, "keep")
    first, header, *_ = (tmp_path / "corrections.csv").read_text("utf-8-sig").splitlines()
    assert (first, header[:11]) == (title, "path;label;")
    assert counting(tmp_path) == [("relabel", "x,y"), ("keep", "cats")]


def test_an_undo_leaves_the_decision_that_somebody_else_made_since(tmp_path):
    answer(tmp_path, OLD, "relabel", "dogs", "mine")
    answer(tmp_path, OLD, "relabel", "mice", "theirs")
    answer(tmp_path, OLD, "relabel", "dogs", "mine")
    answer(tmp_path, OLD, None, review_id="mine")
    assert counting(tmp_path) == [("relabel", "mice")]


def test_a_photo_that_is_left_out_and_then_labelled_is_copied(tmp_path):
    photo = new_photo(tmp_path, "1.jpg")
    answer(tmp_path, photo, "leave_out")
    assert not (tmp_path / "added").exists()
    answer(tmp_path, photo, "relabel", "cats")
    [copy] = (tmp_path / "added").iterdir()
    assert digests.of_bytes(copy.read_bytes()) == photo.digest
    answer(tmp_path, photo, None)
    assert copy.exists()  # A run that began before the undo has yet to read it.


def test_the_only_copy_of_a_photo_stays_through_undos(tmp_path):
    photo = new_photo(tmp_path, "1.jpg")
    answer(tmp_path, photo, "relabel", "cats")
    os.remove(photo.path)
    for decision in ("leave_out", None, None):
        answer(tmp_path, photo, decision)
    assert answer(tmp_path, photo, "relabel", "dogs") == []
    [copy] = (tmp_path / "added").iterdir()
    assert digests.of_bytes(copy.read_bytes()) == photo.digest


def test_a_photo_that_is_gone_or_replaced_is_refused_and_gets_no_row(tmp_path):
    photo = new_photo(tmp_path, "1.jpg")
    write(tmp_path, {"inbox/1.jpg": b"another"})
    [refusal] = answer(tmp_path, photo, "relabel", "cats")
    assert ("1.jpg has changed" in refusal.reason, counting(tmp_path)) == (True, [])


def test_a_photo_that_was_labelled_by_editing_the_table_is_copied_at_the_next_review(tmp_path):
    photo, table = new_photo(tmp_path, "1.jpg"), tmp_path / "corrections.csv"
    answer(tmp_path, photo, "leave_out")
    table.write_bytes(table.read_bytes().replace(b",,leave_out", b",cats,relabel"))
    (pictures := Pictures(Limits())).files[photo.digest] = photo.path
    Decisions(str(table), str(tmp_path), pictures).copy_missing_photos()
    assert len(list((tmp_path / "added").iterdir())) == 1


def test_the_review_of_another_workspace_takes_no_answer_of_this_page(tmp_path):
    given = Answer(id=decisions_in(tmp_path / "a").id_of(OLD, False), decision="keep")
    with pytest.raises(CroplineError, match="start this page's review again"):
        decisions_in(tmp_path / "b").save([given])
    assert not list(tmp_path.iterdir())


def test_a_linked_table_stays_a_link_and_a_private_one_private(tmp_path):
    (real := write(tmp_path, {"kept/fixes.csv": "path,label\n"}) / "kept/fixes.csv").chmod(0o600)
    (tmp_path / "corrections.csv").symlink_to(real)
    answer(tmp_path, OLD, "keep")
    assert (len(corrections.load(str(real))), real.stat().st_mode & 0o777) == (1, 0o600)


def test_in_a_bucket_one_process_edits_the_table_at_a_time(bucket):
    table = f"{bucket}/corrections.csv"
    with editing(table), pytest.raises(CroplineError, match="is writing"), editing(table):
        pass
    decisions = Decisions(table, bucket, Pictures(Limits()))
    decisions.save([Answer(id=decisions.id_of(OLD, False), decision="keep")])
    assert len(corrections.load(table)) == 1


def _serve(root, queue, listener):
    catalogue = Catalogue(pictures := Pictures(Limits()), str(root))
    session = Session(queue, {}, pictures, decisions_in(root), catalogue, is_new=False)
    server.serve(server.Review(session, Training([], Workspace(root)), None), listener, None)


@pytest.mark.slow
def test_two_servers_that_are_killed_at_random_keep_exactly_what_they_acknowledged(tmp_path):
    questions = [OLD.model_copy(update={"digest": f"{n:032x}"}) for n in range(40)]
    questions += [new_photo(tmp_path, f"{n}.jpg") for n in range(20)]
    ids = {decisions_in(tmp_path).id_of(q, False): q.digest for q in questions}
    listeners, chance = [bind("127.0.0.1", 0) for _ in range(2)], random.Random(0)
    kills, unanswered, turn = [], [], threading.Lock()

    def start(number):
        # Each start asks other questions, as a real one does once labels have changed.
        given = tmp_path, chance.sample(questions, 10), listeners[number]
        (process := FORKS.Process(target=_serve, args=given)).start()
        return process

    def restart(number):
        with turn:
            servers[number].kill()
            servers[number].join()
            servers[number] = start(number)
            kills.append(number)

    def page(number, killer):
        """Decides and undoes, and sends each answer until it is acknowledged."""
        own, standing = random.Random(number), []
        with httpx.Client(trust_env=False, timeout=120) as client:
            for step in range(200):
                if standing and own.random() < 0.3:
                    given = standing.pop() | {"decision": None}
                else:
                    decision = own.choice(["relabel", "relabel", "leave_out"])
                    given = {"id": own.choice(list(ids)), "decision": decision}
                    given |= {"label": f"class {step}", "review_id": f"r{number}_{step}"}
                    standing.append(given)
                to = own.randrange(2)
                if own.random() < 0.045:
                    delay = own.uniform(0, 0.02)
                    killer.submit(lambda to=to, delay=delay: (time.sleep(delay), restart(to)))
                url = f"http://127.0.0.1:{listeners[to].getsockname()[1]}/api/decisions"
                while True:
                    try:
                        assert client.post(url, json=[given]).raise_for_status().json() == []
                        break
                    except httpx.TransportError:
                        unanswered.append(given)
        return standing

    for listener in listeners:
        listener.listen()
    servers = [start(0), start(1)]
    try:
        with ThreadPoolExecutor(2) as killer, ThreadPoolExecutor(2) as pool:
            pages = list(pool.map(page, (1, 2), [killer] * 2))
    finally:
        for process, listener in zip(servers, listeners, strict=True):
            process.kill()
            listener.close()

    assert len(kills) > 10
    assert unanswered
    rows = corrections.load_all(str(tmp_path / "corrections.csv"))
    saved = [(dict(row.notes)["review_id"], row.digest, row.decision) for row in rows]
    for number, standing in enumerate(pages, 1):
        acknowledged = [(a["review_id"], ids[a["id"]], a["decision"]) for a in standing]
        assert [row for row in saved if row[0].startswith(f"r{number}_")] == acknowledged
    labelled = [row for row in rows if row.decision == "relabel"]
    assert [row.label for row in labelled] == [
        f"class {name.partition('_')[2]}" for name, _, decision in saved if decision == "relabel"
    ]
    copies = {corrections.added_file(row.path, str(tmp_path)) for row in labelled} - {None}
    assert copies
    assert all(map(os.path.exists, copies))
