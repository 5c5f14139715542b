"""`crossface serve`: a gallery's JSON API and page."""

from typing import Annotated

from typer import Option

from crossface.cli.gallery import GalleryFile
from crossface.cli.output import say
from crossface.errors import missing_extra


def serve(
    path: GalleryFile,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Beyond loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")
    ] = 8000,
    token: Annotated[
        str | None,
        Option(
            "--token",
            metavar="TOKEN",
            envvar="CROSSFACE_TOKEN",
            help="What clients must send. Set it in the environment, where others can't see it.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Another name that clients use for this server. Repeatable."),
    ] = None,
) -> None:
    """Serve a gallery: a page for searching it, and a JSON API."""
    try:
        from crossface.server import Access, listening
    except ModuleNotFoundError as error:
        raise missing_extra("crossface serve", "serve") from error

    def announce(address: str) -> None:
        say(f"Serving {path} at {address} (Ctrl-C stops it)")

    listening.serve(path, host, port, Access(host, token, allow_host or ()), announce)
