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
    rows = [(name, w.status(), w.licence, w.repository, str(w.path)) for name, w in WEIGHTS.items()]
    if as_json:
        print_json({"models": [dict(zip(header, row, strict=True)) for row in rows]})
    else:
        print_table(header, rows, n_labels=len(header))


@models.command()
def download() -> None:
    """Fetch whatever is missing, so that later commands need no network."""
    from crossface.runtime.weights import WEIGHTS

    for weights in WEIGHTS.values():
        print(weights.fetch())
