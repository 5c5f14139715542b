"""`crossface gallery`: look into a gallery, erase from it, and move it to a new model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from crossface.cli.options import Json, Scheduler
from crossface.cli.output import print_json, print_table

GalleryFile = Annotated[Path, Argument(metavar="GALLERY", help="The gallery's file.")]

app = Typer(help="List, erase or re-enrol a gallery's subjects.", no_args_is_help=True)


def counted(count: int, noun: str) -> str:
    """Such as "1 image" or "2 images"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def by_view(counts: dict[str, int]) -> str:
    """Such as "2 photo, 1 sketch"."""
    return ", ".join(f"{count:,} {view}" for view, count in counts.items())


@app.command("list")
def list_subjects(path: GalleryFile, as_json: Json = False) -> None:
    """List the subjects, with their templates and metadata."""
    from crossface.gallery import Gallery

    subjects = Gallery(path).subjects()
    if as_json:
        print_json({"subjects": [vars(subject) for subject in subjects]})
        return
    rows = (
        (
            each.name,
            by_view(each.templates),
            ", ".join(f"{k}={v}" for k, v in each.metadata.items()),
        )
        for each in subjects
    )
    print_table(("Subject", "Templates", "Metadata"), rows, n_labels=3)


@app.command()
def remove(
    path: GalleryFile,
    subjects: Annotated[list[str], Argument(metavar="SUBJECT...", help="Whom to erase.")],
    as_json: Json = False,
) -> None:
    """Erase subjects: their names, templates, thumbnails, paths and metadata."""
    from crossface.gallery import Gallery

    n_templates = Gallery(path).remove(*subjects)
    if as_json:
        print_json({"removed": n_templates})
    else:
        print(
            f"Erased {counted(len(set(subjects)), 'subject')}, {counted(n_templates, 'template')}."
        )


@app.command()
def info(
    path: GalleryFile,
    check: Annotated[bool, Option("--check", help="Read the whole file to find damage.")] = False,
    as_json: Json = False,
) -> None:
    """Say what a gallery holds."""
    from crossface.gallery import Gallery

    gallery = Gallery(path)
    if check:
        gallery.check()
    held = gallery.info()
    if as_json:
        print_json(asdict(held))
        return
    kind = "trained" if held.trained else "untrained, so thresholds aren't calibrated"
    rows = [
        ("Subjects", f"{held.n_subjects:,}"),
        ("Templates", by_view(held.templates) or "0"),
        ("Probe view", held.probe_view),
        ("Gallery view", held.gallery_view),
        ("Model", f"{held.model[:12]} ({kind})"),
        ("Template", f"{held.template_size:,} × {held.template_dtype}"),
        ("Thumbnails", "stored" if held.thumbnails else "not stored"),
        ("File", f"{held.file_bytes / 1e6:,.1f} MB{', no damage found' * check}"),
    ]
    print_table(("Gallery", str(path)), rows, n_labels=2)


@app.command()
def reenroll(
    path: GalleryFile,
    model: Annotated[Path, Option("--model", metavar="MODEL", help="The new model.")],
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Move to a new model, from the stored paths. Nothing changes if an image is missing."""
    from crossface.gallery import Gallery
    from crossface.parallel import cluster

    gallery = Gallery(path)
    with cluster(scheduler):
        n_templates = gallery.reenroll(model)
    if as_json:
        print_json({"reenrolled": n_templates})
    else:
        print(f"Re-enrolled {counted(n_templates, 'image')} under the new model.")
