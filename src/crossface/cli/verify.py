"""`crossface verify`."""

from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import print_json, printable, say


@click.command()
@click.argument("probe", type=options.PATH, metavar="PROBE_IMAGE", help="The sketch, say.")
@click.argument("gallery_image", type=options.PATH, metavar="GALLERY_IMAGE", help="The photo, say.")
@click.option(
    "--model",
    type=options.PATH,
    metavar="MODEL",
    help="From 'train'. Default: the plain embedding.",
)
@click.option(
    "--fmr", type=float, default=0.001, metavar="RATE", help="The false match rate to allow."
)
@click.option("--probe-view", metavar="V", help="The first image's view. Default: the probe view.")
@click.option(
    "--gallery-view", metavar="V", help="The second image's view. Default: the gallery view."
)
@options.as_json
def verify(
    probe: Path,
    gallery_image: Path,
    model: Path | None,
    fmr: float,
    probe_view: str | None,
    gallery_view: str | None,
    as_json: bool,
) -> None:
    """Decide whether two images show one person. Exits with 1 if they don't."""
    from crossface.matcher import Matcher

    matcher = Matcher() if model is None else Matcher.load(model)
    decision = matcher.verify(probe, gallery_image, fmr, probe_view, gallery_view)
    threshold = decision.threshold
    if as_json:
        print_json({**vars(decision), "fmr": fmr, "basis": threshold.basis})
    else:
        print("match" if decision else "no match")
        if matcher.trained:
            print(
                printable(f"views          {decision.probe_view} against {decision.gallery_view}")
            )
        print(f"score          {decision.score:.4g} (estimated FMR {decision.estimated_fmr:.2g})")
        print(f"threshold      {threshold:.4g} (FMR {fmr:g}, {threshold.basis})")
    if threshold.note:
        say(f"note: {threshold.note}")
    if not decision:
        raise SystemExit(1)
