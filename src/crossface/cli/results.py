"""Print and write an evaluation, for `evaluate` and `metrics` alike."""

from pathlib import Path

from crossface.cli.output import print_json, print_table, printable, say
from crossface.experiments.json_output import as_json
from crossface.experiments.results import Evaluation
from crossface.experiments.tables import footnotes, is_grid, terminal_tables


def deliver(evaluation: Evaluation, json: bool, folder: Path | None, images: bool = True) -> None:
    """Write the report if there is a folder for it, and print the results."""
    # The results are printed even if the report can't be written.
    try:
        if folder:
            from crossface.experiments.report import write_report

            say(f"Report: {write_report(evaluation, folder, images)}")
    finally:
        print_evaluation(evaluation, json)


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
