"""The commands that measure matchers, from data or from score files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import crossface
from crossface.cli import options
from crossface.cli.console import print_json, print_lines, print_table, say
from crossface.errors import InputError
from crossface.files import file_digest

if TYPE_CHECKING:
    from crossface.experiments.results import Evaluation


@click.command()
@options.data
@options.features
@options.repeated(
    "--method", "M", "auto (the default), none, a learner such as hda, or module:Class.", "methods"
)
@options.text(
    "--protocol", "P", "folds, nju-id, cufsf, casia, cross-resolution or e-prip.", default="default"
)
@options.text("--recipe", "huo2017|dhamecha2021", "A paper's crop, features, PCA and settings.")
@options.repeated("--sweep", "NAME=A,B,...", "Run at each value of a parameter.")
@click.option("--tune/--no-tune", default=None, help="Default: tune in comparisons and recipes.")
@options.flag("--unpaired", "Train without the labels; they only measure.")
@options.adapt
@options.effort
@options.text("--pool", "probes|gallery|both", "Pool each test subject's images into one set.")
@options.by
@options.path("--model", "MODEL", "Measure this one, and train nothing.")
@options.text("--fmr", "RATE", "Count errors at this rate's threshold.", default=1e-3)
@options.path("--distractors", "IMAGES", "Add these people to the gallery.")
@options.text("--versus", "M", "Give each method's paired difference from this one.")
@options.flag("--bare", "Measure learners without training their whole models.")
@options.path("--images", "DIR", "Where a list of pairs' paths start from.")
@options.path("-o --output", "DIR", "Write a report, tables and scores here.")
@options.flag("--no-images", "Leave faces out of the report.")
@options.no_cache
@options.text("--seed", "N", "Decides the folds and all that is drawn.", default=0)
@options.detector
@options.fast
@options.gallery_view
@options.subject_pattern
@options.scheduler
@options.as_json
def evaluate(data: Path, model: Path | None, output: Path | None, **given: Any) -> None:
    """Measure methods on new subjects, beside the unlearnt baseline; or measure a saved model.

    DATA may also be a labelled list of pairs, such as LFW's pairs.txt.
    """
    from crossface.datasets.manifest import is_pair_list
    from crossface.experiments.evaluation import evaluate, evaluate_model
    from crossface.experiments.pair_lists import evaluate_pairs
    from crossface.training.methods import parse_setting

    images, no_images, no_cache, bare = map(given.pop, ("images", "no_images", "no_cache", "bare"))
    _check_folder(output, [data, *filter(None, [model, given["distractors"]])])
    if images and data.is_dir():
        raise InputError("--images is for a list of pairs; give that file as DATA")
    always = ["data", "model", "fmr", "output", "no_images", "no_cache"]
    if images or is_pair_list(data):
        allowed = [*always, "images", "features", "detector", "fast"]
        options.refuse_others(allowed, "a list of pairs measures a --model, and trains nothing")
        matchers = [crossface.Matcher.load(model)] if model else []
        for name in given["features"] or [None] * (not model):
            matchers.append(crossface.Matcher(name, detector=given["detector"], fast=given["fast"]))
        evaluation = evaluate_pairs(data, matchers, images, given["fmr"])
    elif model:
        shared = {
            k: given[k] for k in ("fmr", "by", "distractors", "gallery_view", "subject_pattern")
        }
        options.refuse_others([*always, *shared], "--model is measured as it was saved")
        evaluation = evaluate_model(data, crossface.Matcher.load(model), **shared)
    else:
        options.check_training(given["methods"])
        given["sweep"] = dict(map(parse_setting, given["sweep"]))
        given["versus"] = given["versus"] or ""
        evaluation = evaluate(
            data, cache=not no_cache, keep_scores=bool(output), calibrate=not bare, **given
        )
    if model:
        # Calibration changes thresholds but not the fingerprint, so record the file's hash too.
        settings = {**evaluation.settings, "model_sha256": file_digest(model)}
        evaluation = replace(evaluation, settings=settings)
    if views := dict.fromkeys(result.views[1] for result in evaluation.results if result.views):
        say(f"Gallery view: {', '.join(views)}")
    _deliver(evaluation, output, not no_images)


@click.command()
@options.paths("scores", "SCORES...", "bob's score files. Each is compared with the first.", False)
@options.path("--genuine", "FILE", "Genuine scores, one a line, as for pyeer.")
@options.path("--impostor", "FILE", "Impostor scores, to go with --genuine.")
@options.repeated("--fmr", "RATE", "Give the TAR at this FMR too, such as 1e-4.", type=float)
@options.by
@options.flag("--distances", "Lower values are more alike.")
@options.path("-o --output", "DIR", "Write a report to this folder.")
@options.as_json
def metrics(
    scores: tuple[Path, ...], fmr: tuple[float, ...], output: Path | None, **given: Any
) -> None:
    """Measure a matcher from its score files."""
    from crossface.experiments.score_files import evaluate_score_files
    from crossface.metrics.figures import FMRS

    _check_folder(output, scores, of_score_files=True)
    fmrs = sorted({*FMRS, *fmr}, reverse=True)
    _deliver(evaluate_score_files(scores, fmrs=fmrs, **given), output)


def _check_folder(
    folder: Path | None, inputs: Sequence[Path], of_score_files: bool = False
) -> None:
    if folder:  # A run with no report doesn't import Matplotlib.
        from crossface.experiments.report import check_folder

        check_folder(folder, inputs, of_score_files)


def _this_command() -> list[str]:
    """The words that repeat the running command."""
    from crossface.experiments.labels import command_line

    context, arguments, given = click.get_current_context(), list[object](), {}
    for each in context.command.params:
        value = context.params.get(each.name or "")
        if isinstance(each, click.Argument):
            arguments += value if isinstance(value, tuple) else [value]
        elif each.name not in ("json", "no_cache") and (each.name != "effort" or value != 1):
            is_off = value is False and each.secondary_opts
            given[(each.secondary_opts if is_off else each.opts)[-1][2:]] = bool(is_off) or value
    given["output"] = given.pop("output")
    return command_line(context.command.name or "", arguments, **given)


def _deliver(evaluation: "Evaluation", folder: Path | None, images: bool = True) -> None:
    """Write the report if there is a folder for it. The results are printed even if that fails."""
    from crossface.experiments import json_output

    evaluation = replace(evaluation, command=_this_command())
    try:
        if folder:
            from crossface.experiments.report import write_report

            say(f"Report: {write_report(evaluation, folder, images)}")
    finally:
        if options.is_given("json"):
            print_json(json_output.as_json(evaluation))
        else:
            _print_tables(evaluation)


def _print_tables(evaluation: "Evaluation") -> None:
    from crossface.experiments import labels, text_tables

    for table in (tables := text_tables.terminal_tables(evaluation)):
        print_lines(table.caption)
        print_table(table.header, table.rows, table.n_labels)
        print()
    for result in (each for each in evaluation.leaders if each.is_model):
        name = labels.full_name_of(result, evaluation)
        threshold = labels.threshold_text(result.folds)
        print_lines(f"With {name}, at {threshold}, {labels.mistakes_text(result)}.")
    if fingerprint := evaluation.results[0].fingerprint:
        print(f"Model {fingerprint}, measured by crossface {crossface.__version__}.")
    for note in text_tables.footnotes(evaluation, tables):
        print(note)
    if text_tables.is_grid(evaluation):
        print("--json and -o DIR give the other figures, with their intervals.")


COMMANDS = evaluate, metrics
