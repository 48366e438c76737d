import contextlib
from xml.sax.saxutils import escape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from components.core.errors import UnusableFileError
from components.core.images.picture import Picture
from components.example_gen import annotations
from tests.data_sets import encoded, exif, voc_xml

CLEAN = voc_xml(("café", 10, 20, 50, 40), size=(100, 80))
BOX = ("café", 0.1, 0.25, 0.5, 0.5)


def read(xml, size=(100, 80), **options):
    data = xml if isinstance(xml, bytes) else xml.encode()
    return annotations.fit(annotations.parse(data, most_boxes=50), size, **options)


@pytest.mark.parametrize(
    "xml",
    [
        CLEAN.replace(">10<", ">10.0<").replace(">20<", ">2e1<").replace(">50<", ">50,0<"),
        CLEAN.replace("<xmin>10</xmin>", "").replace("</bndbox>", "<xmin>10</xmin></bndbox>"),
        CLEAN.replace(">10<", ">\n 10 <").replace("café", " cafe\u0301\t"),
        CLEAN.replace("><", ">\r\n<").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + CLEAN).encode("latin-1"),
        ('<?xml version="1.0" encoding="GBK"?>' + CLEAN).encode("gbk"),
        '\n<?xml version="1.0" encoding="UTF-16"?>' + CLEAN,
        CLEAN.replace("<annotation>", '<!DOCTYPE annotation><annotation xmlns="urn:x">'),
        CLEAN.replace(
            "<object>",
            "<object>" + voc_xml(("hand", 1, 2, 3, 4), size=None)[12:-13].replace("object", "part"),
        ),
        CLEAN.replace(">100<", ">0<"),
        voc_xml(("café", 10, 20, 50, 40), size=None),
    ],
    ids=range(13),
)
def test_xml_as_tools_write_it_gives_the_same_box(xml):
    assert read(xml) == ([BOX], [])


def test_boxes_are_fractions_of_the_size_that_the_annotator_saw():
    assert read(CLEAN, size=(1000, 800)) == ([BOX], ["annotations scaled from another image size"])


@pytest.mark.parametrize(
    ("corners", "boxes", "repair"),
    [
        ((-10, 20, 150, 40), [("a", 0, 0.25, 1, 0.5)], "clamped"),
        ((50, 40, 10, 20), [("a", *BOX[1:])], "swapped"),
        ((10, 20, 10, 40), [], "no area"),
        ((110, 20, 150, 40), [], "no area"),
        ((), [], "no box"),
    ],
)
def test_a_box_is_repaired_or_dropped_and_that_is_counted(corners, boxes, repair):
    found, [counted] = read(voc_xml(("a", *corners), size=(100, 80)))
    assert found == boxes
    assert repair in counted


@pytest.mark.parametrize(
    ("xml", "reason"),
    [
        (CLEAN[:-5], "malformed XML"),
        ("", "malformed XML"),
        (CLEAN.replace(">10<", ">nan<"), "<xmin>nan</xmin>, which is not a number"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + CLEAN.replace("café", "&b;"), "declares XML entities"),
        ("<annotations><image/></annotations>", "not a VOC annotation"),
        (voc_xml(*[("a", 1, 1, 2, 2)] * 51), "51 objects, past data.limits.boxes"),
    ],
    ids=range(6),
)
def test_xml_that_cannot_be_trusted_says_why(xml, reason):
    with pytest.raises(UnusableFileError, match=reason):
        read(xml)


def mark_on_upright(orientation):
    """Where a mark at (10, 20, 50, 40) of the stored pixels is seen, and the upright size."""
    stored = Image.new("RGB", (100, 80))
    ImageDraw.Draw(stored).rectangle((10, 20, 49, 39), "white")
    upright, _ = Picture(encoded(stored, "PNG", exif=exif(orientation))).decode()
    return upright.getbbox(), upright.size


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_on_either_frame_of_a_rotated_image_lands_on_its_object(orientation):
    mark, size = mark_on_upright(orientation)
    [on_upright], _ = read(voc_xml(("a", *mark), size=size), size, orientation=orientation)
    # Where both frames have the same shape, only the recipe can say that it was the stored one.
    [on_stored], _ = read(
        CLEAN, size, orientation=orientation, frame="auto" if orientation > 4 else "stored"
    )
    assert on_upright.pixels(*size) == on_stored.pixels(*size) == mark


coordinates = st.integers(-200, 1200) | st.floats(-200, 1200)
names = st.text(st.characters(categories=["Lu", "Nd", "Po"], max_codepoint=0x17F), min_size=1)


@given(
    st.lists(st.tuples(names, *[coordinates] * 4), max_size=5),
    st.integers(1, 1000),
    st.integers(1, 1000),
)
def test_every_box_is_the_drawn_one_cut_to_the_image(objects, width, height):
    boxes, _ = read(voc_xml(*[(escape(n), *c) for n, *c in objects], size=(width, height)))
    expected = []
    for name, x0, y0, x1, y1 in objects:
        (left, right), (top, bottom) = np.clip(
            np.sort([[x0, x1], [y0, y1]]) / [[width], [height]], 0, 1
        )
        expected += [(name, left, top, right, bottom)] * bool(left < right and top < bottom)
    assert boxes == expected


@given(st.integers(0, len(CLEAN)), st.integers(0, 20), st.binary(max_size=8))
def test_damaged_xml_is_refused_or_gives_boxes_inside_the_image(at, cut, inserted):
    data = CLEAN.encode()
    with contextlib.suppress(UnusableFileError):
        for box in read(data[:at] + inserted + data[at + cut :])[0]:
            assert 0 <= box.xmin < box.xmax <= 1
            assert 0 <= box.ymin < box.ymax <= 1
