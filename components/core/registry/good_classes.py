"""Finds the classes that pass: in the recipe, in the data, or in the model in service."""

import re

from components.core.artifacts.decisions import Passing
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, nearest, some
from components.core.folder_names import DATA_FOLDER, PHOTO_FOLDER
from components.core.recipe.schema import Training
from components.core.registry import serving
from components.core.storage import files, text

_DEFECT = re.compile(
    "defect|anomal|crack|scratch|damage|broken|fault|reject|fail|scrap|^(bad|ng|n[-_ ]?ok)$", re.I
)
_WITHOUT = re.compile("^(no|un|without|zero)(?![-_ ]?k$)|(free|less)$", re.I)


def good_classes(settings: Training, data: Transformed, workspace: str) -> Passing | None:
    """Returns which classes pass, with no threshold yet. None for a model that only classifies.

    Those that were found in a train of one class stay in force when defects are labelled later.
    """
    decision, heads = settings.decision, data.heads(settings)
    heads = [head for head in heads if head.task == "classification" and not head.per_item]
    if decision.good:
        names = [text.name(name) for name in decision.good]
        return _named(names, {head.name: head.classes for head in heads})
    if decision.good is None and data.kind == "images" and len(settings.all_outputs) == 1:
        for head in (head for head in heads if head.by_name):
            if len(trained := data.labels[head.label].names("train")) == 1:
                found = Passing(output=head.name, good=trained, is_found=True)
                return None if doubt_that_it_is_good(trained[0], data.cuts_boxes) else found
            version = serving.baseline(files.join(workspace, serving.FOLDER))
            earlier = version.card.passing if version else None
            if earlier and earlier.is_found and set(earlier.good) <= set(trained):
                return Passing(output=head.name, good=earlier.good, is_found=True)
    for key in (key for key in ("max_false_alarms", "min_caught") if getattr(decision, key)):
        raise InputError(f"decision.{key} needs decision.good, which names the class that passes.")
    return None


def doubt_that_it_is_good(name: str, cuts_boxes: bool) -> str:
    """Says why the only class of train isn't taken for good parts, or nothing if it is."""
    if PHOTO_FOLDER.fullmatch(name) or DATA_FOLDER.fullmatch(name):
        return "is named as a folder of all the photos is, whose labels may be missing"
    if _DEFECT.search(name) and not _WITHOUT.search(name):
        return "is named as a defect is"
    return "is of boxes, which are mostly drawn round defects" if cuts_boxes else ""


def _named(names: list[str], classes: dict[str, list[str]]) -> Passing:
    """`classes` are by output. The first output that has all the names decides."""
    if not (known := [name for own in classes.values() for name in own]):
        raise InputError("decision.good needs an output that gives each example one class.")
    for name in (name for name in names if name not in known):
        raise InputError(f"decision.good has no class {name}. {nearest(name, known)}")
    output = next((output for output, own in classes.items() if set(names) <= set(own)), None)
    if output is None:
        raise InputError(f"decision.good names {some(names)}, which aren't classes of one output.")
    if len(set(names)) == len(classes[output]) > 1:
        raise InputError("decision.good names every class, so no part could fail.")
    return Passing(output=output, good=sorted(set(names)))
