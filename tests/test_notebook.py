import ast
from pathlib import Path

import nbclient
import nbformat
import pytest


@pytest.mark.slow
def test_the_notebook_runs_and_shows_its_report(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/notebook.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    report, *others = (own.data for own in outputs if own.output_type == "execute_result")
    assert "&lt;h1&gt;In service as version 1" in report["text/html"]
    predictions, shape, scored, exported = (ast.literal_eval(own["text/plain"]) for own in others)
    assert [row["path"] for row in predictions] == [None, None]
    assert shape[0] == len(list(tmp_path.glob("later/3/*")))
    assert min(scored["accuracy"], exported["accuracy"]) > 0.85
