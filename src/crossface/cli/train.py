"""`crossface train`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from crossface.cli import options
from crossface.cli.output import print_json, printable, say


def train(
    data: options.Data,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The file to write.")],
    features: options.Features = None,
    method: Annotated[
        str, Option(metavar="M", help="auto, or one learner, such as hda or mcm2l.")
    ] = "auto",
    detector: options.Detector = "yunet",
    fast: options.Fast = False,
    gallery_view: options.GalleryView = None,
    subject_pattern: options.SubjectPattern = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Learn a matcher from people seen in both views."""
    from crossface.datasets import check_dataset
    from crossface.files.atomic import check_output
    from crossface.matcher import FeatureStore, Matcher
    from crossface.parallel import cluster

    store = FeatureStore.open(data, detector, fast, subject_pattern=subject_pattern)
    check_output(output, [data, *store.files(features or ())])
    check_dataset(store.dataset)
    with cluster(scheduler):
        matcher = Matcher(features, method, gallery_view=gallery_view).fit_rows(store.training())
    matcher.save(output)
    probe_view, gallery_view = matcher.views
    threshold = matcher.threshold(1e-3)
    if as_json:
        views = {"probe_view": probe_view, "gallery_view": gallery_view}
        print_json({"model": str(output), **views, **asdict(matcher.account)})
    else:
        lines = [
            f"Probe view: {probe_view}. Gallery view: {gallery_view}.",
            *matcher.account.lines(),
            f"Threshold at FMR 0.1%: {threshold:.4g} ({threshold.basis})",
            f"Saved {output}",
        ]
        print("\n".join(map(printable, lines)))
    if threshold.note:
        say(f"note: {threshold.note}")
