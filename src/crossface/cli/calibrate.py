"""`crossface calibrate`."""

from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import print_json, print_table, printable


@click.command()
@click.argument(
    "images",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="IMAGES_OR_DATA...",
    help="Images, videos, folders, manifests or saved features of ten people or more.",
)
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="MODEL", help="The file to write."
)
@click.option(
    "--model", type=options.PATH, metavar="MODEL", help="Its model. Default: the plain embedding."
)
@options.features
@options.detector
@options.fast
@click.option("--view", metavar="V", help="The images' view. Default: stated or recognised.")
@options.as_json
def calibrate(
    images: tuple[Path, ...],
    output: Path,
    model: Path | None,
    features: tuple[str, ...],
    detector: str,
    fast: bool,
    view: str | None,
    as_json: bool,
) -> None:
    """Set thresholds for your own people and conditions, from unlabelled images of them.

    Templates don't change, so galleries need no re-enrolment. The output may be --model itself.
    """
    from crossface.files.atomic import check_output
    from crossface.inspection import cohorts_of
    from crossface.matcher import Matcher
    from crossface.model.model_file import check_replaceable

    if model:
        options.refuse_others(
            ["images", "output", "model", "view", "as_json"], "--model has its own features"
        )
    check_output(output, images)
    check_replaceable(output)
    matcher = Matcher.load(model) if model else Matcher(features, detector=detector, fast=fast)
    n_known = len(cohorts_of(matcher))
    matcher.calibrate(images, view).save(output)
    added = cohorts_of(matcher)[n_known:]
    if as_json:
        print_json({"model": str(output), "cohorts": [vars(each) for each in added]})
        return
    if added:
        print_table(added[0].HEADER, (each.cells() for each in added))
    print(
        printable(f"Saved {output}" if added else f"Saved {output}; it knew these images already")
    )
