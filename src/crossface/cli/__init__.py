"""The command line: parse, call, print.

Command modules import only Typer at the top and the rest when they run, so that `--help` is quick.
"""

import sys
import warnings

from crossface.errors import CrossfaceError, CrossfaceWarning
from crossface.progress import show_progress


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. Bad input exits with 2 and one line on standard error."""
    from crossface.cli.app import app
    from crossface.cli.output import say

    try:
        with warnings.catch_warnings(), show_progress(sys.stderr.isatty()):
            warnings.simplefilter("always", CrossfaceWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            app(arguments, prog_name="crossface")
    except CrossfaceError as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(2)
