"""The table of commands."""

import click

import crossface
from crossface.cli.cache import cache
from crossface.cli.calibrate import calibrate
from crossface.cli.demo import demo
from crossface.cli.enroll import enroll
from crossface.cli.evaluate import evaluate
from crossface.cli.extract import extract
from crossface.cli.gallery import gallery
from crossface.cli.group import group
from crossface.cli.identify import identify
from crossface.cli.inspect import inspect
from crossface.cli.metrics import metrics
from crossface.cli.models import models
from crossface.cli.serve import serve
from crossface.cli.train import train
from crossface.cli.verify import verify

_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100}


@click.group(
    commands=[
        demo,
        train,
        calibrate,
        evaluate,
        verify,
        inspect,
        extract,
        metrics,
        enroll,
        identify,
        group,
        gallery,
        serve,
        models,
        cache,
    ],
    context_settings=_SETTINGS,
)
@click.version_option(crossface.__version__, message="crossface %(version)s")
def app() -> None:
    """Match faces across views: sketch to photo, near-infrared to visible, tiny to sharp."""
