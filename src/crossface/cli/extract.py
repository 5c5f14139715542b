"""`crossface extract`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from crossface.cli import options
from crossface.cli.output import print_json, printable, say
from crossface.errors import InputError


def extract(
    data: options.Data,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE.npz", help="The file to write.")
    ],
    features: options.Features = None,
    detector: options.Detector = "yunet",
    fast: options.Fast = False,
    subject_pattern: options.SubjectPattern = None,
    cache: Annotated[bool, Option(help="Keep features on disk for the next run.")] = True,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Save every image's features, for train and evaluate to use without the images."""
    from crossface.files.atomic import check_output
    from crossface.matcher import FeatureStore
    from crossface.matcher.channels import default_channels
    from crossface.parallel import cluster

    if output.suffix.lower() != ".npz":
        raise InputError(f"{output} must end in .npz, which is how saved features are recognised")
    store = FeatureStore.open(data, detector, fast, cache, subject_pattern)
    check_output(output, [data, *store.files(features or ())])
    with cluster(scheduler):
        widths = store.save(output, features or default_channels())
    failures = list(store.failures.values())
    for failure in failures:
        say(f"warning: {failure}")
    n_images = len(store.dataset) - len(failures)
    if as_json:
        print_json({"n_images": n_images, "features": widths, "failures": [*map(vars, failures)]})
    else:
        listed = ", ".join(f"{name} ({width:,} values)" for name, width in widths.items())
        print(printable(f"Saved {listed} of {n_images:,} images to {output}"))
