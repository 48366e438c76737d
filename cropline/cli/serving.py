"""The command that serves a model over HTTP."""

import ipaddress
import socket
from typing import Annotated

import typer

from components.core.errors import InputError
from cropline import recipes
from cropline.cli import terminal
from cropline.cli.models import Model
from cropline.cli.options import WORKSPACE, Json, Version, WorkspaceFolder
from cropline.serving.limits import Limits


def _bound(host: str, port: int) -> socket.socket:
    """Takes the port at once. Until it listens, a probe is refused, and so finds it not ready."""
    listener = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP
    )
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"--host {host} --port {port} can't be used: {error.strerror}.") from error
    return listener


def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 for a free one.")
    ] = 8501,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="CROPLINE_TOKEN", metavar="TEXT", help="The bearer token that clients must send."
        ),
    ] = None,
    model: Model = None,
    version: Version = None,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Run each version in int8, for lower latency.")
    ] = False,
    keep: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Keep unsure and unknown images here, for `review --new`."
        ),
    ] = None,
    keep_megabytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Past this size, the oldest of them go.")
    ] = 1000,
    max_megabytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Of one request.")
    ] = Limits.megabytes,
    max_megapixels: Annotated[
        int, typer.Option(min=1, metavar="N", help="Of one image.")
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
    """Serve the model in service over HTTP, and follow pushes and rollbacks."""
    with terminal.opened() as screen, _bound(host, port) as listener:
        from components.core.artifacts.card import ModelCard
        from components.core.storage import files
        from cropline.serving.keeping import Keeper
        from pipelines.workspace import Workspace

        if token is not None and not token.strip():
            raise InputError("--token is empty.")
        place, settings = Workspace(workspace), recipes.load(recipe) if recipe else None
        folder = place.model(version, model)
        if model == folder:
            ModelCard.load(model)  # So that a wrong path is told before TensorFlow is loaded.
        source = files.absolute(model or (place.serving if version is None else folder))
        keeper = Keeper(keep, keep_megabytes) if keep else None
        screen.say(f"Loading the model{', and converting it to int8' * quantize}.")
        screen.redirect_library_output(None)
        from components.core.models import gpu_setup
        from cropline.serving import app
        from cropline.serving.following import Follower
        from cropline.serving.metrics import Metrics
        from cropline.serving.service import Service

        gpu_setup.configure(settings.resources if settings else None)
        follower = Follower(source, settings, quantize, metrics := Metrics())
        service = Service(
            follower, Limits(max_megabytes, max_megapixels, max_queue), metrics, keeper
        )
        listener.listen(2048)
        address, port = listener.getsockname()[:2]
        if not (token or ipaddress.ip_address(address).is_loopback):
            screen.say("Anyone who reaches this port can use the model. See --token.", "yellow")
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        number = follower.current.version.number

        def announce() -> None:
            if as_json:
                screen.write_json({"url": url, "version": number})
            else:
                example = (
                    "photo.jpg" if follower.current.model.card.kind == "images" else "records.json"
                )
                screen.write(f"Serving version {number} at {url}")
                screen.say(f"Open that page, or try: curl --data-binary @{example} {url}/predict")

        app.run(service, token and token.strip(), listener, announce)
