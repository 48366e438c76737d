from pathlib import Path

from scripts.recipe_reference import page


def test_the_recipe_reference_is_current():
    written = (Path(__file__).parents[2] / "docs/recipe.md").read_text()
    assert written == page() + "\n", "run `make docs`"
