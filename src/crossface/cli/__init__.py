"""The command line: parse, call, print.

Command modules import only Click at the top and the rest when they run, so that `--help` is quick.
"""

import atexit
import errno
import gc
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

import click

import crossface
from crossface.cli import evaluation_commands, gallery_commands, match_commands, model_commands
from crossface.cli.console import say, say_coded, tolerant_streams
from crossface.errors import CrossfaceError, CrossfaceWarning
from crossface.parallel import show_progress

_FULL_DISK = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100}


class _Signalled(KeyboardInterrupt):
    """A request to stop. It unwinds as Ctrl-C does, so unfinished files are removed."""


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. No failure exits with 1, which means "no match"."""
    # Garbage collection during imports and at exit takes 10% of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with tolerant_streams(), _unwinding_signals():
        sys.exit(_run(arguments))


def _run(arguments: list[str] | None) -> int:
    try:
        with warnings.catch_warnings(), show_progress(sys.stderr.isatty()):
            warnings.simplefilter("always", CrossfaceWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status = app(arguments, prog_name="crossface", standalone_mode=False)
        sys.stdout.flush()
        return status or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "crossface"
        say(f"error: {error.format_message()} See '{command} --help'. [bad-input]")
    except (click.Abort, KeyboardInterrupt) as error:
        say("Interrupted.")
        cause = error.__cause__ or error
        return 128 + int(cause.args[0] if isinstance(cause, _Signalled) else signal.SIGINT)
    except CrossfaceError as error:
        say_coded("error", error.message)
    except OSError as error:
        what = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        cure = "; free some space, and run this again" * (error.errno in _FULL_DISK)
        say(f"error: {what}{cure} [storage]")
    except MemoryError:
        say("error: out of memory; free some, raise the limit, or use fewer or smaller images")
    except Exception:
        sys.excepthook(*sys.exc_info())
        say("error: this is a fault in crossface; please report it with the lines above")
        return 3
    return 2


@contextmanager
def _unwinding_signals() -> Iterator[None]:
    def stop(number: int, _: object) -> NoReturn:
        raise _Signalled(number)

    with ExitStack() as stack:
        for number in signal.Signals:
            # nohup ignores SIGHUP, and that must stay so.
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


@click.group(context_settings=_SETTINGS)
@click.version_option(crossface.__version__, message="crossface %(version)s")
def app() -> None:
    """Match faces across views: sketch to photo, tiny to sharp, profile to frontal."""


for module in (model_commands, match_commands, gallery_commands, evaluation_commands):
    for command in module.COMMANDS:
        app.add_command(command)
