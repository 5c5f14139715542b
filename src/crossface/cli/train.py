"""`crossface train`."""

from dataclasses import asdict
from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import print_json, printable, say


@click.command()
@options.data
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="MODEL", help="The file to write."
)
@options.features
@click.option(
    "--method", default="auto", metavar="M", help="auto, or one learner, such as hda or mcm2l."
)
@options.detector
@options.fast
@options.gallery_view
@options.subject_pattern
@options.scheduler
@options.as_json
def train(
    data: Path,
    output: Path,
    features: tuple[str, ...],
    method: str,
    detector: str,
    fast: bool,
    gallery_view: str | None,
    subject_pattern: str | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Learn a matcher from people seen in both views."""
    from crossface.datasets import check_dataset
    from crossface.files.atomic import check_output
    from crossface.matcher import FeatureStore, Matcher
    from crossface.matcher.modelfile import check_replaceable
    from crossface.parallel import cluster

    store = FeatureStore.open(data, detector, fast, subject_pattern=subject_pattern)
    check_output(output, [data, *store.files(features)])
    check_replaceable(output)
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
