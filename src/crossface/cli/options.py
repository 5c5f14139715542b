"""Arguments and options that several commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from crossface.errors import InputError
from crossface.log import for_case

PATH = click.Path(path_type=Path, readable=False)

data = click.argument(
    "data",
    type=PATH,
    metavar="DATA",
    help="A manifest, a folder of views, a benchmark's own folder, or saved features.",
)
features = click.option(
    "--features", multiple=True, metavar="F", help="A feature, such as sface or dsift. Repeatable."
)
detector = click.option(
    "--detector",
    default="yunet",
    metavar="yunet|haar|none",
    help="How to find faces; none takes images as aligned.",
)
fast = click.option(
    "--fast", is_flag=True, help="One detector pass and no mirror image: quicker, less accurate."
)
gallery_view = click.option(
    "--gallery-view",
    metavar="V",
    help="The gallery's view. Default: photo, vis or visible, else the first.",
)
subject_pattern = click.option(
    "--subject-pattern",
    metavar="REGEX",
    help="In a folder, the part of each name that is the subject.",
)
adapt = click.option(
    "--adapt", is_flag=True, help="Also train the network for each view. Needs the adapt extra."
)
effort = click.option(
    "--effort", type=float, metavar="X", help="With --adapt, train X times as long as usual."
)
no_cache = click.option(
    "--no-cache", is_flag=True, help="Neither read nor write the feature cache."
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."
)
force_set = click.option("--force", is_flag=True, help="Pool images even if they don't agree.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
gallery_file = click.argument("path", type=PATH, metavar="GALLERY", help="The gallery's file.")
log = click.option(
    "--log",
    type=PATH,
    metavar="FILE",
    help="Append a JSON line for each action, before it is done.",
)
case = click.option(
    "--case",
    metavar="TEXT",
    expose_value=False,
    callback=lambda context, _, text: context.with_resource(for_case(text)),
    help="A reference for the answers, the sheet and the log.",
)


def refuse_others(allowed: Iterable[str], reason: str) -> None:
    """Refuse any option of this command that was given and isn't `allowed`, by parameter name."""
    context, names = click.get_current_context(), set(allowed)
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name not in names and source is click.core.ParameterSource.COMMANDLINE:
            given = option.opts[-1] if isinstance(option, click.Option) else option.metavar
            raise InputError(f"{reason}; leave out {given}")


def effort_of(adapt: bool, effort: float | None) -> float:
    """The value of --effort, which means nothing without --adapt."""
    if effort is not None and not adapt:
        raise InputError("--effort is for --adapt; add that, or leave it out")
    return 1 if effort is None else effort


def key_and_value(option: str, text: str) -> tuple[str, str]:
    """The two halves of an option's KEY=VALUE."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"{option} {text!r} needs a key and a value, as in {option} site=north")
    return key.strip(), value


def allow_own_methods(methods: Iterable[str]) -> None:
    """Let `module:Class` name a module in the current folder."""
    if any(":" in method for method in methods):
        # Last, so that a file here can't stand in for a library.
        sys.path.append(str(Path.cwd()))
