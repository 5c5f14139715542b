"""`crossface metrics`."""

from pathlib import Path

import click

from crossface.cli import options


@click.command()
@click.argument(
    "scores",
    type=options.PATH,
    nargs=-1,
    metavar="SCORES...",
    help="bob's score files. Each is compared with the first.",
)
@click.option(
    "--genuine", type=options.PATH, metavar="FILE", help="Genuine scores, one a line, as for pyeer."
)
@click.option(
    "--impostor", type=options.PATH, metavar="FILE", help="Impostor scores, to go with --genuine."
)
@click.option(
    "--fmr",
    type=float,
    multiple=True,
    metavar="RATE",
    help="Give the TAR at this FMR too, such as 1e-4. Repeatable.",
)
@click.option(
    "--by", multiple=True, metavar="COLUMN", help="Give each group's FMR and FNMR. Repeatable."
)
@click.option("--distances", is_flag=True, help="Lower values are more alike.")
@click.option(
    "-o", "--output", type=options.PATH, metavar="DIR", help="Write a report to this folder."
)
@options.as_json
def metrics(
    scores: tuple[Path, ...],
    genuine: Path | None,
    impostor: Path | None,
    fmr: tuple[float, ...],
    by: tuple[str, ...],
    distances: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Measure a matcher from its score files."""
    from dataclasses import replace

    from crossface.cli.results import deliver, this_command
    from crossface.experiments.score_files import evaluate_score_files
    from crossface.metrics.figures import FMRS

    if output:
        from crossface.experiments import report

        report.check_folder(output, scores, of_score_files=True)
    evaluation = evaluate_score_files(
        scores,
        genuine=genuine,
        impostor=impostor,
        fmrs=sorted({*FMRS, *fmr}, reverse=True),
        by=by,
        distances=distances,
    )
    deliver(replace(evaluation, command=this_command()), as_json, output)
