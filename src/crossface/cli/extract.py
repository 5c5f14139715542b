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
@click.option(
    "--model", type=options.PATH, metavar="MODEL", help="Save this model's templates instead."
)
@click.option("--view", metavar="V", help="With --model, the images' view. Default: recognised.")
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
    model: Path | None,
    view: str | None,
    features: tuple[str, ...],
    detector: str,
    fast: bool,
    subject_pattern: str | None,
    no_cache: bool,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Save every image's features, for train and evaluate to use without the images.

    With --model, save templates for a vector database.
    """
    from crossface.features.feature_file import is_feature_file
    from crossface.features.names import default_channels
    from crossface.features.store import FeatureStore
    from crossface.files.atomic import check_output
    from crossface.parallel import cluster

    if not is_feature_file(output):
        raise InputError(f"{output} must end in .npz, which is how saved features are recognised")
    if model:
        with cluster(scheduler):
            _save_templates(data, output, model, view, subject_pattern, as_json)
        return
    if view:
        raise InputError("--view is for templates; add --model, or leave it out")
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


def _save_templates(
    data: Path, output: Path, model: Path, view: str | None, pattern: str | None, as_json: bool
) -> None:
    from crossface.files.atomic import check_output
    from crossface.matcher import Matcher

    allowed = "data", "output", "model", "view", "subject_pattern", "no_cache", "scheduler"
    options.refuse_others([*allowed, "as_json"], "a model has its own features and detector")
    check_output(output, [data, model])
    header = Matcher.load(model).save_templates(data, output, view, subject_pattern=pattern)
    for failure in header["failures"]:
        say(f"warning: left out {failure['name']}: {failure['reason']}")
    if as_json:
        print_json(header)
        return
    n_templates, size = header["n_templates"], f"{header['size']:,} × {header['dtype']}"
    lines = (
        f"Saved {n_templates:,} templates of {size} to {output}",
        "Metric: inner product. Don't normalise the vectors, or use cosine or L2.",
        f"Its thresholds hold only for another view against {header['gallery_view']}, between rows "
        f"marked ordinary ({header['n_ordinary']:,} of {n_templates:,}).",
        "Score any other pair with Matcher.load_templates and Matcher.compare.",
    )
    print("\n".join(map(printable, lines)))
