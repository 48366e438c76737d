"""The review page under a user's hands: many classes, odd names, tags, boxes and a small window."""

import itertools
import os

import pytest
from PIL import ImageDraw
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from tests.box_sets import voc
from tests.cropline.review.page import Page
from tests.data_sets import COLOURS, FROZEN, encoded, shapes, texture, write

pytestmark = pytest.mark.slow

LONG = "a_class_whose_name_goes_on_and_on_" * 5
CLASSES = ["Ромашка", "وردة", "向日葵", "Œillet d'été", LONG, *(f"kind {n}" for n in range(95))]
TINTS = list(itertools.product(range(0, 256, 63), repeat=3))


def photo(number, seed):
    picture = texture([number, seed]).convert("L").convert("RGB")
    ImageDraw.Draw(picture).ellipse((6 + seed, 4, 52 + seed, 44), TINTS[number])
    return encoded(picture)


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    """100 classes of 3 photos, and 100 new photos beside a broken file."""
    root = tmp_path_factory.mktemp("page")
    for number, name in enumerate(CLASSES):
        write(root, {f"photos/{name}/{number}-{n}.jpg": photo(number, n) for n in range(3)})
        write(root, {f"new/{LONG if number == 4 else 'Фото'} {number}.jpg": photo(number, 3)})
    write(root, {"new/broken.jpg": b"no"})
    with Page(browser, root, FROZEN) as page:
        page.start("--new", "new")
        page.queue = [item["path"] for item in page.api("state")["items"]]
        yield page


@pytest.fixture
def page(served):
    """The same page, with no decision yet."""
    write(served.root, {"workspace/corrections.csv": ""})
    served.browser.get_log("browser")
    served.load()
    yield served
    served.rows()
    served.value("sessionStorage.clear()")
    errors = [row for row in served.browser.get_log("browser") if row["source"] != "network"]
    assert not errors


@pytest.mark.long
def test_a_hundred_photos_are_labelled_by_keyboard_alone_and_in_their_order(page):
    for done in range(0, 100, 10):
        assert page.focus() == page.queue[done]
        assert page.texts("#count") == [f"{done} of 100 decided, {100 - done} left"]
        page.press("aaaaaaax", "l", "ромаш", Keys.ENTER, "a")
    rows = page.rows()
    assert page.focus() == page.queue[-1]
    assert [row["path"].rpartition("_")[2] for row in rows] == [p.split()[-1] for p in page.queue]
    assert {row["label"] for row in rows[8::10]} == {"Ромашка"}
    assert page.texts("#count, #saved") == ["100 of 100 decided, 0 left", "100 decisions saved"]


def test_the_field_offers_the_classes_that_fit_and_makes_a_new_one_only_when_it_says_so(page):
    page.press("l", "kind 9")
    assert page.texts("#names li") == ["kind 9", *(f"kind 9{n}" for n in range(5))]
    page.press(Keys.ARROW_DOWN, Keys.ENTER, "l", "ete")
    assert page.texts("#names li") == ["Œillet d'été", "New class: ete"]
    page.press(Keys.ENTER, "l", "kin", Keys.ARROW_UP, Keys.ENTER, "l", "KIN", Keys.ENTER)
    page.press("l", "dropped", Keys.ESCAPE, "l", Keys.ENTER, "葵")
    page.click("#names li")
    assert [row["label"] for row in page.rows()] == [
        "kind 90",
        "Œillet d'été",
        "kin",
        "kin",
        "向日葵",
    ]
    assert page.focus() == page.queue[5]


def test_the_focus_outlasts_buttons_lists_and_a_search_that_finds_nothing(page):
    page.click("#leave")
    assert page.focus() == page.queue[1]
    page.click("#undo")  # That disables the button.
    assert page.focus() == page.queue[0]
    page.press(Keys.ARROW_DOWN * 15, Keys.ARROW_RIGHT)
    place = page.queue.index(page.focus())
    assert place > 60  # Beyond the cards that there were at first.
    assert page.find("no such name") == []
    page.press("a", "l", Keys.ARROW_RIGHT, Keys.ESCAPE)
    assert page.focus() == page.queue[place]
    page.chord(Keys.SHIFT, Keys.TAB, Keys.TAB)
    page.press(Keys.ARROW_DOWN, Keys.ENTER, "x")  # "Undecided" drops each card that is decided.
    assert page.focus() == page.queue[place + 1]
    assert page.queue[place] not in page.titles()
    page.press("u")
    assert page.focus() == page.queue[place]
    page.chord(Keys.SHIFT, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT)
    assert page.texts("#selected") == ["3 selected"]


def test_the_keys_work_on_a_cyrillic_keyboard_and_one_that_is_held_decides_once(page):
    for is_repeat in (False, True, True):
        key = {"type": "keyDown", "key": "ч", "code": "KeyX", "autoRepeat": is_repeat}
        page.browser.execute_cdp_cmd("Input.dispatchKeyEvent", key)
    assert [row["decision"] for row in page.rows()] == ["leave_out"]


def test_any_image_is_found_by_its_name_or_class_and_a_decision_can_be_changed(page):
    assert page.find("фото 42") == ["new/Фото 42.jpg"]
    page.press("l", "وردة", Keys.ENTER)
    assert page.find("وردة") == ["new/Фото 42.jpg", *(f"وردة/1-{n}.jpg" for n in range(3))]
    page.press(Keys.ARROW_RIGHT, "x", Keys.ESCAPE)
    page.rows()
    page.value("sessionStorage.clear()")
    page.load()
    Select(page.browser.find_element("id", "show")).select_by_visible_text("All decisions")
    page.shows("#found", "2 found")
    assert page.texts(".card .outcome") == ["Left out", "✓ وردة"]
    page.press(Keys.ENTER, "k", "l", "kind 7", Keys.ENTER)
    assert list(page.saved().values()) == [("relabel", "kind 7"), ("keep", "وردة")]
    Select(page.browser.find_element("id", "show")).select_by_visible_text("All images")
    Select(page.browser.find_element("id", "class")).select_by_visible_text("kind 7")
    page.shows("#found", "4 found")  # None is of kind 70.


def test_a_file_that_cannot_be_read_is_named_and_one_that_vanishes_says_so(page):
    page.click("#unreadable summary")
    page.shows("#unreadable", "Passed over 1 file", "new/broken.jpg")
    last = page.root / page.queue[-1]
    os.rename(last, page.root / "away")
    try:
        page.browser.execute_cdp_cmd("Network.clearBrowserCache", {})
        page.find(last.name)
        page.until("document.querySelector('.card .missing') && view.matches('.missing')")
    finally:
        os.rename(page.root / "away", last)


@pytest.mark.parametrize("size", [(1280, 700), (360, 640)])
def test_long_names_and_a_narrow_window_hide_nothing_that_is_needed(page, size):
    metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        page.press(Keys.ARROW_DOWN * 8)
        page.focus()
        page.find("on_and_on")
        page.press("l", "a_class", Keys.ENTER, Keys.ARROW_RIGHT * 3)
        page.rows()
        page.focus()
        for selector in ("#count", "#saved", "#train", "#find", "#leave", "#label"):
            assert page.is_in_sight(selector), selector
        panes = "[document.documentElement, queue, detail]"
        assert page.value(f"{panes}.every(pane => pane.scrollWidth <= pane.clientWidth)")
        page.chord(Keys.SHIFT, Keys.ARROW_LEFT)
        assert page.is_in_sight("#clear")
        page.press("l", "kind")
        assert page.is_in_sight("#names li[aria-selected=true]")
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.mark.long
def test_tags_are_added_to_those_that_an_image_has(browser, tmp_path):
    shapes(tmp_path / "photos", per_class=6)
    rows = [f"{c}/{n}.jpg,{c}{';round' * (n % 2)}" for c in COLOURS for n in range(6)]
    write(tmp_path, {"photos/labels.csv": "\n".join(["path,tags", *rows])})
    settings = [*FROZEN, "outputs={tags: multi_label}", "data.labels=labels.csv"]
    with Page(browser, tmp_path, settings) as page:
        page.start()
        page.load()
        assert page.find("red round") == ["red/1.jpg", "red/3.jpg", "red/5.jpg"]
        page.press("l")
        assert page.value("label.value") == "red; round; "
        page.press("bl", Keys.TAB, "Shiny", Keys.ENTER, "l", Keys.BACKSPACE * 12, Keys.ENTER)
        assert [row["label"] for row in page.rows()] == ["Shiny;blue;red;round", ""]
        assert page.texts(".card .outcome")[1] == "✓ no tag"
        page.press("l", "shi")
        assert page.texts("#names li") == ["Shiny", "New tag: shi"]


@pytest.mark.long
def test_each_box_of_a_photo_is_found_and_decided_by_itself(browser, tmp_path):
    objects = [("cat", 2, 2, 30, 40), ("dog", 32, 4, 62, 44)]
    scenes = {f"{n}.jpg": objects for n in range(10, 22)}
    write(tmp_path / "photos", dict.fromkeys(scenes) | voc(scenes) | {"9.jpg": b"no"})
    write(tmp_path / "photos", voc({"9.jpg": objects}))
    with Page(browser, tmp_path, FROZEN) as page:
        page.start()
        page.load()
        page.shows("#unreadable", "Passed over 1 file")
        assert page.find("17.jpg") == ["17.jpg"] * 2
        page.until("[...document.images].every(image => image.naturalWidth)")
        page.press("x", "l", "cat", Keys.ENTER)
        rows = page.rows()
        assert {row["was"] for row in rows} == {"cat", "dog"}
        assert len({row["box"] for row in rows} - {""}) == 2
        assert page.texts(".card .outcome") == ["Left out", "✓ cat"]
