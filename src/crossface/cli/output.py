"""Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence


def say(message: str) -> None:
    """Tell the user something, on one line, outside the results."""
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name can't steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_json(value: object) -> None:
    """Print strict JSON."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], n_labels: int = 1) -> None:
    """Print a table whose first `n_labels` columns are set left and the rest right."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(printable(title), justify="left" if i < n_labels else "right")
        for i, title in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # A wide console, because a figure cut short to fit the window would be a wrong figure.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
