import re
from pathlib import Path

from components.core.recipe.editions import EDITIONS, NEWEST
from scripts.recipe_reference import page


def test_the_recipe_reference_is_current():
    written = (Path(__file__).parents[2] / "docs/recipe.md").read_text()
    assert written == page() + "\n", "run `make docs`"


def test_the_table_of_editions_lists_each_key_that_an_edition_sets():
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    table = page.partition("## Editions of defaults")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(.+?)` \|", table, re.M)) == set(EDITIONS[NEWEST])
