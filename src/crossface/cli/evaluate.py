"""`crossface evaluate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from crossface.cli import options


def evaluate(
    data: options.Data,
    features: options.Features = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="M",
            help="auto (the default), none, a learner such as hda or hda,shrinkage=0.5, or "
            "module:Class. Repeatable.",
        ),
    ] = None,
    protocol: Annotated[
        str,
        Option(
            metavar="P",
            show_default=False,
            help="folds, nju-id, cufsf, casia, cross-resolution or e-prip. Default: the data's "
            "split, else five folds.",
        ),
    ] = "default",
    recipe: Annotated[
        str | None,
        Option(metavar="huo2017|dhamecha2021", help="A paper's crop, features, PCA and settings."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B,...", help="Run at each value of a parameter. Repeatable."),
    ] = None,
    tune: Annotated[
        bool | None,
        Option(
            "--tune/--no-tune",
            help="Choose settings on training subjects. Default: in comparisons and recipes.",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Give error rates for each group of a column. Repeatable."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="Write a report, tables and scores here."),
    ] = None,
    no_images: Annotated[
        bool, Option("--no-images", help="Leave faces out of the report.")
    ] = False,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Neither read nor write the feature cache.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="Decides the folds and the drawn pairs.")] = 0,
    detector: options.Detector = "yunet",
    fast: options.Fast = False,
    gallery_view: options.GalleryView = None,
    subject_pattern: options.SubjectPattern = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Measure methods on new subjects, beside the unlearnt baseline."""
    from dataclasses import replace

    from crossface import experiments
    from crossface.cli.output import say
    from crossface.cli.summary import print_evaluation
    from crossface.experiments.methods import parse_setting
    from crossface.parallel import cluster

    if output:
        from crossface.experiments import report

        report.check_folder(output, [data])
    if any(":" in method for method in methods or ()):
        # Last, so that a file here can't stand in for a library.
        sys.path.append(str(Path.cwd()))
    settings: dict[str, Any] = {
        "protocol": protocol,
        "recipe": recipe,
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
            sweep=dict(map(parse_setting, sweep or ())),
            tune=tune,
            by=by or (),
            fast=fast,
            cache=not no_cache,
            keep_scores=output is not None,
            **settings,
        )
    views = dict.fromkeys(result.views[1] for result in evaluation.results if result.views)
    say(f"Gallery view: {', '.join(views)}")
    # In this order neither a closed pipe nor a full disk costs the other output.
    try:
        if output:
            values = {"features": features, "method": methods, "sweep": sweep, "by": by, **settings}
            flags = {"fast": fast, "tune": tune, "no-tune": tune is False, "no-images": no_images}
            command = [
                "crossface",
                "evaluate",
                str(data),
                *_words(values, flags),
                "-o",
                str(output),
            ]
            page = report.write_report(replace(evaluation, command=command), output, not no_images)
            say(f"Report: {page}")
    finally:
        print_evaluation(evaluation, json)


def _words(values: dict[str, Any], flags: dict[str, bool | None]) -> list[str]:
    """The options that repeat a run."""
    words = []
    for name, given in values.items():
        for value in given if isinstance(given, list) else [given]:
            words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return words + [f"--{name}" for name, raised in flags.items() if raised]
