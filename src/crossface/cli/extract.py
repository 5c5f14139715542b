"""`crossface extract`."""

from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import print_json, printable, say
from crossface.errors import InputError


@click.command()
@options.data
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    metavar="FILE.npz",
    help="The file to write.",
)
@options.features
@options.detector
@options.fast
@options.subject_pattern
@options.no_cache
@options.scheduler
@options.as_json
def extract(
    data: Path,
    output: Path,
    features: tuple[str, ...],
    detector: str,
    fast: bool,
    subject_pattern: str | None,
    no_cache: bool,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Save every image's features, for train and evaluate to use without the images."""
    from crossface.features.feature_file import is_feature_file
    from crossface.features.names import default_channels
    from crossface.features.store import FeatureStore
    from crossface.files.atomic import check_output
    from crossface.parallel import cluster

    if not is_feature_file(output):
        raise InputError(f"{output} must end in .npz, which is how saved features are recognised")
    store = FeatureStore.open(data, detector, fast, not no_cache, subject_pattern)
    check_output(output, [data, *store.files(features)])
    wanted = list(map(store.feature, features)) or default_channels()
    store = store.for_features(wanted)
    with cluster(scheduler):
        widths = store.save(output, wanted)
    failures = list(store.failures.values())
    for failure in failures:
        say(f"warning: {failure}")
    n_images = len(store.dataset) - len(failures)
    if as_json:
        print_json({"n_images": n_images, "features": widths, "failures": [*map(vars, failures)]})
    else:
        listed = ", ".join(f"{name} ({width:,} values)" for name, width in widths.items())
        print(printable(f"Saved {listed} of {n_images:,} images to {output}"))
