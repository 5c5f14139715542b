"""`crossface serve`: a JSON API and a page, for a gallery or a model."""

from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import say
from crossface.errors import missing_extra


@click.command()
@click.argument(
    "path", type=options.PATH, metavar="GALLERY_OR_MODEL", help="A model alone only verifies."
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="Where to listen. Beyond loopback needs a token.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="PORT",
    help="0 takes a free one.",
)
@click.option(
    "--token",
    metavar="TOKEN",
    envvar="CROSSFACE_TOKEN",
    help="What clients must send. Set it in the environment, where others can't see it.",
)
@click.option(
    "--search-token",
    metavar="TOKEN",
    envvar="CROSSFACE_SEARCH_TOKEN",
    help="A second token, which can search and verify but change nothing.",
)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="Another name that clients use for this server. Repeatable.",
)
@options.log
def serve(
    path: Path,
    host: str,
    port: int,
    token: str | None,
    search_token: str | None,
    allow_host: tuple[str, ...],
    log: Path | None,
) -> None:
    """Serve a page and a JSON API, to search a gallery or to verify with a model."""
    try:
        from crossface.server import Access, listener
    except ModuleNotFoundError as error:
        raise missing_extra("crossface serve", "serve") from error

    def announce(address: str) -> None:
        say(f"Serving {path} at {address} (Ctrl-C stops it)")

    listener.serve(path, host, port, Access(host, token, allow_host, search_token), announce, log)
