"""`crossface metrics`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crossface.cli.options import Json


def metrics(
    scores: Annotated[
        list[Path] | None,
        Argument(metavar="SCORES...", help="bob's score files. Each is compared with the first."),
    ] = None,
    genuine: Annotated[
        Path | None, Option(metavar="FILE", help="Genuine scores, one a line, as for pyeer.")
    ] = None,
    impostor: Annotated[
        Path | None, Option(metavar="FILE", help="Impostor scores, to go with --genuine.")
    ] = None,
    fmr: Annotated[
        list[float] | None,
        Option(metavar="RATE", help="Give the TAR at this FMR too, such as 1e-4. Repeatable."),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Give each group's FMR and FNMR. Repeatable."),
    ] = None,
    distances: Annotated[bool, Option("--distances", help="Lower values are more alike.")] = False,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Write a report to this folder.")
    ] = None,
    json: Json = False,
) -> None:
    """Measure a matcher from its score files."""
    from crossface.cli.output import say
    from crossface.cli.summary import print_evaluation
    from crossface.experiments.rescoring import evaluate_score_files
    from crossface.metrics.figures import FMRS

    evaluation = evaluate_score_files(
        scores or [],
        genuine=genuine,
        impostor=impostor,
        fmrs=sorted({*FMRS, *(fmr or [])}, reverse=True),
        by=by or [],
        distances=distances,
    )
    print_evaluation(evaluation, json)
    if output:
        from crossface.experiments.report import write_report

        say(f"Report: {write_report(evaluation, output)}")
