"""The commands that make models and features, and look after networks and the cache."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import crossface
from crossface.cli import console, options
from crossface.errors import Failure, InputError, unknown
from crossface.files import check_output, work_folder
from crossface.runtime.weights import DEFAULT_WEIGHTS, PREFIX, WEIGHTS, HubFile


@click.command()
@options.path("-o --output", "DIR", "Write the picture here.", default=Path("crossface-demo"))
@options.as_json
def demo(output: Path) -> None:
    """Train and test on drawn faces. Needs no data and no network."""
    from crossface.demo import N_TEST, N_TRAIN, run_demo

    if output.is_file():
        raise InputError(f"{output} is a file; name a folder to write into")
    output.mkdir(parents=True, exist_ok=True)
    console.say(
        f"Learning from {N_TRAIN} drawn subjects, then matching sketches of {N_TEST} others."
    )
    stages = run_demo(picture := output / "candidates.jpg")
    if options.is_given("json"):
        results = [
            {"stage": s.name, "rank1": s.rank1, "eer": s.eer, "tar_at_fmr": {"0.01": s.tar}}
            for s in stages
        ]
        console.print_json({"results": results, "picture": str(picture)})
        return
    rows = ((s.name, f"{s.rank1:.1%}", f"{s.tar:.1%}", f"{s.eer:.1%}") for s in stages)
    console.print_table(("Sketch to photo, dsift", "Rank-1", "TAR at FMR 1%", "EER"), rows)
    console.print_lines("", f"Probes beside their best candidates: {picture}")
    print("These faces are drawn, so the figures say nothing of accuracy on real ones.")
    print("\nFor your own images, as faces/<view>/<subject>.jpg in two views, run:")
    print("  crossface evaluate faces")


@click.command()
@options.paths("data", "DATA...", "Manifests, folders of one view or several, or saved features.")
@options.new_model
@options.features
@options.text(
    "--method", "M", "A learner such as hda,shrinkage=0.5, or module:Class.", default="auto"
)
@options.flag("--unpaired", "Ignore subjects: learn with no labels at all.")
@options.text("--degrade", "size=N,blur=S,jpeg=Q", "Make the second view from sharp images.")
@options.adapt
@options.effort
@options.text("--seed", "N", "Decides what --adapt draws.", default=0)
@options.detector
@options.fast
@options.gallery_view
@options.subject_pattern
@options.scheduler
@options.as_json
def train(data: tuple[Path, ...], output: Path, subject_pattern: str | None, **given: Any) -> None:
    """Learn a matcher from two views or more, with labels or without."""
    from crossface.model.storage import check_replaceable
    from crossface.training.adaptation.runs import suggest_adapting
    from crossface.training.data import open_data

    options.check_training([given["method"]])
    matcher, features = crossface.Matcher(**given), given["features"]
    labels = matcher.unpaired, matcher.degrade
    store = open_data(data, matcher.detector, matcher.fast, subject_pattern, *labels)
    check_output(output, [*data, *store.files(features)])
    check_replaceable(output)
    matcher.fit(store.for_features(list(map(store.feature, features)))).save(output)

    (*probe_views, gallery_view), account = matcher.views, matcher.account
    thresholds = {view: matcher.threshold(1e-3, view) for view in probe_views}
    views = {"views": matcher.views, "probe_view": probe_views[0], "gallery_view": gallery_view}
    before, after = asdict(account)["figures"].get(probe_views[0], (None, None))
    console.print_outcome(
        {"model": str(output), **views, **asdict(account), "before": before, "after": after},
        f"Probe view: {', '.join(probe_views)}. Gallery view: {gallery_view}.",
        *account.lines(),
        *(
            f"Threshold at FMR 0.1% for {v}: {t:.4g} ({t.describe()})"
            for v, t in thresholds.items()
        ),
        f"Saved {output}",
    )
    notes = dict.fromkeys(each.note for each in thresholds.values() if each.note)
    for note in [*notes, *([] if matcher.adapt else suggest_adapting(matcher.model))]:
        console.say(f"note: {note}")


@click.command()
@options.paths(
    "images", "IMAGES_OR_DATA...", "Images, videos, folders or manifests of ten people or more."
)
@options.new_model
@options.model
@options.features
@options.detector
@options.fast
@options.view
@options.as_json
def calibrate(
    images: tuple[Path, ...], output: Path, model: Path | None, view: str | None, **given: Any
) -> None:
    """Set thresholds for your own people and conditions, from unlabelled images of them.

    Templates don't change, so galleries need no re-enrolment. The output may be --model itself.
    """
    from crossface.inspection import cohorts_of
    from crossface.model.storage import check_replaceable

    if model:
        options.refuse_others(["images", "output", "model", "view"], "--model has its own features")
    check_output(output, images)
    check_replaceable(output)
    matcher = crossface.Matcher.load(model) if model else crossface.Matcher(**given)
    n_known = len(cohorts_of(matcher))
    matcher.calibrate(images, view).save(output)
    if (added := cohorts_of(matcher)[n_known:]) and not options.is_given("json"):
        console.print_table(added[0].HEADER, (each.cells() for each in added))
    saved = f"Saved {output}" if added else f"Saved {output}; it knew these images already"
    console.print_outcome({"model": str(output), "cohorts": list(map(vars, added))}, saved)


@click.command()
@options.data
@options.path("-o --output", "FILE.npz", "The file to write.", required=True)
@options.path("--model", "MODEL", "Save this model's templates instead.")
@options.text("--view", "V", "With --model, the images' view. Default: recognised.")
@options.features
@options.detector
@options.fast
@options.subject_pattern
@options.no_cache
@options.scheduler
@options.as_json
def extract(data: Path, output: Path, model: Path | None, view: str | None, **given: Any) -> None:
    """Save every image's features, for train and evaluate to use without the images.

    With --model, save templates for a vector database.
    """
    from crossface.features.extractors import default_channels
    from crossface.features.store import FeatureStore

    if output.suffix.lower() != ".npz":
        raise InputError(f"{output} must end in .npz, which is how saved features are recognised")
    features, pattern = given["features"], given["subject_pattern"]
    if model:
        _save_templates(data, output, model, view, pattern)
        return
    if view:
        raise InputError("--view is for templates; add --model, or leave it out")
    store = FeatureStore.open(
        data, given["detector"], given["fast"], not given["no_cache"], pattern
    )
    check_output(output, [data, *store.files(features)])
    wanted = list(map(store.feature, features)) or default_channels()
    widths = (store := store.for_features(wanted)).save(output, wanted)
    console.say_failures(failures := list(store.failures.values()))
    n_images = len(store) - len(failures)
    listed = ", ".join(f"{name} ({width:,} values)" for name, width in widths.items())
    counts = {"n_images": n_images, "features": widths, "failures": list(map(vars, failures))}
    console.print_outcome(counts, f"Saved {listed} of {n_images:,} images to {output}")


def _save_templates(
    data: Path, output: Path, model: Path, view: str | None, pattern: str | None
) -> None:
    allowed = "data", "output", "model", "view", "subject_pattern", "no_cache"
    options.refuse_others(allowed, "a model has its own features and detector")
    check_output(output, [data, model])
    header = options.matcher_in(model).save_templates(data, output, view, subject_pattern=pattern)
    console.say_failures(Failure(**each) for each in header["failures"])
    n_templates, size = header["n_templates"], f"{header['size']:,} × {header['dtype']}"
    console.print_outcome(
        header,
        f"Saved {n_templates:,} templates of {size} to {output}",
        "Metric: inner product. Don't normalise the vectors, or use cosine or L2.",
        f"Its thresholds hold only for another view against {header['gallery_view']}, between rows "
        f"marked ordinary ({header['n_ordinary']:,} of {n_templates:,}).",
        "Score any other pair with Matcher.load_templates and Matcher.compare.",
    )


models = click.Group("models", help="Show or download the networks' weights.")
cache = click.Group("cache", help="Show or clear the cache of features.")


@models.command("list")
@options.as_json
def list_models() -> None:
    """Show each network, and whether its file is here."""
    header = ("name", "status", "licence", "repository", "path")
    rows = [
        (k, w.status(), w.licence, w.source.repository, str(w.path)) for k, w in WEIGHTS.items()
    ]
    if options.is_given("json"):
        console.print_json({"models": [dict(zip(header, row, strict=True)) for row in rows]})
    else:
        console.print_table(header, rows, n_labels=len(header))


@models.command()
@click.argument("names", nargs=-1)
def download(names: tuple[str, ...]) -> None:
    """Fetch networks now, so that later commands need no connection.

    NAMES are those of 'crossface models list', or hf:OWNER/REPO/FILE.onnx. The default is yunet
    and sface.
    """
    for name in names or DEFAULT_WEIGHTS:
        if name not in WEIGHTS and not name.startswith(PREFIX):
            raise unknown("network", name, [*WEIGHTS, "hf:OWNER/REPO/FILE.onnx"])
        print((WEIGHTS.get(name) or HubFile.parse(name).pinned()).fetch())


@cache.command()
@options.as_json
def show() -> None:
    """Say where the cache is and how large."""
    from crossface.features.cache import MAX_BYTES, cache_contents, cache_path

    (n_entries, n_bytes), path = cache_contents(), str(cache_path())
    size = f"{n_bytes / 1e6:,.0f} MB of at most {MAX_BYTES / 1e6:,.0f}"
    counts = {"path": path, "entries": n_entries, "bytes": n_bytes, "limit": MAX_BYTES}
    console.print_outcome(counts, f"{path}: {n_entries:,} entries, {size}")


@cache.command()
def clear() -> None:
    """Delete every cached feature, and any unfinished adaptation or grouping."""
    from crossface.features.cache import cache_path, clear_cache

    clear_cache()
    if work_folder().exists():
        shutil.rmtree(work_folder())
    print(f"Cleared {cache_path()}")


COMMANDS = demo, train, calibrate, extract, models, cache
