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
    "--method",
    default="auto",
    metavar="M",
    help="auto, a learner such as hda or hda,shrinkage=0.5, or module:Class.",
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
    """Learn a matcher from people seen in two views or more."""
    from crossface.datasets import check_dataset
    from crossface.files.atomic import check_output
    from crossface.matcher import FeatureStore, Matcher
    from crossface.model.model_file import check_replaceable
    from crossface.parallel import cluster

    options.allow_own_methods([method])
    store = FeatureStore.open(data, detector, fast, subject_pattern=subject_pattern)
    check_output(output, [data, *store.files(features)])
    check_replaceable(output)
    check_dataset(store.dataset, gallery_view)
    store = store.for_features(list(map(store.feature, features)))
    with cluster(scheduler):
        matcher = Matcher(features, method, gallery_view=gallery_view).fit_rows(store.training())
    matcher.save(output)
    *probe_views, gallery_view = matcher.views
    account = matcher.account
    thresholds = {view: matcher.threshold(1e-3, view) for view in probe_views}
    if as_json:
        views = {"views": matcher.views, "probe_view": probe_views[0], "gallery_view": gallery_view}
        figures = {"before": asdict(account.before), "after": asdict(account.after)}
        print_json({"model": str(output), **views, **asdict(account), **figures})
    else:
        lines = [
            f"Probe view: {', '.join(probe_views)}. Gallery view: {gallery_view}.",
            *account.lines(),
            *(
                f"Threshold at FMR 0.1% for {view}: {threshold:.4g} ({threshold.basis})"
                for view, threshold in thresholds.items()
            ),
            f"Saved {output}",
        ]
        print("\n".join(map(printable, lines)))
    for note in dict.fromkeys(each.note for each in thresholds.values() if each.note):
        say(f"note: {note}")
