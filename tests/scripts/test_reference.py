from scripts.reference import FOLDER, pages


def test_the_reference_is_current():
    written = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert written == pages(), "run `make docs`"
