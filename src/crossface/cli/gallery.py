"""`crossface gallery`: look into a gallery, erase from it, and move it to a new model."""

from dataclasses import asdict
from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import by_view, counted, print_json, print_table, printable

gallery = click.Group("gallery", help="List, merge, rename, erase or re-enrol subjects.")


@gallery.command("list")
@options.gallery_file
@options.as_json
def list_subjects(path: Path, as_json: bool) -> None:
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


@gallery.command()
@options.gallery_file
@click.argument("subjects", nargs=-1, required=True, metavar="SUBJECT...", help="Whom to erase.")
@options.log
@options.case
@options.as_json
def remove(path: Path, subjects: tuple[str, ...], log: Path | None, as_json: bool) -> None:
    """Erase subjects: their names, templates, thumbnails, paths and metadata."""
    from crossface.files.tables import tidy
    from crossface.gallery import Gallery

    n_subjects, n_templates = (
        len(set(map(tidy, subjects))),
        Gallery(path, log=log).remove(*subjects),
    )
    if as_json:
        print_json({"removed": n_templates})
    else:
        print(f"Erased {counted(n_subjects, 'subject')}, {counted(n_templates, 'template')}.")


@gallery.command()
@options.gallery_file
@options.as_json
def duplicates(path: Path, as_json: bool) -> None:
    """List the pairs of subjects who seem to be one person, surest first."""
    from crossface.gallery import Gallery

    found = (opened := Gallery(path)).duplicates()
    if as_json:
        print_json({"results": list(map(asdict, found)), **vars(opened.provenance())})
    elif found:
        rows = ((*each.subjects, f"{each.score:.3f}") for each in found)
        print_table(("Subject", "Seems to be", "Score"), rows, n_labels=2)
    else:
        print("No two subjects seem to be one person.")


@gallery.command()
@options.gallery_file
@click.argument("keep", metavar="KEEP", help="The name that stays.")
@click.argument("others", nargs=-1, required=True, metavar="OTHER...", help="Their other names.")
@click.option("--force", is_flag=True, help="Merge them even if their images don't agree.")
@options.log
@options.case
@options.as_json
def merge(
    path: Path, keep: str, others: tuple[str, ...], force: bool, log: Path | None, as_json: bool
) -> None:
    """Make several subjects one. It can't be undone."""
    from crossface.gallery import Gallery

    n_moved = Gallery(path, log=log).merge(keep, *others, force=force)
    if as_json:
        print_json({"moved": n_moved})
    else:
        print(printable(f"Moved {counted(n_moved, 'template')} to {keep}."))


@gallery.command()
@options.gallery_file
@click.argument("old", metavar="OLD", help="The subject's name.")
@click.argument("new", metavar="NEW", help="A name that nobody else has.")
@options.log
@options.case
@options.as_json
def rename(path: Path, old: str, new: str, log: Path | None, as_json: bool) -> None:
    """Give a subject another name."""
    from crossface.gallery import Gallery

    Gallery(path, log=log).rename(old, new)
    if as_json:
        print_json({"subject": new})
    else:
        print(printable(f"Renamed {old} to {new}."))


@gallery.command()
@options.gallery_file
@click.option("--check", is_flag=True, help="Read the whole file to find damage.")
@options.as_json
def info(path: Path, check: bool, as_json: bool) -> None:
    """Say what a gallery holds."""
    from crossface.gallery import Gallery

    opened = Gallery(path)
    if check:
        opened.check()
    held = opened.info()
    if as_json:
        print_json(asdict(held))
        return
    kind = "trained" if held.trained else "untrained"
    rows = [
        ("Subjects", f"{held.n_subjects:,}"),
        ("Templates", by_view(held.templates) or "0"),
        ("Probe view", ", ".join(opened.matcher.views[:-1])),
        ("Gallery view", held.gallery_view),
        ("Model", f"{held.model[:12]} ({kind})"),
        ("Template", f"{held.template_size:,} × {held.template_dtype}"),
        ("Thumbnails", "stored" if held.thumbnails else "not stored"),
        ("File", f"{held.file_bytes / 1e6:,.1f} MB{', no damage found' * check}"),
    ]
    print_table(("Gallery", str(path)), rows, n_labels=2)


@gallery.command()
@options.gallery_file
@click.option("--model", type=options.PATH, required=True, metavar="MODEL", help="The new model.")
@options.scheduler
@options.log
@options.case
@options.as_json
def reenroll(
    path: Path, model: Path, scheduler: str | None, log: Path | None, as_json: bool
) -> None:
    """Move to a new model, from the stored paths. Nothing changes if an image is missing."""
    from crossface.gallery import Gallery
    from crossface.parallel import cluster

    opened = Gallery(path, log=log)
    with cluster(scheduler):
        n_templates = opened.reenroll(model)
    if as_json:
        print_json({"reenrolled": n_templates})
    else:
        print(f"Re-enrolled {counted(n_templates, 'image')} under the new model.")
