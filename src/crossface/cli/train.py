"""`crossface train`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from crossface.cli import options
from crossface.cli.output import print_json, printable, say


@click.command()
@click.argument(
    "data",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="DATA...",
    help="Manifests, folders of views, folders of one view each, or saved features.",
)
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
@click.option("--unpaired", is_flag=True, help="Ignore subjects: learn with no labels at all.")
@click.option(
    "--degrade",
    metavar="size=N,blur=S,jpeg=Q",
    help="Make the second view from sharp images, by any of these.",
)
@options.adapt
@options.effort
@click.option("--seed", type=int, default=0, metavar="N", help="Decides what --adapt draws.")
@options.detector
@options.fast
@options.gallery_view
@options.subject_pattern
@options.scheduler
@options.as_json
def train(
    data: tuple[Path, ...],
    output: Path,
    features: tuple[str, ...],
    method: str,
    unpaired: bool,
    degrade: str | None,
    adapt: bool,
    effort: float | None,
    seed: int,
    detector: str,
    fast: bool,
    gallery_view: str | None,
    subject_pattern: str | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Learn a matcher from two views or more, with labels or without."""
    from crossface.files.atomic import check_output
    from crossface.matcher import Matcher
    from crossface.model.model_file import check_replaceable
    from crossface.parallel import cluster
    from crossface.training.adaptation.effort import suggest_adapting
    from crossface.training.data import open_data, training_rows

    options.allow_own_methods([method])
    adaptation: dict[str, Any] = {
        "adapt": adapt,
        "effort": options.effort_of(adapt, effort),
        "seed": seed,
    }
    labels = {"unpaired": unpaired, "degraded": degrade is not None}
    store = open_data(data, detector, fast, subject_pattern, **labels)
    check_output(output, [*data, *store.files(features)])
    check_replaceable(output)
    store = store.for_features(list(map(store.feature, features)))
    store = training_rows(store, gallery_view, **labels)
    matcher = Matcher(
        features,
        method,
        gallery_view=gallery_view,
        unpaired=unpaired,
        degrade=degrade,
        **adaptation,
    )
    with cluster(scheduler):
        matcher.fit_rows(store)
    matcher.save(output)
    *probe_views, gallery_view = matcher.views
    account = matcher.account
    thresholds = {view: matcher.threshold(1e-3, view) for view in probe_views}
    if as_json:
        views = {"views": matcher.views, "probe_view": probe_views[0], "gallery_view": gallery_view}
        before, after = asdict(account)["figures"].get(probe_views[0], (None, None))
        figures = {"before": before, "after": after}
        print_json({"model": str(output), **views, **asdict(account), **figures})
    else:
        lines = [
            f"Probe view: {', '.join(probe_views)}. Gallery view: {gallery_view}.",
            *account.lines(),
            *(
                f"Threshold at FMR 0.1% for {view}: {threshold:.4g} ({threshold.describe()})"
                for view, threshold in thresholds.items()
            ),
            f"Saved {output}",
        ]
        print("\n".join(map(printable, lines)))
    for mistake in account.mistakes:
        say(f"warning: {mistake}")
    for note in dict.fromkeys(each.note for each in thresholds.values() if each.note):
        say(f"note: {note}")
    for note in () if adapt else suggest_adapting(matcher.model):
        say(f"note: {note}")
