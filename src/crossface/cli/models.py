"""`crossface models`."""

import click

from crossface.cli import options
from crossface.cli.output import print_json, print_table

models = click.Group("models", help="Show or download the networks' weights.")


@models.command("list")
@options.as_json
def list_models(as_json: bool) -> None:
    """Show each network, and whether its file is here."""
    from crossface.runtime.weights import WEIGHTS

    header = ("name", "status", "licence", "repository", "path")
    rows = [
        (name, each.status(), each.licence, each.source.repository, str(each.path))
        for name, each in WEIGHTS.items()
    ]
    if as_json:
        print_json({"models": [dict(zip(header, row, strict=True)) for row in rows]})
    else:
        print_table(header, rows, n_labels=len(header))


@models.command()
@click.argument("names", nargs=-1)
def download(names: tuple[str, ...]) -> None:
    """Fetch networks now, so that later commands need no connection.

    NAMES are those of 'crossface models list', or hf:OWNER/REPO/FILE.onnx. The default is yunet
    and sface.
    """
    from crossface.errors import unknown
    from crossface.runtime.hub import PREFIX, HubFile
    from crossface.runtime.weights import DEFAULT_WEIGHTS, WEIGHTS

    for name in names or DEFAULT_WEIGHTS:
        if name.startswith(PREFIX):
            print(HubFile.parse(name).pinned().fetch())
        elif name in WEIGHTS:
            print(WEIGHTS[name].fetch())
        else:
            raise unknown("network", name, [*WEIGHTS, "hf:OWNER/REPO/FILE.onnx"])
