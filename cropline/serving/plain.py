"""`POST /predict`, which takes what curl sends and replies as `cropline predict --json` does."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import UploadFile

from components.core.errors import InputError, UnusableFileError
from components.core.images.geometry import Box
from cropline.prediction import Input, images, records
from cropline.serving import bodies
from cropline.serving.following import Loaded
from cropline.serving.limits import MOST_INPUTS, check_count
from cropline.serving.service import Service

Upload = tuple[str | None, bytes]  # A file's name, and its content.


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/predict")
    async def predict(request: Request, top: Annotated[int, Query(ge=1)] = 1) -> Response:
        """Takes an image as the body, or several as multipart files. Records come as JSON.

        `?top=3` gives the likeliest classes. `?box=0.1,0.2,0.5,0.9`, which may be repeated, cuts
        out a box: xmin, ymin, xmax and ymax as fractions. It replies as `cropline predict --json`
        prints, with the header `Cropline-Version`. One bad file among good ones gets an `error` in
        that list.
        """
        uploads: list[Upload] = []
        boxes = request.query_params.getlist("box")
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            async with request.form(max_files=MOST_INPUTS["images"] + 1) as form:
                for name, part in form.multi_items():
                    if isinstance(part, UploadFile):
                        uploads.append((part.filename, await part.read()))
                    elif name == "box":
                        boxes.append(part)
                    else:
                        raise InputError(
                            f"The field {name[:100]} is no file. With curl: -F image=@photo.jpg"
                        )
        else:
            uploads.append((None, await request.body()))
        return await service.in_a_thread(_answer, service, uploads, boxes, top)

    return router


def _answer(service: Service, uploads: list[Upload], boxes: list[str], top: int) -> Response:
    loaded = service.loaded()
    if loaded.model.card.kind == "images":
        check_count(len(uploads) * max(len(boxes), 1), "images")
        inputs = list(_images(service, loaded, uploads, [images.box_of(box) for box in boxes]))
    else:
        documents = (bodies.parsed(content) for _, content in uploads)
        rows = [row for own in documents for row in (own if isinstance(own, list) else [own])]
        check_count(len(rows), "records")
        inputs = list(records.inputs_of(rows, loaded.preprocessor, loaded.model.card))
    if not any(own.example for own in inputs):
        first = inputs[0].about
        subject = f"Record {first['record']}" if "record" in first else first["path"] or "The image"
        raise InputError(f"{subject} {inputs[0].error}.")
    version = {"Cropline-Version": str(loaded.version.number)}
    return bodies.reply(service.predict(loaded, inputs, top), headers=version)


def _images(
    service: Service, loaded: Loaded, uploads: list[Upload], boxes: list[Box]
) -> Iterator[Input]:
    for name, content in uploads:
        try:
            yield from images.inputs_of({"path": name}, service.image(loaded, content), boxes)
        except UnusableFileError as error:
            yield Input({"path": name}, None, str(error))
