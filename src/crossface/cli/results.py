"""Print and write an evaluation, for `evaluate` and `metrics` alike."""

from pathlib import Path

import click

import crossface
from crossface.cli.output import print_json, print_table, printable, say
from crossface.experiments import labels
from crossface.experiments.json_output import as_json
from crossface.experiments.results import Evaluation
from crossface.experiments.tables import footnotes, is_grid, terminal_tables


def this_command() -> list[str]:
    """The words that repeat the running command."""
    context = click.get_current_context()
    arguments, given = list[object](), {}
    for each in context.command.params:
        value = context.params[each.name or ""]
        if isinstance(each, click.Argument):
            arguments += value if isinstance(value, tuple) else [value]
        elif each.name not in ("as_json", "scheduler", "no_cache"):
            is_off = value is False and each.secondary_opts
            given[(each.secondary_opts if is_off else each.opts)[-1][2:]] = bool(is_off) or value
    given["output"] = given.pop("output")
    return labels.command_line(context.command.name or "", arguments, **given)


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
    for result in evaluation.leaders:
        if result.is_model:
            name, threshold = (
                labels.full_name_of(result, evaluation),
                labels.threshold_text(result.folds),
            )
            print(printable(f"With {name}, at {threshold}, {labels.mistakes_text(result)}."))
    if fingerprint := evaluation.results[0].fingerprint:
        print(f"Model {fingerprint}, measured by crossface {crossface.__version__}.")
    for note in footnotes(evaluation, tables):
        print(note)
    if is_grid(evaluation):
        print("--json and -o DIR give the other figures, with their intervals.")
