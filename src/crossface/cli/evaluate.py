"""`crossface evaluate`."""

from pathlib import Path
from typing import Any

import click

from crossface.cli import options
from crossface.errors import InputError


@click.command()
@options.data
@options.features
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="M",
    help="auto (the default), none, a learner such as hda or hda,shrinkage=0.5, or "
    "module:Class. Repeatable.",
)
@click.option(
    "--protocol",
    default="default",
    show_default=False,
    metavar="P",
    help="folds, nju-id, cufsf, casia, cross-resolution or e-prip. Default: the data's "
    "split, else five folds.",
)
@click.option(
    "--recipe", metavar="huo2017|dhamecha2021", help="A paper's crop, features, PCA and settings."
)
@click.option(
    "--sweep",
    multiple=True,
    metavar="NAME=A,B,...",
    help="Run at each value of a parameter. Repeatable.",
)
@click.option(
    "--tune/--no-tune",
    default=None,
    help="Choose settings on training subjects. Default: in comparisons and recipes.",
)
@click.option("--unpaired", is_flag=True, help="Train without the labels; they only measure.")
@options.adapt
@options.effort
@click.option(
    "--pool", metavar="probes|gallery|both", help="Pool each test subject's images into one set."
)
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="Give error rates for each group of a column. Repeatable.",
)
@click.option(
    "--model", type=options.PATH, metavar="MODEL", help="Measure this one, and train nothing."
)
@click.option(
    "--fmr", type=float, default=1e-3, metavar="RATE", help="Count errors at this rate's threshold."
)
@click.option(
    "--distractors", type=options.PATH, metavar="IMAGES", help="Add these people to the gallery."
)
@click.option("--versus", metavar="M", help="Give each method's paired difference from this one.")
@click.option("--bare", is_flag=True, help="Measure learners without training their whole models.")
@click.option(
    "--images", type=options.PATH, metavar="DIR", help="Where a list of pairs' paths start from."
)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="DIR",
    help="Write a report, tables and scores here.",
)
@click.option("--no-images", is_flag=True, help="Leave faces out of the report.")
@options.no_cache
@click.option(
    "--seed", type=int, default=0, metavar="N", help="Decides the folds and all that is drawn."
)
@options.detector
@options.fast
@options.gallery_view
@options.subject_pattern
@options.scheduler
@options.as_json
def evaluate(
    data: Path,
    features: tuple[str, ...],
    methods: tuple[str, ...],
    protocol: str,
    recipe: str | None,
    sweep: tuple[str, ...],
    tune: bool | None,
    unpaired: bool,
    adapt: bool,
    effort: float | None,
    pool: str | None,
    by: tuple[str, ...],
    model: Path | None,
    fmr: float,
    distractors: Path | None,
    versus: str | None,
    bare: bool,
    images: Path | None,
    output: Path | None,
    no_images: bool,
    no_cache: bool,
    seed: int,
    detector: str,
    fast: bool,
    gallery_view: str | None,
    subject_pattern: str | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Measure methods on new subjects, beside the unlearnt baseline; or measure a saved model.

    DATA may also be a labelled list of pairs, such as LFW's pairs.txt.
    """
    import hashlib
    from dataclasses import replace

    from crossface import experiments
    from crossface.cli.output import say
    from crossface.cli.results import deliver, this_command
    from crossface.datasets.pairs import is_pair_list
    from crossface.experiments.pair_lists import evaluate_pairs
    from crossface.experiments.validation import evaluate_model
    from crossface.matcher import Matcher
    from crossface.parallel import cluster
    from crossface.training.methods import parse_setting

    if output:
        from crossface.experiments import report

        report.check_folder(output, [data, *filter(None, [model, distractors])])
    if images and data.is_dir():
        raise InputError("--images is for a list of pairs; give that file as DATA")
    always = ["data", "model", "fmr", "output", "no_images", "no_cache", "scheduler", "as_json"]
    shared: dict[str, Any] = {
        "by": by,
        "distractors": distractors,
        "gallery_view": gallery_view,
        "subject_pattern": subject_pattern,
    }
    with cluster(scheduler):
        if images or is_pair_list(data):
            allowed = [*always, "images", "features", "detector", "fast"]
            options.refuse_others(allowed, "a list of pairs measures a --model, and trains nothing")
            matchers = [Matcher.load(model)] if model else []
            for name in features or [None] * (not model):
                matchers.append(Matcher(name, detector=detector, fast=fast))
            evaluation = evaluate_pairs(data, matchers, images, fmr)
        elif model:
            options.refuse_others([*always, *shared], "--model is measured as it was saved")
            evaluation = evaluate_model(data, Matcher.load(model), fmr=fmr, **shared)
        else:
            options.allow_own_methods(methods)
            evaluation = experiments.evaluate(
                data,
                features,
                methods,
                protocol=protocol,
                recipe=recipe,
                sweep=dict(map(parse_setting, sweep)),
                tune=tune,
                detector=detector,
                fast=fast,
                cache=not no_cache,
                seed=seed,
                keep_scores=output is not None,
                unpaired=unpaired,
                pool=pool,
                calibrate=not bare,
                fmr=fmr,
                versus=versus or "",
                adapt=adapt,
                effort=options.effort_of(adapt, effort),
                **shared,
            )
    if model:
        # A fingerprint tells of templates alone, and calibrating doesn't change it.
        digest = hashlib.sha256(model.read_bytes()).hexdigest()
        evaluation = replace(evaluation, settings={**evaluation.settings, "model_sha256": digest})
    if views := dict.fromkeys(result.views[1] for result in evaluation.results if result.views):
        say(f"Gallery view: {', '.join(views)}")
    deliver(replace(evaluation, command=this_command()), as_json, output, not no_images)
