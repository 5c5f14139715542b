"""The table of commands."""

from typing import Annotated

import typer

import crossface
from crossface.cli import gallery
from crossface.cli.cache import cache
from crossface.cli.demo import demo
from crossface.cli.enroll import enroll
from crossface.cli.evaluate import evaluate
from crossface.cli.extract import extract
from crossface.cli.identify import identify
from crossface.cli.metrics import metrics
from crossface.cli.models import models
from crossface.cli.serve import serve
from crossface.cli.train import train
from crossface.cli.verify import verify

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"crossface {crossface.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Match faces across views: sketch to photo, near-infrared to visible, tiny to sharp."""


app.command()(demo)
app.command()(evaluate)
app.command()(metrics)
app.command()(enroll)
app.command()(identify)
app.add_typer(gallery.app, name="gallery")
app.command()(serve)
app.command()(train)
app.command()(verify)
app.command()(extract)
app.add_typer(models, name="models")
app.add_typer(cache, name="cache")
