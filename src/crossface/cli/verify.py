"""`crossface verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from crossface.cli import options
from crossface.cli.output import print_json, printable, say


def verify(
    probe: Annotated[Path, Argument(metavar="PROBE_IMAGE", help="The sketch, say.")],
    gallery_image: Annotated[Path, Argument(metavar="GALLERY_IMAGE", help="The photo, say.")],
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="From 'train'. Default: the plain embedding."),
    ] = None,
    fmr: Annotated[float, Option(metavar="RATE", help="The false match rate to allow.")] = 0.001,
    probe_view: Annotated[
        str | None, Option(metavar="V", help="The first image's view. Default: the probe view.")
    ] = None,
    gallery_view: Annotated[
        str | None, Option(metavar="V", help="The second image's view. Default: the gallery view.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Decide whether two images show one person. Exits with 1 if they don't."""
    from crossface.matcher import Matcher

    matcher = Matcher() if model is None else Matcher.load(model)
    decision = matcher.verify(probe, gallery_image, fmr, probe_view, gallery_view)
    views = probe_view or matcher.views[0], gallery_view or matcher.views[1]
    threshold = decision.threshold
    if as_json:
        print_json(
            {
                **vars(decision),
                "fmr": fmr,
                "basis": threshold.basis,
                "probe_view": views[0],
                "gallery_view": views[1],
            }
        )
    else:
        print("match" if decision else "no match")
        if matcher.trained:
            print(printable(f"views          {views[0]} against {views[1]}"))
        print(f"score          {decision.score:.4g} (estimated FMR {decision.estimated_fmr:.2g})")
        print(f"threshold      {threshold:.4g} (FMR {fmr:g}, {threshold.basis})")
    if threshold.note:
        say(f"note: {threshold.note}")
    if not decision:
        raise Exit(1)
