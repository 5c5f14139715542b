"""`crossface verify`."""

import os
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import print_json, printable, say_notes, with_codes
from crossface.errors import InputError


@click.command()
@click.argument(
    "probe", type=options.PATH, required=False, metavar="PROBE_IMAGE", help="The sketch, say."
)
@click.argument(
    "gallery_image",
    type=options.PATH,
    required=False,
    metavar="GALLERY_IMAGE",
    help="The photo, say.",
)
@click.option(
    "--subject", metavar="NAME", help="Verify against this subject; GALLERY_IMAGE is a gallery."
)
@click.option(
    "--pairs",
    type=options.PATH,
    metavar="TABLE",
    help="Verify every row of a table with the columns probe and gallery, in place of two images.",
)
@click.option(
    "-o", "--output", type=options.PATH, metavar="FILE.csv", help="Write --pairs' results here."
)
@click.option(
    "--model",
    type=options.PATH,
    metavar="MODEL",
    help="From 'train'. Default: the plain embedding.",
)
@click.option(
    "--fmr", type=float, default=0.001, metavar="RATE", help="The false match rate to allow."
)
@click.option("--probe-view", metavar="V", help="The first image's view. Default: recognised.")
@click.option("--gallery-view", metavar="V", help="The second image's view. Default: recognised.")
@options.force_set
@options.log
@options.case
@options.as_json
def verify(
    probe: Path | None,
    gallery_image: Path | None,
    subject: str | None,
    pairs: Path | None,
    output: Path | None,
    model: Path | None,
    fmr: float,
    probe_view: str | None,
    gallery_view: str | None,
    force: bool,
    log: Path | None,
    as_json: bool,
) -> None:
    """Decide whether two images show one person. Exits with 1 if they don't.

    Either may be a video of one person, or a folder of one person's images, which are pooled.
    """
    _check_networks_ahead()
    from crossface import FaceSet
    from crossface.log import Log
    from crossface.matcher import Matcher
    from crossface.model.model_file import mapped
    from crossface.model.scores import SOURCES
    from crossface.odds import one_in, ratio_text

    if pairs and not (probe or subject):
        from crossface.cli.pairs import verify_pairs

        verify_pairs(pairs, model, fmr, (probe_view, gallery_view), output, Log(log), as_json)
        return
    if probe is None or gallery_image is None or pairs or output:
        raise click.UsageError("Give PROBE_IMAGE and GALLERY_IMAGE, or else --pairs and any -o.")
    first, second = (
        FaceSet(each, str(each), force) if force or os.path.isdir(each) else each  # noqa: PTH112
        for each in (probe, gallery_image)
    )
    if subject is None:
        matcher = (
            Matcher.from_bytes(mapped(model), str(model), model.parent) if model else Matcher()
        )
        record = Log(log)
        with record.attempt("verify", matcher.provenance):
            decision = matcher.verify(first, second, fmr, probe_view, gallery_view)
        if log or as_json:  # The fingerprint takes a while.
            decision = replace(decision, provenance=(provenance := matcher.provenance()))
            record.write("verify", provenance, decision.log_line())
    elif model or gallery_view:
        raise InputError(
            "a gallery knows its model and views; leave out --model and --gallery-view"
        )
    else:
        from crossface.gallery import Gallery

        gallery = Gallery(gallery_image, log=log)
        matcher = gallery.matcher
        decision = gallery.verify(first, subject, fmr=fmr, view=probe_view)
    threshold = decision.threshold
    if as_json:
        about = {"fmr": fmr, "basis": threshold.basis, "miss_rate": threshold.miss_rate}
        print_json(with_codes(vars(decision)) | about | vars(decision.provenance))
    else:
        print("match" if decision else "no match")
        if matcher.trained:
            print(printable(f"views      {decision.probe_view} against {decision.gallery_view}"))
        qualities = decision.probe_quality, decision.gallery_quality
        print("quality   ", " and ".join(f"{q:.2f}" if q else "unknown" for q in qualities))
        estimated = one_in(decision.estimated_fmr, decision.fmr_bound)
        print(f"score      {decision.score:.4g} (estimated FMR {estimated})")
        if ratio := ratio_text(decision.likelihood_ratio, decision.ratio_bound):
            print(f"LR         {ratio} (one person against two)")
        print(f"threshold  {threshold:.4g} (FMR {one_in(fmr)}; {threshold.describe()})")
        print(f"evidence   {SOURCES[decision.evidence]}")
    say_notes(decision.notes)
    if not decision:
        raise SystemExit(1)


def _check_networks_ahead() -> None:
    """Hash the default networks on another core, while this one imports the libraries."""
    from crossface.runtime.weights import WEIGHTS

    def check() -> None:
        # Whatever is wrong with a file is reported when it is needed.
        with suppress(OSError):
            for name in ("yunet", "sface"):
                WEIGHTS[name].status()

    threading.Thread(target=check).start()
