"""Reads PASCAL VOC and ILSVRC XML, and fits its boxes to the image.

A box that lies partly outside is clamped, one with its min above its max is swapped, and one with
no area is dropped. Boxes are fractions of the XML's `<size>`, where that isn't the file's.
Malformed XML puts its image in quarantine.
"""

import math
import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException, ElementTree

from components.core import limits
from components.core.errors import UnusableFileError
from components.core.images.geometry import UPRIGHT, Box
from components.core.storage import text
from components.example_gen.item import FRACTIONS, Annotation, Crowd, Difficult, Drawn, LeftOut

_DECLARATION = re.compile(r"^<\?xml[^>]*\?>")
_ROUNDING = 1e-5


class _ShallowBuilder(TreeBuilder):
    """Stops at the first element that is nested too deeply."""

    _depth = 0

    def start(self, tag: Any, attributes: dict[Any, Any], /) -> Element:
        self._depth += 1
        if self._depth > limits.DEPTH:
            raise UnusableFileError(f"is nested more than {limits.DEPTH} levels deep")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def parse_xml(source: str) -> Element:
    """Parses decoded text, as expat knows few encodings and trusts an outdated declaration."""
    parser = ElementTree.XMLParser(target=_ShallowBuilder())
    # A DTD's default for an attribute would be copied into every element.
    parser.parser.specified_attributes = True
    try:
        parser.feed(_DECLARATION.sub("", source.strip()))
        root: Element = parser.close()
        return root
    except DefusedXmlException as error:
        raise UnusableFileError("declares XML entities, which are never expanded") from error
    except (ParseError, ValueError) as error:
        raise UnusableFileError(f"is malformed XML: {error}") from error


def check_count(objects: int, most_boxes: int) -> None:
    if objects > most_boxes:
        raise UnusableFileError(f"has {objects:,} objects, past data.limits.boxes ({most_boxes:,})")


def parse(data: bytes, most_boxes: int, origin: int = 0) -> Annotation:
    """Reads VOC XML. With an `origin` of 1, pixels count from 1 and a box includes its end."""
    root = parse_xml(text.decode(data))
    objects = _children(root, "object")
    if not objects and _tag(root) != "annotation":
        raise UnusableFileError(f"is not a VOC annotation: its root is <{_tag(root)}>")
    check_count(len(objects), most_boxes)
    size = next(iter(_children(root, "size")), None)
    width, height = _number(size, "width") or 0, _number(size, "height") or 0
    known = (width, height) if width > 0 and height > 0 else None
    return Annotation(known, tuple(_drawn(element, origin) for element in objects))


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _children(element: Element, tag: str) -> list[Element]:
    """Returns direct children only, since an object's <part>s have names and boxes too."""
    return [child for child in element if _tag(child) == tag]


def _value(element: Element | None, tag: str) -> str:
    children = [] if element is None else _children(element, tag)
    return (children[0].text or "").strip() if children else ""


def _number(element: Element | None, tag: str) -> float | None:
    value = _value(element, tag)
    if not value or value.lower() in ("unknown", "unspecified"):
        return None
    try:
        # A tool under a German or French locale writes 12,5. No tool writes 1,250 for 1250.
        number = float(value.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UnusableFileError(f"has <{tag}>{value[:40]}</{tag}>, which is not a number")
    return number


def _drawn(element: Element, origin: int) -> Drawn:
    name = text.name(_value(element, "name"))
    if fault := text.label_fault(name):
        raise UnusableFileError(fault)
    box = next(iter(_children(element, "bndbox")), None)
    x0, y0, x1, y1 = (_number(box, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if x0 is None or y0 is None or x1 is None or y1 is None:
        return Drawn(name, None)
    (x0, x1), (y0, y1) = _from_zero(x0, x1, origin), _from_zero(y0, y1, origin)
    is_difficult = _value(element, "difficult").lower() in ("1", "true")
    return (Difficult if is_difficult else Drawn)(name, (x0, y0, x1, y1))


def _from_zero(start: float, end: float, origin: int) -> tuple[float, float]:
    """Moves a box's lower edge. A stray click, whose edges are equal, still has no area."""
    lower = min(start, end)
    if start == end or lower < origin:
        return start, end
    return (start - origin, end) if start == lower else (start, end - origin)


def fit(
    annotation: Annotation,
    upright_size: tuple[int, int],
    orientation: int = 1,
    frame: str = "auto",
    label: str | None = None,
) -> tuple[list[Box], list[str]]:
    """Returns the usable boxes on the upright image, and a phrase for each repair.

    The image's own `label`, where it has one, replaces the objects' names.
    """
    swapped = UPRIGHT[orientation][0]
    stored_size = (upright_size[1], upright_size[0]) if swapped else upright_size
    if frame == "auto":
        frame = _matching_frame(annotation.size, upright_size, stored_size)
    file_size = stored_size if frame == "stored" else upright_size
    width, height = annotation.size or file_size
    boxes, repairs = [], []
    if annotation.size not in (None, FRACTIONS, file_size):
        repairs.append("annotations scaled from another image size")
    for entry in annotation.objects:
        name, corners = entry
        if isinstance(entry, Crowd | LeftOut):
            is_crowd = isinstance(entry, Crowd)
            repairs.append("crowds skipped" if is_crowd else "boxes left out by data.rename")
            continue
        if corners is None or not (label or name):
            repairs.append("objects dropped for having no box or no name")
            continue
        x0, y0, x1, y1 = corners
        drawn = min(x0, x1) / width, min(y0, y1) / height, max(x0, x1) / width, max(y0, y1) / height
        box = Box(label or name, *(min(max(value, 0.0), 1.0) for value in drawn))
        if box.xmin >= box.xmax or box.ymin >= box.ymax:
            repairs.append("boxes dropped for having no area inside the image")
            continue
        if x0 > x1 or y0 > y1:
            repairs.append("boxes whose min and max were swapped")
        # Fractions that were rounded to a few digits may pass the edge by a hair.
        if min(drawn) < -_ROUNDING or max(drawn) > 1 + _ROUNDING:
            repairs.append("boxes clamped to the image")
        boxes.append(box.turned_upright(orientation) if frame == "stored" else box)
    return boxes, repairs


def _matching_frame(
    seen: tuple[float, float] | None, upright: tuple[int, int], stored: tuple[int, int]
) -> str:
    if seen is None or seen[0] == seen[1] or upright == stored:
        return "upright"
    return "upright" if (seen[0] > seen[1]) == (upright[0] > upright[1]) else "stored"
