"""Accounts for the files that look like labels or splits, and that a reading doesn't use.

These stop nothing: COCO's captions and keypoints, a model's output, a table that only gives sizes
or repeats the labels, and a camera's JSON for each image.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import filterfalse

from components.core.errors import InputError, count
from components.core.recipe.data import Columns, Data
from components.core.storage import text
from components.core.storage.documents import parse_json
from components.example_gen import layouts
from components.example_gen.folder import archives
from components.example_gen.folder.split_names import split_in
from components.example_gen.folder.tree import Tree, is_image, is_prose, key, stem_of, suffix_of
from components.example_gen.layouts import other_files, own_splits, voc, yolo
from components.example_gen.layouts.other_files import SPREADSHEETS
from components.example_gen.listing import IGNORE, Listing, Question, Settings
from components.example_gen.tables import box_columns, image_tables, label_columns, row_paths
from components.example_gen.tables.image_tables import ImageTable

_NAMED_AS_LABELS = re.compile(r"label|annot|annos|split|setid|ground.?truth|(^|_)gt(_|$)")
# A bare list of all the images says nothing of them.
_INDEX = re.compile(r"default|index|(all|image|file)?_?(list|files|images|names)?")
# Formats that cropline can't look into.
_OPAQUE = (*SPREADSHEETS, *".mat .npy .npz .pkl .pickle .h5 .feather .arrow .db .sqlite".split())
# A folder of many such files may have one for each image, whatever they are called.
_FOR_ONE_IMAGE = (*_OPAQUE, "", *".txt .xml .json .csv .yaml .yml .pts .ann .geojson .roi".split())
# Other suffixes of text that may list images. Only so many such files are looked into.
_OTHER_TEXT = ("", *".yaml .yml .dat .data .list .labels .gt .idl .ann .arff .tab".split())
_OTHER_TEXT += (".manifest", ".jsonlines")  # As SageMaker Ground Truth writes JSON Lines.
_MOST_OTHER_TEXTS = 200
_COCO_KEYS = re.compile(r'"(category_id|image_id|file_name|categories|bbox)"', re.IGNORECASE)
_ABOUT_THE_FILE = re.compile(
    r"width|height|size|bytes|channels|format|licen[sc]e|author|photographer|copyright|url|date|time"
    r"|exposure|shutter|aperture|focal|^(gain|iso)$"
)
_ANSWERS = re.compile(r"pred|score|confidence|prob", re.IGNORECASE)
_MOST_TRIED = 3


def account_for(tree: Tree, data: Data, listing: Listing) -> None:
    """Notes the unused files, and asks about those that may change the labels or the splits."""
    used = {*listing.label_files, *listing.split_files, *listing.other_files, *listing.unused_files}
    used.update(item.annotation for item in listing.items if item.annotation)
    series, remains = _series(tree, used)
    documents = _documents(tree, {*used, *series, *remains}, listing.classes)
    ignored = (p for p in tree.ignored if suffix_of(p) and suffix_of(p) in _FOR_ONE_IMAGE)
    # A competition's sample of answers names its test images.
    samples = (path for name, path in tree.texts.items() if "submission" in name)
    listing.unused_files += [*series, *remains, *documents, *ignored, *samples]
    plain = data.model_copy(update={"labels": None, "columns": Columns()})
    tables = {t.name: t for t in image_tables.naming_images(tree, plain)} if documents else {}
    documents = [
        path
        for path in documents
        if not _is_of_a_model(path, tables.get(path))
        if path not in tables or _says_more(tree, plain, listing, tables[path])
    ]
    if not (paths := documents + series):
        return
    for path in documents if listing.format in layouts.BY_NAMES and data.format == "auto" else ():
        if _is_broken_coco(tree, path):
            raise InputError(
                f"{tree.faults[path]} Mend it or, to take the labels from {listing.labels_from}, "
                f"set data.format={listing.format}."
            )
    faults = "".join(f" {tree.faults[path]}" for path in documents[:1] if path in tree.faults)
    message = f"Not used, though they may be labels or splits: {count(len(paths), 'file')}.{faults}"
    # A recipe that names its labels or their layout has chosen among them, but not among splits.
    has_splits = any(split_in(stem_of(path)) or "split" in path.lower() for path in documents)
    # And one that names only its splits hasn't chosen between a table's labels and others.
    has_labels = data.format == "auto" and any(
        label_columns.named_column(tables[path].table, plain) is not None
        for path in documents
        if path in tables and tables[path].table.header
    )
    is_chosen = not has_labels if data.source_splits else data.format != "auto" and not has_splits
    if data.labels or is_chosen:
        listing.warn(f"{message} The recipe takes the labels from {listing.labels_from}.", paths)
        return
    answers = [{IGNORE: paths}, *_other_readings(tree, data, listing, documents, tables)]
    if len(answers) == 1:
        message += " No layout reads them. If they are labels, give those as a table of images."
    is_complete = len(paths) <= _MOST_TRIED and set(paths) <= set(tree.documents)
    listing.questions.append(Question(message, paths, answers, is_complete))


def _is_of_a_model(path: str, source: ImageTable | None) -> bool:
    """Says whether a file holds a model's answers. A table of results may be an inspector's."""
    if suffix_of(path) == ".manifest":  # Ground Truth calls people's labels `output.manifest`.
        return False
    names = " ".join([stem_of(path), *source.table.header]) if source else ""
    return own_splits.is_model_output(path) and (not source or bool(_ANSWERS.search(names)))


def _other_readings(
    tree: Tree, data: Data, listing: Listing, documents: list[str], tables: dict[str, ImageTable]
) -> Iterator[Settings]:
    formats = [name for name in layouts.fitting(tree, data) if name not in layouts.BY_NAMES]
    for name in dict.fromkeys([*formats, *["voc"] * bool(voc.pairs(tree))]):
        if name not in (listing.format, "csv"):
            yield {"data.format": name}
    for path in [path for path in documents if path in tree.documents][:_MOST_TRIED]:
        source = tables.get(path)
        if source and label_columns.named_column(source.table, data) is None:
            columns = label_columns.candidates(source.table, source.paths, data)
            if len(columns) > 1:
                answers = label_columns.answers(source.table, columns)
                yield from ({"data.labels": path} | answer for answer in answers)
        yield {"data.labels": path}


def _says_more(tree: Tree, data: Data, listing: Listing, source: ImageTable) -> bool:
    """Says whether a table of the images holds boxes, splits, or labels other than theirs."""
    table, classes, labels = source.table, listing.classes, {i.path: i for i in listing.used}
    try:
        rows = image_tables.rows_with_items(tree, data, source, source.split)
        named = label_columns.named_column(table, data)
        columns = label_columns.candidates(table, source.paths, data)
    except InputError:
        return True
    known = [(row, item, labels[item.path]) for row, item in rows if item.path in labels]
    if any(item.source_split not in (None, own.source_split) for _, item, own in known):
        return True

    def repeats(column: int) -> bool:
        pairs = {(row.cell(column), own.label) for row, _, own in known}
        names = {label for _, label in pairs}
        is_swapped = any(cell != label and cell in classes for cell, label in pairs)
        return len(pairs) == len(dict(pairs)) == len(names) and None not in names and not is_swapped

    columns = [c for c in columns if not _ABOUT_THE_FILE.search(table.name(c).lower())]
    columns = [c for c in columns if label_columns.holds_classes(table, c)]
    columns = columns if named is None else [named]
    is_whole = len(known) == sum(item.size >= 0 for _, item in rows)
    return bool(box_columns.find(table, data)) or (
        bool(columns) and not (is_whole and any(map(repeats, columns)))
    )


def _series(tree: Tree, used: Collection[str]) -> tuple[list[str], list[str]]:
    """Returns the unused files that are for one image each, and apart from them mere remains."""
    by_kind = defaultdict(list)
    gone = {key(posixpath.basename(path)) for path in tree.ignored if is_image(path)}
    for path in tree.others:
        if (suffix := suffix_of(path)) in _FOR_ONE_IMAGE:
            by_kind[posixpath.dirname(path), suffix].append(path)
    series, remains = [], []
    numbered = defaultdict(list)  # Those that aren't named as their images, in folders of a kind.
    for (folder, suffix), paths in by_kind.items():
        unused = [path for path in paths if path not in used]
        # Among many that are read, a few are of images that were deleted.
        are_remains = 2 * len(unused) < len(paths) and len(paths) - len(unused) > 3
        for path in unused:
            has_number = re.search(r"\d", stem := stem_of(path))
            if key(stem) in gone or (are_remains and has_number):
                remains.append(path)
            elif tree.has_stem(stem) and not _NAMED_AS_LABELS.fullmatch(stem):
                series.append(path)
            elif has_number and suffix and _may_be_for_one_image(tree, path):
                numbered[re.sub(r"\d+", "", folder), suffix].append(path)
    for paths in numbered.values():
        series += paths if len(paths) > max(10, len(tree.images) // 10) else []
    is_few = len(series) <= 3 and 10 * len(series) < len(tree.images)
    if is_few or all(_has_only_camera_settings(tree, path) for path in series):
        return [], remains + series
    return sorted(series), remains


def _has_only_camera_settings(tree: Tree, path: str) -> bool:
    """Says whether a file is JSON with nothing but numbers such as the exposure and the time."""
    try:
        about = parse_json(tree.head(path)) if suffix_of(path) == ".json" else None
    except ValueError:
        return False
    if not about or not isinstance(about, dict):
        return False
    return all(
        _ABOUT_THE_FILE.match(name.lower()) and re.match(r"-?\d", str(value))
        for name, value in about.items()
    )


def _may_be_for_one_image(tree: Tree, path: str) -> bool:
    is_named_so = _NAMED_AS_LABELS.search(path.lower().replace("/", "_"))
    return bool(is_named_so) or other_files.has_number_of_an_image(tree, path)


def _documents(tree: Tree, skipped: Collection[str], classes: Collection[str] = ()) -> list[str]:
    """Returns the files that look like the labels or splits of many images."""
    others = [p for p in tree.others if suffix_of(p) in _OTHER_TEXT and p not in skipped]
    texts = [*tree.documents, *filterfalse(is_prose, others[:_MOST_OTHER_TEXTS])]
    paths = [
        path for path in texts if path not in skipped and _looks_like_labels(tree, path, classes)
    ]
    for path in tree.others:
        name = path.lower()
        if name.endswith((*_OPAQUE, *archives.SUFFIXES)) and path not in skipped:
            is_named_so = _NAMED_AS_LABELS.search(stem_of(name))
            if name.endswith(_OPAQUE):
                paths += [path] if is_named_so or other_files.may_name_images(tree, path) else []
            elif path.partition(".")[0] not in tree.folders:  # It hasn't been unpacked.
                paths += [path] if is_named_so or split_in(stem_of(path)) else []
    return paths


def _is_broken_coco(tree: Tree, path: str) -> bool:
    head = text.decode(tree.head(path)) if suffix_of(path) == ".json" else ""
    return path in tree.faults and bool(_COCO_KEYS.search(head))


def _looks_like_labels(tree: Tree, path: str, classes: Collection[str]) -> bool:
    is_named_so = bool(_NAMED_AS_LABELS.search(stem_of(path).lower()))
    if path in tree.image_tables:
        return True
    if suffix_of(path) in (".xlsx", ".parquet"):
        return is_named_so or path in tree.faults
    start = tree.head(path)
    if suffix_of(path) in _OTHER_TEXT and b"\0" in start:
        return is_named_so
    head = text.decode(start)
    is_likely = is_named_so or bool(split_in(stem_of(path)))
    if ("\n" not in head.strip() and suffix_of(path) in (".csv", ".tsv")) or not head.strip():
        return is_likely  # An export that failed leaves an empty file, or a header alone.
    if not is_likely and other_files.is_log(head, classes):
        return False
    cells = other_files.CELL.findall(head)
    words = set(cells)
    # A bare number is an image's name only in a file that is named for labels or a split.
    names = (w for w in words if is_likely or is_image(w) or not re.fullmatch(r"[\d.]+", w))
    hits = sum(
        (is_likely or row_paths.names_an_image(tree, n)) if is_image(n) else tree.has_stem(n)
        for n in names
    )
    is_index = not re.search(r"\S[ \t,;:]+\S", head) and _INDEX.fullmatch(stem_of(path).lower())
    # A map of class numbers names 1.jpg and 2.jpg by chance.
    is_map = bool(classes) and len(cells) <= 4 * len(classes) and set(classes) <= words
    if hits >= max(min(3, len(tree.images) // 2), 1) and not is_index:
        return not is_map or any(map(is_image, words))
    # Labels may also be in the order of the images. Prose has longer lines, and fewer.
    rows = max(
        head.count("\n") + 1, head.count(",") * (suffix_of(path) in (".json", ".yaml", ".yml"))
    )
    is_as_long = 2 * rows >= min(len(tree.images), 1000) and len(cells) <= 12 * rows
    is_unread = path in tree.faults and suffix_of(path) != ".txt"
    return is_named_so and (is_unread or (is_as_long and rows > 2 * len(classes) + 2))


def hints(tree: Tree, data: Data, message: str) -> list[str]:
    """Returns what a refusal should add to its message: a line for each such file that it omits."""
    # VOC's and YOLO's files are read unless another format is set, so they aren't the cause.
    read = [*yolo.label_files_of(tree).values(), *voc.pairs(tree).values()]
    series, remains = _series(tree, set(read if data.format in ("auto", "voc", "yolo") else ()))
    sheets = [path for path in tree.others if suffix_of(path) in SPREADSHEETS]
    lines = [
        tree.faults.get(path) or f"{tree.full(path)} looks like labels, and isn't used."
        for path in dict.fromkeys([*_documents(tree, {*series, *remains}), *sheets, *tree.faults])
        if path not in message
    ]
    if series:
        lines.append(
            f"{count(len(series), 'file')} such as {tree.full(series[0])} may be labels, in a form "
            "that isn't used."
        )
    return lines[:10]
