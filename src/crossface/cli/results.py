"""Print an evaluation, for `evaluate` and `metrics` alike."""

from crossface.cli.output import print_json, print_table, printable
from crossface.experiments.json_output import as_json
from crossface.experiments.results import Evaluation
from crossface.experiments.tables import footnotes, is_grid, terminal_tables


def print_evaluation(evaluation: Evaluation, json: bool) -> None:
    """Print the results as JSON, or as tables with their notes."""
    if json:
        print_json(as_json(evaluation))
        return
    tables = terminal_tables(evaluation)
    for table in tables:
        print(printable(table.caption))
        print_table(table.header, table.rows, table.n_labels)
        print()
    for note in footnotes(evaluation, tables):
        print(note)
    if is_grid(evaluation):
        print("--json and -o DIR give the other figures, with their intervals.")
