"""Writes the same boxes in each layout. Scenes map an image's path to its objects, in pixels."""

import json
from xml.sax.saxutils import quoteattr

from tests.data_sets import voc_xml

SIZE = (64, 48)


def classes_of(scenes):
    return sorted({name for objects in scenes.values() for name, *_ in objects})


def voc(scenes, size=SIZE):
    return {
        f"{path[:-4]}.xml": voc_xml(
            *((name, x0 + 1, y0 + 1, x1, y1) for name, x0, y0, x1, y1 in objects), size=size
        )
        for path, objects in scenes.items()
    }


def coco(scenes, size=SIZE, name="instances.json"):
    classes = classes_of(scenes)
    value = {
        "images": [
            {"id": n, "file_name": path, "width": size[0], "height": size[1]}
            for n, path in enumerate(scenes)
        ],
        "categories": [{"id": 3 * n + 1, "name": own} for n, own in enumerate(classes)],
        "annotations": [
            {
                "image_id": n,
                "category_id": 3 * classes.index(own) + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
            }
            for n, objects in enumerate(scenes.values())
            for own, x0, y0, x1, y1 in objects
        ],
    }
    return {name: json.dumps(value, ensure_ascii=False)}


def yolo(scenes, size=SIZE):
    classes, (width, height) = classes_of(scenes), size
    labels = {
        f"{path[:-4].replace('images/', 'labels/')}.txt": "".join(
            f"{classes.index(name)} {(x0 + x1) / 2 / width:.6f} {(y0 + y1) / 2 / height:.6f} "
            f"{(x1 - x0) / width:.6f} {(y1 - y0) / height:.6f}\n"
            for name, x0, y0, x1, y1 in objects
        )
        for path, objects in scenes.items()
    }
    return labels | {"classes.txt": "\n".join(classes)}


def box_table(scenes, size=SIZE):
    rows = (
        ",".join(map(str, (path, *size, *entry)))
        for path, objects in scenes.items()
        for entry in objects
    )
    return {"boxes.csv": "\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows])}


def cvat(scenes, size=SIZE):
    images = "".join(
        f'<image name="{path}" width="{size[0]}" height="{size[1]}">\n'
        + "".join(
            f'<box label={quoteattr(name)} xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}"/>\n'
            for name, x0, y0, x1, y1 in objects
        )
        + "</image>\n"
        for path, objects in scenes.items()
    )
    return {"annotations.xml": f"<annotations><version>1.1</version>\n{images}</annotations>"}


def createml(scenes, size=SIZE):
    def entry(name, x0, y0, x1, y1):
        box = {"x": (x0 + x1) / 2, "y": (y0 + y1) / 2, "width": x1 - x0, "height": y1 - y0}
        return {"label": name, "coordinates": box}

    value = [{"image": p, "annotations": [entry(*o) for o in own]} for p, own in scenes.items()]
    return {"createml.json": json.dumps(value, ensure_ascii=False)}


def _fractions(size, x0, y0, x1, y1):
    return [x0 / size[0], y0 / size[1], (x1 - x0) / size[0], (y1 - y0) / size[1]]


def fiftyone(scenes, size=SIZE):
    classes = classes_of(scenes)
    labels = {
        path.rpartition("/")[2][:-4]: [
            {"label": classes.index(name), "bounding_box": _fractions(size, *box)}
            for name, *box in objects
        ]
        for path, objects in scenes.items()
    }
    return {"labels.json": json.dumps({"classes": classes, "labels": labels}, ensure_ascii=False)}


def label_studio(scenes, size=SIZE):
    def result(name, *box):
        percent = (100 * share for share in _fractions(size, *box))
        value = dict(zip(("x", "y", "width", "height"), percent, strict=True))
        seen = {"original_width": size[0], "original_height": size[1]}
        return seen | {"value": value | {"rectanglelabels": [name]}}

    tasks = [
        {
            "data": {"image": f"/data/upload/7/0a1b2c3d-{path.rpartition('/')[2]}"},
            "annotations": [{"result": [result(*entry) for entry in objects]}],
        }
        for path, objects in scenes.items()
    ]
    return {"export.json": json.dumps(tasks, ensure_ascii=False)}


def labelme(scenes, size=SIZE):
    def about(objects):
        shapes = [{"label": name, "points": [box[:2], box[2:]]} for name, *box in objects]
        return {"flags": {}, "shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]}

    return {
        f"{p[:-4]}.json": json.dumps(about(own), ensure_ascii=False) for p, own in scenes.items()
    }


def via(scenes, size=SIZE):
    def region(name, x0, y0, x1, y1):
        shape = {"name": "rect", "x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0}
        return {"shape_attributes": shape, "region_attributes": {"kind": name}}

    value = {
        f"{path}123": {"filename": path, "regions": [region(*entry) for entry in objects]}
        for path, objects in scenes.items()
    }
    return {"via_region_data.json": json.dumps(value, ensure_ascii=False)}


WRITERS = {
    writer.__name__: writer
    for writer in (voc, coco, yolo, box_table, cvat, createml, fiftyone, label_studio, labelme, via)
}
# The layouts whose one file describes all the images.
DOCUMENTS = {
    name: min(WRITERS[name]({})) for name in WRITERS if name not in ("voc", "yolo", "labelme")
}
