"""The quick checks of the manual: its links, its recipes, and the commands that no test can run."""

import ast
import re
from pathlib import Path

import pytest
import yaml

from components.core.recipe import Recipe
from tests.released import interface

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SOURCES = "components cropline pipelines scripts benchmarks examples tests".split()
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(text):
    prose = re.sub(r"`[^`\n]*`", "code", FENCED.sub("", text))
    targets = re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r'src="([^"]+)"', prose)
    return [target for target in targets if "://" not in target]


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken(targets, page):
    def is_whole(target):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        return file.exists() and (not anchor or anchor in anchors(file))

    return [target for target in targets if not is_whole(target)]


def blocks(page, *languages):
    return [text for language, text in FENCED.findall(page.read_text()) if language in languages]


def test_a_missing_page_or_anchor_is_found():
    text = "[a](gate.md#the-report) [b](gone.md) [c](gate.md#gone) [d](#gone) `[e](code)`"
    assert broken(links(text), ROOT / "docs/index.md") == ["gone.md", "gate.md#gone", "#gone"]


@each_page
def test_each_link_leads_somewhere(page):
    assert broken(links(page.read_text()), page) == []


def test_the_index_leads_to_each_page():
    index = ROOT / "docs/index.md"
    listed = {index.parent / target for target in links(index.read_text())}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_each_page_that_a_docstring_names_exists():
    """A link in a docstring is written for the reference, and a bare path starts at the root."""
    lost = []
    for path in (path for folder in SOURCES for path in (ROOT / folder).rglob("*.py")):
        if ".md" not in (source := path.read_text()):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                text = str(node.value.value)
                lost += broken(links(text), ROOT / "docs/reference/recipe.md")
                lost += broken(re.findall(r"docs/[\w/]+\.md(?:#[\w-]+)?", text), ROOT / "README.md")
    assert lost == []


def test_each_recipe_is_valid():
    recipes = [yaml.safe_load(text) for page in PAGES for text in blocks(page, "yaml")]
    assert recipes
    for values in recipes:
        data = {"path": "photos", "slices": "camera"} | values.get("data", {})
        Recipe.model_validate(values | {"data": data})


def test_each_command_has_the_options_that_it_is_shown_with():
    options = interface.commands()
    scripts = "".join(text for page in PAGES for text in blocks(page, "sh", "console"))
    shown = re.findall(r"(?:^|\$ |\) ) *cropline (\w+)(.*)", scripts.replace("\\\n", ""), re.M)
    assert shown
    for command, arguments in shown:
        assert set(re.findall(r" (--?[a-z][\w-]*)", arguments)) <= options[command].keys()
