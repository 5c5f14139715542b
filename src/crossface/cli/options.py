"""Arguments and options: a short way to declare each kind, and those that commands share."""

import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import click

import crossface
from crossface.errors import InputError
from crossface.log import for_case
from crossface.parallel import cluster

_PATH = click.Path(path_type=Path, readable=False)
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def text(name: str, metavar: str, help: str, *more: str, **settings: Any) -> _Decorator:
    """An option that takes a value. Its default gives its type."""
    return click.option(name, *more, metavar=metavar, help=help, **settings)


def repeated(name: str, metavar: str, help: str, *more: str, **settings: Any) -> _Decorator:
    """An option that may be given several times."""
    return text(name, metavar, f"{help} Repeatable.", *more, multiple=True, **settings)


def flag(name: str, help: str) -> _Decorator:
    """An option that takes no value."""
    return click.option(name, is_flag=True, help=help)


def path(name: str, metavar: str, help: str, **settings: Any) -> _Decorator:
    """An option that names a file or a folder."""
    return click.option(*name.split(), type=_PATH, metavar=metavar, help=help, **settings)


def paths(name: str, metavar: str, help: str, required: bool = True) -> _Decorator:
    """An argument that names a file or a folder; or several, if its `metavar` has dots."""
    nargs = -1 if "..." in metavar else 1
    return click.argument(
        name, type=_PATH, nargs=nargs, required=required, metavar=metavar, help=help
    )


data = paths(
    "data", "DATA", "A manifest, a folder of views, a benchmark's own folder, or saved features."
)
gallery_file = paths("path", "GALLERY", "The gallery's file.")
model = path("--model", "MODEL", "From 'train' or 'calibrate'. Default: the plain embedding.")
new_model = path("-o --output", "MODEL", "The file to write.", required=True)
view = text("--view", "V", "The images' view. Default: stated by the data, or recognised.")
features = repeated("--features", "F", "A feature, such as sface or dsift.")
detector = text(
    "--detector",
    "yunet|haar|none",
    "How to find faces; none takes images as aligned.",
    default="yunet",
)
fast = flag("--fast", "One detector pass and no mirror image: quicker, less accurate.")
gallery_view = text("--gallery-view", "V", "Default: photo, vis or visible, else the first view.")
subject_pattern = text("--subject-pattern", "REGEX", "The part of each name that is the subject.")
adapt = flag("--adapt", "Also train the network for each view. Needs the adapt extra.")
effort = text("--effort", "X", "With --adapt, train X times as long as usual.", default=1.0)
no_cache = flag("--no-cache", "Neither read nor write the feature cache.")
force_set = flag("--force", "Pool images even if they don't agree.")
by = repeated("--by", "COLUMN", "Give error rates for each group of a column.")
as_json = click.option(
    "--json", is_flag=True, expose_value=False, help="Print JSON instead of a table."
)
log = path("--log", "FILE", "Append a JSON line for each action, before it is done.")


def _lasting(name: str, metavar: str, help: str, manager: Callable[[Any], Any]) -> _Decorator:
    """An option whose value opens a context for the whole command."""

    def enter(context: click.Context, _: object, value: str | None) -> None:
        context.with_resource(manager(value))

    return text(name, metavar, help, expose_value=False, callback=enter)


case = _lasting("--case", "TEXT", "A reference for the answers, the sheet and the log.", for_case)
scheduler = _lasting("--scheduler", "ADDRESS", "Run on the Dask cluster at this address.", cluster)


def audited(command: Callable[..., None]) -> Callable[..., None]:
    """Add --log, --case and --json, for a command whose actions can be logged."""
    return log(case(as_json(command)))


def is_given(name: str) -> bool:
    """Whether the user typed one of this command's options, by parameter name."""
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


def refuse_others(allowed: Collection[str], reason: str) -> None:
    """Refuse any option of this command that was given and isn't `allowed`, by parameter name."""
    for option in click.get_current_context().command.params:
        if option.name not in (*allowed, "json", "scheduler") and is_given(option.name or ""):
            given = option.opts[-1] if isinstance(option, click.Option) else option.metavar
            raise InputError(f"{reason}; leave out {given}")


def check_training(methods: Iterable[str]) -> None:
    """Refuse --effort without --adapt, and let `module:Class` name a module in this folder."""
    if is_given("effort") and not is_given("adapt"):
        raise InputError("--effort is for --adapt; add that, or leave it out")
    if any(":" in method for method in methods):
        # The folder goes last, so that a file in it can't shadow a library.
        sys.path.append(str(Path.cwd()))


def key_and_value(option: str, given: str) -> tuple[str, str]:
    """The two halves of an option's KEY=VALUE."""
    key, equals, value = given.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"{option} {given!r} needs a key and a value, as in {option} site=north")
    return key.strip(), value


def matcher_in(file: Path | None) -> "crossface.Matcher":
    """The matcher that --model names, or the untrained one."""
    return crossface.Matcher.load(file) if file else crossface.Matcher()
