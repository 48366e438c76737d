"""The command that serves a model over HTTP."""

from typing import Annotated

import typer

from cropline import recipes
from cropline.cli.models import Model
from cropline.cli.options import WORKSPACE, Host, Json, Token, Version, WorkspaceFolder
from cropline.cli.terminal import screen
from cropline.serving.limits import Limits
from cropline.web.address import LOOPBACK, Address, bind

_NOT_CONVERTED = (
    "--quantize is ignored, since no gate has scored such a model. `cropline export -o model.onnx "
    "--quantize` writes one and checks it, and `cropline serve --model model.onnx` serves that."
)


def serve(
    host: Host = LOOPBACK,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port, or 0 for a free one.")
    ] = 8501,
    token: Token = None,
    model: Model = None,
    version: Version = None,
    quantize: Annotated[
        bool,
        typer.Option("--quantize", help="Does nothing: a version runs as the gate scored it."),
    ] = False,
    keep: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Keep failed, unsure and unknown images here, for `review --new`."
        ),
    ] = None,
    keep_megabytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Past this size, the oldest of them go.")
    ] = 1000,
    max_megabytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="The size of one request.")
    ] = Limits.megabytes,
    max_megapixels: Annotated[
        int, typer.Option(min=1, metavar="N", help="The size of one image.")
    ] = Limits.megapixels,
    max_queue: Annotated[
        int, typer.Option(min=1, metavar="N", help="Requests at once.")
    ] = Limits.queue,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Take data.map and resources from this recipe."),
    ] = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_json: Json = False,
) -> None:
    """Serve the model in service over HTTP, and follow pushes and rollbacks.

    It only reads the workspace. If a new version is damaged, the earlier one stays. If that one was
    rolled back, requests get 503 until a version loads.
    """
    # Until the port listens, a probe is refused, and so finds the server not ready.
    with bind(host, port) as listener:
        from components.core.artifacts.card import ModelCard
        from components.core.storage import files
        from cropline.keeping import Keeper
        from pipelines.workspace import Workspace

        address = Address.of(listener, token)
        place, settings = Workspace(workspace), recipes.load(recipe) if recipe else None
        folder = place.model(version, model)
        if model == folder:
            ModelCard.load(model)  # So that a wrong path is told before TensorFlow is loaded.
        source = files.absolute(model or (place.serving if version is None else folder))
        keeper = Keeper(keep, keep_megabytes) if keep else None
        if quantize:
            screen.say(_NOT_CONVERTED, "yellow")
        screen.say("Loading the model.")
        screen.redirect_library_output(None)
        from cropline.serving import allocator, app
        from cropline.serving.following import Follower
        from cropline.serving.service import Service

        allocator.configure()
        follower = Follower(source, settings)
        service = Service(follower, Limits(max_megabytes, max_megapixels, max_queue), keeper)
        listener.listen(2048)
        number, kind = follower.current.version.number, follower.current.model.card.kind
        about = number, kind, follower.current.model.engine
        app.run(service, address.token, listener, lambda: _announce(address, *about, as_json))


def _announce(address: Address, version: int, kind: str, engine: str, as_json: bool) -> None:
    if as_json:
        made = {"token": address.token, "page": address.page} if address.is_token_new else {}
        screen.write_json({"url": address.url, "version": version, "engine": engine, **made})
        return
    example = "photo.jpg" if kind == "images" else "records.json"
    token = address.token if address.is_token_new else "TOKEN"
    header = f" -H 'Authorization: Bearer {token}'" if address.token else ""
    screen.write(f"Serving version {version} at {address.page.removesuffix('/')}")
    screen.say(f"Its engine is {engine}.")
    screen.say(
        f"Open that page, or try: curl{header} --data-binary @{example} {address.url}/predict"
    )
    if address.is_token_new:
        screen.say("The token is new at each start. To choose one, set CROPLINE_TOKEN.")
