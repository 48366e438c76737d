"""`cropline review` in a process of its own, and its page in a browser."""

import contextlib
import csv
import json
from urllib.parse import urlsplit

import requests
from selenium.webdriver import ActionChains, Keys

from tests.command import Started, sets
from tests.waiting import eventually


class Page(contextlib.AbstractContextManager):
    def __init__(self, browser, root, settings, target="photos"):
        self.browser, self.root, self.server, self.port = browser, root, None, 0
        self.table = str(root / "workspace/corrections.csv")
        self._command = "review", target, *sets(*settings)

    def __exit__(self, *_):
        """Ends the server, and leaves the browser with one empty tab."""
        if self.server:
            self.kill()
        tabs = self.browser.window_handles
        self.browser.switch_to.new_window()
        empty = self.browser.current_window_handle
        for tab in tabs:
            self.browser.switch_to.window(tab)
            self.browser.close()
        self.browser.switch_to.window(empty)

    def start(self, *arguments):
        words = [*self._command, "--port", self.port, *arguments]
        self.server = Started(*words, cwd=self.root, BROWSER="true")
        eventually(lambda: self.server.stdout or self.server.returncode is not None, 300)
        assert self.server.returncode is None, self.server.stderr
        self.url = self.server.stdout.strip()
        self.port = urlsplit(self.url).port

    def kill(self):
        self.server.process.kill()
        self.server.wait()

    def api(self, route, **body):
        method = "POST" if body else "GET"
        return requests.request(method, f"{self.url}api/{route}", json=body or None).json()

    def load(self):
        self.browser.get(self.url)
        self.until("document.body.dataset.state != 'loading'")

    def value(self, script):
        return self.browser.execute_script(f"return {script}")

    def until(self, script):
        """Waits inside the page, which costs less than asking again and again."""
        self.browser.set_script_timeout(110)
        wait = f"const look = () => ({script}) ? arguments[0]() : setTimeout(look, 30); look()"
        self.browser.execute_async_script(wait)

    def shows(self, selector, *texts):
        found = f"document.querySelector({json.dumps(selector)})"
        has_texts = f"{json.dumps(texts)}.every(text => {found}.innerText.includes(text))"
        self.until(f"{found}?.checkVisibility() && {has_texts}")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def chord(self, modifier, *keys):
        ActionChains(self.browser).key_down(modifier).send_keys(*keys).key_up(modifier).perform()

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()

    def _of_each(self, selector, name):
        return self.value(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.{name})"
        )

    def texts(self, selector):
        return self._of_each(selector, "innerText")

    def titles(self):
        """The path of each card."""
        return self._of_each(".card", "title")

    def is_in_sight(self, selector):
        """Says whether a click near each of the element's corners would reach it."""
        return self.value(
            f"""((own, box = own.getBoundingClientRect()) =>
                [box.left + 7, box.right - 7].every(x => [box.top + 5, box.bottom - 5].every(y =>
                    own.contains(document.elementFromPoint(x, y))))
            )(document.querySelector({json.dumps(selector)}))"""
        )

    def focus(self):
        """Returns the path of the card that has the browser's focus, which must be in sight."""
        assert self.value("document.activeElement.matches('.card.focused')")
        assert self.is_in_sight(".card.focused")
        return self.value("document.activeElement.title")

    def find(self, text):
        self.press("/", text, Keys.ENTER)
        self.until("document.activeElement.id != 'find'")
        return self.titles()

    def rows(self):
        self.until("document.getElementById('saved').dataset.state == 'saved'")
        with open(self.table, encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def saved(self):
        return {row["path"]: (row["decision"], row["label"]) for row in self.rows()}
