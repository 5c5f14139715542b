"""The command line: parse, call, print.

Command modules import only Click at the top and the rest when they run, so that `--help` is quick.
"""

import atexit
import gc
import sys
import warnings

import click

from crossface.cli.output import say
from crossface.errors import CrossfaceError, CrossfaceWarning
from crossface.progress import show_progress


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. Bad input exits with 2 and one line on standard error."""
    from crossface.cli.app import app

    # Sweeping the libraries' objects, as they load and again at exit, costs a short run a tenth.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    try:
        with warnings.catch_warnings(), show_progress(sys.stderr.isatty()):
            warnings.simplefilter("always", CrossfaceWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            sys.exit(app(arguments, prog_name="crossface", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "crossface"
        say(f"error: {error.format_message()} See '{command} --help'.")
    except click.Abort:
        # Not Click's own status 1, which would read as "no match".
        say("Interrupted.")
        sys.exit(130)
    except CrossfaceError as error:
        say(f"error: {error}")
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    sys.exit(2)
