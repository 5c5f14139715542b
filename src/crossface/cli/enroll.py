"""`crossface enroll`: add images to a gallery."""

from dataclasses import asdict
from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import (
    by_view,
    counted,
    print_json,
    printable,
    say_failures,
    say_notes,
    with_codes,
)
from crossface.errors import InputError


@click.command()
@options.gallery_file
@click.argument(
    "images",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="IMAGES_OR_DATA...",
    help="Images, videos of one person, folders, manifests or saved features.",
)
@click.option("--model", type=options.PATH, metavar="MODEL", help="The model for a new gallery.")
@click.option(
    "--view", metavar="V", help="The images' view, or the one to take. Default: recognised."
)
@click.option("--subject", metavar="NAME", help="Whom all the images show. Default: file names.")
@click.option("--meta", multiple=True, metavar="KEY=VALUE", help="Metadata to keep. Repeatable.")
@click.option(
    "--no-thumbnails", is_flag=True, help="Store no pictures. A gallery made so never does."
)
@click.option("--force", is_flag=True, help="Add a subject's images even if they don't agree.")
@click.option("--all-faces", is_flag=True, help="Add everybody in every photo and video.")
@options.subject_pattern
@options.scheduler
@options.log
@options.case
@options.as_json
def enroll(
    path: Path,
    images: tuple[Path, ...],
    model: Path | None,
    view: str | None,
    subject: str | None,
    meta: tuple[str, ...],
    no_thumbnails: bool,
    force: bool,
    all_faces: bool,
    subject_pattern: str | None,
    scheduler: str | None,
    log: Path | None,
    as_json: bool,
) -> None:
    """Add images to a gallery, making it if need be. Running it again adds nothing twice."""
    from crossface.gallery import Gallery
    from crossface.gallery.database import discard_if_empty, holds_nothing
    from crossface.matcher import Matcher
    from crossface.parallel import cluster

    metadata = dict(options.key_and_value("--meta", text) for text in meta)
    if not any(image.exists() for image in images):
        raise InputError(f"{images[0]} doesn't exist; name image files, folders or manifests")
    is_new = holds_nothing(path)
    matcher = model or (Matcher() if is_new else None)
    try:
        gallery = Gallery(path, matcher, thumbnails=not no_thumbnails, log=log)
        with cluster(scheduler):
            done = gallery.enroll(
                images,
                subject,
                view=view,
                metadata=metadata,
                subject_pattern=subject_pattern,
                force=force,
                all_faces=all_faces,
            )
    except BaseException:
        if is_new:
            discard_if_empty(path)
        raise
    say_failures(done.failures)
    say_notes(done.notes)
    held = gallery.info()
    if as_json:
        counts = {"n_subjects": held.n_subjects, "n_templates": held.n_templates}
        print_json(with_codes(asdict(done)) | counts | vars(gallery.provenance()))
        return
    added = counted(done.added, "face" if all_faces else "image")
    n_failed = len(done.failures)
    print(f"Added {added}; {done.already_enrolled:,} already enrolled, {n_failed:,} left out.")
    templates = f"{counted(held.n_templates, 'template')} ({by_view(held.templates)})"
    print(printable(f"{path} holds {counted(held.n_subjects, 'subject')} and {templates}."))
    if held.trained:
        print(printable(f"The gallery view is {held.gallery_view}."))
