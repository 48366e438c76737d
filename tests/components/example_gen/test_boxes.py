import json
from xml.etree import ElementTree

import numpy as np
import pytest

from components.core.artifacts.card import ModelCard
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.source_record import SourceRecord
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.core.recipe.data import BoxReading
from components.core.recipe.image import Image
from components.core.storage import records
from components.example_gen.source import open_source
from cropline import evaluating
from cropline.prediction import Request, reader_for
from tests import box_sets
from tests.box_sets import DOCUMENTS, WRITERS
from tests.data_sets import (
    column,
    doubts,
    encoded,
    exif,
    inspected,
    photos,
    prepare,
    stored,
    texture,
    voc_xml,
    write,
)

SCENES = {
    "images/day_1/a.jpg": [("Bär", 8, 6, 40, 30), ("cat", 0, 12, 64, 48)],
    "images/day_2/b.jpg": [("cat", 16, 12, 48, 36)],
}
ONE = {"a.jpg": [("cat", 8, 6, 40, 30)]}


def in_pixels(boxes):
    scales = {"xmin": 64, "ymin": 48, "xmax": 64, "ymax": 48}
    return [(b.get("label"), *(round(b[n] * k, 2) for n, k in scales.items())) for b in boxes]


def boxes_of(target, *settings):
    by_path = column(inspected(target, *settings), "boxes")
    return {path: in_pixels(boxes) for path, boxes in by_path.items()}


@pytest.mark.parametrize("layout", WRITERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_each_layout_gives_the_same_boxes_and_outranks_the_folders(tmp_path, layout, encoding):
    saved = {
        p: s.replace("\n", "\r\n\r\n").encode(encoding) for p, s in WRITERS[layout](SCENES).items()
    }
    inspection = inspected(write(photos(tmp_path, *SCENES), saved))
    assert (inspection["format"], inspection["repairs"], doubts(inspection)) == (layout, {}, [])
    assert boxes_of(tmp_path) == SCENES


@pytest.mark.parametrize("layout", WRITERS)
def test_predict_takes_boxes_from_each_layout(tmp_path, layout):
    labels = WRITERS[layout](SCENES)
    root = write(photos(tmp_path / "set", *SCENES), labels)

    def asked(*paths, boxes=None):
        card = ModelCard(cuts_boxes=True, voc_origin=1)
        reader = reader_for(card, Request(list(map(str, paths)), boxes and str(boxes)))
        return [box[1:] for box in in_pixels(entry.about["box"] for entry in reader.inputs())]

    expected = [entry[1:] for objects in SCENES.values() for entry in objects]
    own = root / (DOCUMENTS.get(layout) or list(labels)[1])
    assert asked(root) == asked(root / "images", boxes=root) == expected
    assert asked(own) == (expected if layout in DOCUMENTS else expected[2:])
    assert asked(photos(tmp_path / "copy", "b.jpg") / "b.jpg", boxes=own) == expected[2:]


def test_predict_refuses_a_file_of_boxes_that_has_none(tmp_path):
    write(photos(tmp_path, "a.jpg"), {"t.csv": "path,label\na.jpg,cat"})
    with pytest.raises(InputError, match=r"t\.csv holds no boxes"):
        reader_for(ModelCard(), Request([f"{tmp_path}/a.jpg"], f"{tmp_path}/t.csv"))


def test_bccd_gives_the_same_crops_as_voc_coco_yolo_and_a_table(real_data, tmp_path):
    scenes, files, crops = {}, {}, {}
    for xml in sorted(real_data.glob("bccd/Annotations/*.xml"))[:12]:
        path = f"images/{xml.stem}.jpg"
        files[path] = (real_data / f"bccd/JPEGImages/{xml.stem}.jpg").read_bytes()
        scenes[path] = []
        for entry in ElementTree.parse(xml).iterfind("object"):
            x0, y0, x1, y1 = (int(n.text) for n in entry.find("bndbox"))
            scenes[path].append((entry.findtext("name"), x0 - 1, y0 - 1, x1, y1))
    for layout in ("voc", "coco", "yolo", "box_table"):
        root = write(tmp_path / layout, files | WRITERS[layout](scenes, (640, 480)))
        examples = stored(prepare(root, tmp_path / f"{layout}-work"))
        crops[layout] = sorted((path, label, p.shape, p.tobytes()) for path, label, p in examples)
    assert len(crops["voc"]) == sum(map(len, scenes.values())) > 150
    assert crops["voc"] == crops["coco"] == crops["yolo"] == crops["box_table"]


def test_coco_polygons_give_boxes_and_crowds_are_skipped(tmp_path):
    value = json.loads(box_sets.coco(ONE)["instances.json"])
    value["annotations"] += [
        {"image_id": "0", "category_id": 1, "segmentation": [[4, 8, 20, 2, 12, 16]], "bbox": []},
        {"image_id": 0, "category_id": 1, "bbox": [0, 0, 9, 9], "iscrowd": 1},
    ]
    write(photos(tmp_path, "a.jpg"), {"x.json": json.dumps(value)})
    assert boxes_of(tmp_path) == {"a.jpg": [*ONE["a.jpg"], ("cat", 4, 2, 20, 16)]}
    assert inspected(tmp_path)["repairs"] == {"crowds skipped": 1}


def test_cocos_download_keeps_its_splits_where_names_repeat(tmp_path):
    photos(tmp_path, "train2017/a.jpg", "val2017/a.jpg", "test2017/a.jpg")
    for split, label in (("train", "cat"), ("val", "dog")):
        scenes = {"a.jpg": [(label, 8, 6, 40, 30)]}
        write(tmp_path, box_sets.coco(scenes, name=f"annotations/instances_{split}2017.json"))
        write(tmp_path, box_sets.coco(ONE, name=f"annotations/person_keypoints_{split}2017.json"))
    inspection = inspected(tmp_path)
    assert not doubts(inspection)
    rows = inspection["images"]
    assert [(row["path"], row["split"], row["boxes"][0]["label"]) for row in rows] == [
        ("train2017/a.jpg", "train", "cat"),
        ("val2017/a.jpg", "val", "dog"),
    ]
    assert list(boxes_of(tmp_path / "annotations/instances_val2017.json")) == ["val2017/a.jpg"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-30], r"instances\.json is not valid JSON"),
        (lambda text: text.replace('"category_id": 1', '"category_id": 2'), "the category 2"),
        (lambda text: text.replace("[8, 6, ", "["), "isn't four numbers"),
        (lambda text: text.replace("[8,", "[NaN,"), "has the corners"),
    ],
)
def test_damaged_coco_is_refused_and_not_replaced_by_the_folders(tmp_path, change, message):
    damaged = change(box_sets.coco(SCENES)["instances.json"])
    write(photos(tmp_path, *SCENES), {"images/instances.json": damaged})
    with pytest.raises(InputError, match=message):
        inspected(tmp_path)


BOX = "1 0.375 0.375 0.5 0.5"


@pytest.mark.parametrize(
    "files",
    [
        {  # Roboflow's, with a polygon.
            "train/images/a.jpg": None,
            "valid/images/b.jpg": None,
            "train/labels/a.txt": "1 0.125 0.125 0.625 0.2 0.3 0.625",
            "valid/labels/b.txt": BOX.replace(" ", ";").replace(".", ","),
            "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
            "names: ['cat', no]",
        },
        {  # Darknet's, as CVAT writes it.
            "obj_data/a.jpg": None,
            "obj_data/b.jpg": None,
            "obj_data/a.txt": f"{BOX} 0.93",
            "obj_data/b.txt": BOX.replace(" ", ","),
            "obj.names": "cat\nno\n",
            "obj.data": "classes = 2\ntrain = data/first.txt\nvalid = data/second.txt",
            "first.txt": "data/obj_data/a.jpg",
            "second.txt": "data/obj_data/b.jpg",
        },
        {  # Ultralytics', with folders that only data.yaml explains.
            "images/monday/a.jpg": None,
            "images/friday/b.jpg": None,
            "labels/monday/a.txt": BOX,
            "labels/friday/b.TXT": BOX.replace(" ", "\t"),
            "set.yml": "train: [C:/x/images/monday]\nval: images/friday\nnames: {0: cat, 1: no}",
        },
        {  # Ultralytics', whose folders start at its `path`.
            "survey/hill/images/a.jpg": None,
            "survey/lake/images/b.jpg": None,
            "survey/hill/labels/a.txt": BOX,
            "survey/lake/labels/b.txt": BOX,
            "data.yaml": "path: ../sets/survey\ntrain: hill\nval: lake/images\nnames: [cat, no]",
        },
        {  # LabelImg's, which numbers the classes anew in each folder.
            "train/a.jpg": None,
            "val/b.jpg": None,
            "train/a.txt": BOX,
            "val/b.txt": f"0{BOX[1:]}",
            "train/classes.txt": "cat\nno",
            "val/classes.txt": "no\ncat",
        },
    ],
    ids=range(5),
)
def test_yolo_in_each_tools_form_keeps_its_names_and_splits(tmp_path, files):
    inspection = inspected(write(tmp_path / "wrapped", files).parent)
    rows = sorted(inspection["images"], key=lambda row: row["path"][-5])
    assert [(row["split"], *in_pixels(row["boxes"])) for row in rows] == [
        (split, ("no", 8, 6, 40, 30)) for split in ("train", "val")
    ]
    assert doubts(inspection) == []


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 in line 1, but the class names are for 0 to 1"),
        ("0 32 24 10 10", "has pixels or keypoints in line 1"),
        (f"Boxes of May\n{BOX}", "'Boxes of May' in line 1"),
    ],
)
def test_a_yolo_file_that_cannot_be_trusted_says_why(tmp_path, line, reason):
    write(photos(tmp_path, "a.jpg"), {"a.txt": line, "classes.txt": "x\ny"})
    assert reason in inspected(tmp_path)["quarantined"][0]["reason"]


@pytest.mark.parametrize(
    "table",
    [
        "Boxes;\n\nImage;Label;X Min;Y Min;X Max;Y Max\na.jpg;cat;8,0;6;40;30",
        "a.jpg,8,6,40,30,cat",
        "image_id,x,y,w,h,species\na,8,6,32,24,cat",
        "path,label,x_center,y_center,width,height\na.jpg,cat,0.375,0.375,0.5,0.5",
        'image,class,bbox\na.jpg,cat,"[8.0, 6.0, 32.0, 24.0]"',
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,128,96,cat,16,12,80,60",
        "path,xmin,ymin,xmax,ymax,label,score,error\nold/a.jpg,0.125,0.125,0.625,0.625,cat,0.9,",
    ],
)
def test_a_table_of_boxes_is_read_in_each_of_its_forms(tmp_path, table):
    assert boxes_of(write(photos(tmp_path, "a.jpg"), {"t.csv": table})) == ONE


def test_a_title_above_yolos_class_names_does_not_shift_them_in_silence(tmp_path):
    write(photos(tmp_path, *SCENES), box_sets.yolo(SCENES) | {"classes.txt": "Names\nBär\ncat"})
    assert "starts with a title" in doubts(inspected(tmp_path))[0]


def test_cvats_tags_polygons_turned_boxes_and_tracks_are_read(tmp_path):
    def read(body):
        write(tmp_path, {"annotations.xml": f"<annotations>{body}</annotations>"})
        return inspected(tmp_path)["images"][0]

    photos(tmp_path, "images/frame_000003.png")
    image = '<image name="frame_000003.png" width="64" height="48">{}</image>'
    assert read(image.format('<tag label="cat"/>'))["label"] == "cat"
    for body in (
        image.format('<polygon label="cat" points="8,6;40,9;20,30"/>'),
        image.format('<box label="cat" xtl="12" ytl="2" xbr="36" ybr="34" rotation="90"/>'),
        '<track label="cat"><box frame="3" xtl="8" ytl="6" xbr="40" ybr="30"/></track>',
    ):
        assert in_pixels(read(body)["boxes"]) == ONE["a.jpg"]


def test_voc_counts_from_one_and_holds_difficult_objects_out(tmp_path):
    hard = "<difficult>1</difficult><name>dog"
    xml = voc_xml(("cat", 9, 7, 40, 30), ("dog", 1, 1, 64, 48)).replace("<name>dog", hard)
    root = photos(tmp_path / "set", "train/a.jpg", "val/b.jpg", "val/c.jpg")
    only = voc_xml(("dog", 1, 1, 9, 9)).replace("<name>dog", hard)
    write(root, {"train/a.xml": xml, "val/b.xml": xml, "val/c.xml": only})
    cat, dog = ("cat", 8, 6, 40, 30), ("dog", 0, 0, 64, 48)
    assert boxes_of(root) == {"train/a.jpg": [cat, dog], "val/b.jpg": [cat]}
    assert boxes_of(root, "data.voc_origin=0", "data.difficult=keep")["val/b.jpg"] == [
        ("cat", 9, 7, 40, 30),
        ("dog", 1, 1, 64, 48),
    ]
    [(_, label, pixels)] = stored(prepare(root, tmp_path), "val")
    assert (label, np.shape(pixels)) == ("cat", (24, 32, 3))
    [shard] = Manifest.load(f"{tmp_path}/source").shards("val")
    [record] = records.read(f"{tmp_path}/source/{shard}")
    assert len(SourceRecord.parse(record).boxes) == 1


def _coco(**changes):
    value = json.loads(box_sets.coco(ONE)["instances.json"])
    value["annotations"][0] |= changes
    value["images"][0] |= {"width": None, "license": None}
    return {"x.json": json.dumps(value | {"info": None})}


def _labelme(kind, *points):
    shape = {"label": "cat", "shape_type": kind, "points": points}
    return {"drawn/a.json": json.dumps({"flags": None, "shapes": [shape], "imagePath": "b.jpg"})}


def _via(**shape):
    regions = {"0": {"shape_attributes": shape, "region_attributes": {"kind": {"cat": True}}}}
    entry = {"filename": "a.jpg", "regions": regions, "file_attributes": {"caption": "A cat"}}
    return {"project.json": json.dumps({"_via_img_metadata": {"1": entry}})}


def _studio(*values):
    results = [{"id": "r", "from_name": f"c{n}", "value": v} for n, v in enumerate(values)]
    task = {"data": {"image": "a.jpg"}, "annotations": [{"result": results}]}
    return {"export.json": json.dumps([task])}


def _hub(box, **known):
    objects = [{"bbox": box, "category": "cat", "area": known.pop("area", None)}]
    return {"metadata.jsonl": json.dumps([{"file_name": "a.jpg", "objects": objects, **known}])}


REGION = {"x": 12.5, "y": 12.5, "width": 50, "height": 50}


@pytest.mark.parametrize(
    "files",
    [
        _coco(iscrowd=None, segmentation=None, area=None, attributes=None),
        _coco(bbox=[None] * 4, segmentation=[[8, 6, 40, 9, 20, 30], None]),
        _coco(bbox=[12, 2, 24, 32], attributes={"rotation": 90}),
        _labelme("rectangle", [40, 30], [8, 6]),
        _labelme("polygon", [8, 6], [40, 9], [20, 30]),
        _via(name="polygon", all_points_x=[8, 40, 20], all_points_y=[6, 9, 30]),
        _via(name="ellipse", cx=24, cy=18, rx=12, ry=16, theta=np.pi / 2),
        {
            "via.csv": "filename,file_attributes,Region Shape Attributes,region_attributes\n"
            'a.jpg,{},"{""x"":8,""y"":6,""width"":32,""height"":24}","{""kind"":""cat""}"'
        },
        _studio(REGION, {"choices": ["cat"]}),
        _studio(REGION, REGION | {"taxonomy": [["animal", "cat"]]}),
        _hub([8, 6, 40, 30], area=32 * 24),
        _hub([8, 6, 32, 24], area=32 * 24),
        {"t.csv": "img,class,bb_xmin,bb_ymin,bb_xmax,bb_ymax\n,,px,px,px,px\na.jpg,cat,8,6,40,30"},
    ],
    ids=range(13),
)
def test_each_tools_other_forms_give_the_same_box(tmp_path, files):
    write(photos(tmp_path, "a.jpg"), files)
    assert boxes_of(tmp_path) == ONE
    assert not doubts(inspected(tmp_path, "crop.mode=boxes"))


def test_labelmes_flags_label_whole_images_and_a_broken_file_costs_one(tmp_path):
    about = json.dumps({"flags": {"cat": False, "dog": True}, "shapes": []})
    write(photos(tmp_path, "a.jpg", "b.jpg"), {"a.json": about, "b.json": about[:-3]})
    inspection = inspected(tmp_path)
    assert column(inspection, "label") == {"a.jpg": "dog"}
    assert "b.json is not valid JSON" in inspection["quarantined"][0]["reason"]


def test_the_frames_of_each_cvat_subset_count_from_zero(tmp_path):
    box = '<box frame="0" xtl="8" ytl="6" xbr="40" ybr="30"/>'
    subsets = {"Train": "cat", "Test": "dog"}
    tracks = "".join(f'<track label="{k}" subset="{s}">{box}</track>' for s, k in subsets.items())
    photos(tmp_path, *(f"images/{subset}/frame_000000.PNG" for subset in subsets))
    rows = inspected(write(tmp_path, {"a.xml": f"<annotations>{tracks}</annotations>"}))["images"]
    assert [(row["split"], row["boxes"][0]["label"]) for row in rows] == [
        ("test", "dog"),
        ("train", "cat"),
    ]


EITHER = "path,label,bbox\na.jpg,cat,8 6 40 30\n"


def predicted_box(root, card, *settings, boxes="t.csv"):
    recipe = load_recipe(root, settings) if settings else None
    [entry] = reader_for(card, Request([str(root)], boxes and f"{root}/{boxes}", recipe)).inputs()
    return in_pixels([entry.about["box"]])[0][1:]


def card_of(root, *settings):
    data = Transformed.load(prepare(root / "trained", root, "data.split.val=0", *settings))
    return ModelCard.model_validate_json(data.model_card(Image()).model_dump_json())


@pytest.mark.parametrize("boxes", ["t.csv", None], ids=["given", "nearby"])
def test_predict_stops_at_a_doubtful_box_unless_its_recipe_has_the_form(tmp_path, boxes):
    write(photos(tmp_path, "a.jpg"), {"t.csv": EITHER})
    card = ModelCard(cuts_boxes=True)
    assert predicted_box(tmp_path, card, "data.bbox=xyxy", boxes=boxes) == (8, 6, 40, 30)
    with pytest.raises(InputError, match=r"(?s)t\.csv can be read in two ways.*data\.bbox"):
        predicted_box(tmp_path, card, boxes=boxes)


@pytest.mark.parametrize(
    ("row", "settings", "expected"),
    [
        ("8 6 40 30", ["data.bbox=xyxy"], (8, 6, 40, 30)),
        ("8 6 40 30", ["data.bbox=xywh"], (8, 6, 48, 36)),
        ("30 20 10 10", [], (8, 6, 48, 36)),  # These can't be corners, so no key was needed.
    ],
)
def test_a_doubtful_box_is_read_as_the_models_own_were(tmp_path, row, settings, expected):
    write(photos(tmp_path / "trained", "a.jpg"), {"t.csv": EITHER.replace("8 6 40 30", row)})
    card = card_of(tmp_path, "crop.mode=boxes", *settings)
    new = write(photos(tmp_path / "new", "a.jpg"), {"t.csv": EITHER})
    assert predicted_box(new, card) == expected
    assert predicted_box(new, card, "data.bbox=cxcywh") == (0, 0, 28, 21)
    data = evaluating._as_the_model_reads(load_recipe(new, ["crop.mode=boxes"]), card)
    assert open_source(data).listing.items[0].listed_objects[0].corners == expected


def test_numbers_that_rule_out_the_models_form_are_read_in_their_own(tmp_path):
    write(photos(tmp_path, "a.jpg"), {"t.csv": EITHER.replace("8 6 40 30", "30 20 10 10")})
    card = ModelCard(cuts_boxes=True, box_reading=BoxReading(form="xyxy"))
    assert predicted_box(tmp_path, card) == (30, 20, 40, 30)


def test_a_model_keeps_the_columns_and_the_frame_of_its_boxes(tmp_path):
    table = {"t.csv": "path,label,p,q,r,s\na.jpg,cat,0,0,32,24\n"}
    turned = {"a.jpg": encoded(texture(0), exif=exif(3))}
    write(tmp_path / "trained", table | turned)
    keys = "data.columns.box=[p,q,r,s]", "data.bbox=xyxy", "data.box_frame=stored"
    card = card_of(tmp_path, "crop.mode=boxes", *keys)
    assert predicted_box(tmp_path / "trained", card) == (32, 24, 64, 48)
    assert predicted_box(tmp_path / "trained", card, "data.box_frame=upright") == (0, 0, 32, 24)


def test_named_columns_do_not_settle_a_later_bbox(tmp_path):
    table = {"t.csv": "path,label,x,y,w,h\na.jpg,cat,8,6,20,20\n"}
    write(photos(tmp_path / "trained", "a.jpg"), table)
    card = card_of(tmp_path, "crop.mode=boxes")
    new = write(photos(tmp_path / "new", "a.jpg"), {"t.csv": EITHER})
    with pytest.raises(InputError, match=r"data\.bbox"):
        predicted_box(new, card)
