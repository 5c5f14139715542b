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
    "--model", type=options.PATH, metavar="MODEL", help="Measure this one, if DATA lists pairs."
)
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
    """Measure methods on new subjects, beside the unlearnt baseline.

    DATA may also be a labelled list of pairs, such as LFW's pairs.txt.
    """
    from dataclasses import replace

    from crossface import experiments
    from crossface.cli.output import say
    from crossface.cli.results import deliver
    from crossface.datasets.pairs import is_pair_list
    from crossface.experiments.labels import command_line
    from crossface.parallel import cluster
    from crossface.training.methods import parse_setting

    if output:
        from crossface.experiments import report

        report.check_folder(output, [data])
    if (model or images) and data.is_dir():
        raise InputError("--model and --images are for a list of pairs; give that file as DATA")
    if model or images or is_pair_list(data):
        from crossface.cli.pairs import evaluate_pairs

        if adapt:
            raise InputError(
                "a list of pairs trains nothing; leave out --adapt, and give a --model"
            )
        with cluster(scheduler):
            evaluation = evaluate_pairs(data, images, model, features, detector, fast)
        given = {"images": images, "model": model, "features": features, "detector": detector}
        command = command_line("evaluate", [data], **given, fast=fast, output=output)
        deliver(replace(evaluation, command=command), as_json, output, not no_images)
        return
    options.allow_own_methods(methods)
    settings: dict[str, Any] = {
        "protocol": protocol,
        "recipe": recipe,
        "unpaired": unpaired,
        "adapt": adapt,
        "pool": pool,
        "seed": seed,
        "detector": detector,
        "gallery_view": gallery_view,
        "subject_pattern": subject_pattern,
    }
    with cluster(scheduler):
        evaluation = experiments.evaluate(
            data,
            features,
            methods,
            sweep=dict(map(parse_setting, sweep)),
            tune=tune,
            effort=options.effort_of(adapt, effort),
            by=by,
            fast=fast,
            cache=not no_cache,
            keep_scores=output is not None,
            calibrate=output is not None,
            **settings,
        )
    views = dict.fromkeys(result.views[1] for result in evaluation.results if result.views)
    say(f"Gallery view: {', '.join(views)}")
    values = {
        "features": features,
        "method": methods,
        "sweep": sweep,
        "by": by,
        **settings,
        "effort": effort,
    }
    flags = {"fast": fast, "tune": tune, "no_tune": tune is False, "no_images": no_images}
    command = command_line("evaluate", [data], **values, **flags, output=output)
    deliver(replace(evaluation, command=command), as_json, output, not no_images)
