"""The commands that fill, search, change and serve a gallery."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import crossface
from crossface.cli import console, options
from crossface.errors import Failure, InputError, missing_extra

if TYPE_CHECKING:
    from crossface.gallery import Identification

gallery = click.Group("gallery", help="List, merge, rename, erase or re-enrol subjects.")


@click.command()
@options.gallery_file
@options.paths("images", "IMAGES_OR_DATA...", "Images, videos, folders, manifests or features.")
@options.path("--model", "MODEL", "The model for a new gallery.")
@options.text("--view", "V", "The images' view, or the one to take. Default: recognised.")
@options.text("--subject", "NAME", "Whom all the images show. Default: file names.")
@options.repeated("--meta", "KEY=VALUE", "Metadata to keep.")
@options.flag("--no-thumbnails", "Store no pictures. A gallery made so never does.")
@options.flag("--force", "Add a subject's images even if they don't agree.")
@options.flag("--all-faces", "Add everybody in every photo and video.")
@options.subject_pattern
@options.scheduler
@options.audited
def enroll(path: Path, model: Path | None, log: Path | None, **given: Any) -> None:
    """Add images to a gallery, making it if need be. Running it again adds nothing twice."""
    from crossface.gallery.database import discard_if_empty, holds_nothing

    metadata = dict(options.key_and_value("--meta", text) for text in given.pop("meta"))
    if not any(image.exists() for image in given["images"]):
        raise InputError(f"{given['images'][0]} doesn't exist; name images, folders or manifests")
    is_new, thumbnails = holds_nothing(path), not given.pop("no_thumbnails")
    matcher = model or (crossface.Matcher() if is_new else None)
    try:
        gallery = crossface.Gallery(path, matcher, thumbnails=thumbnails, log=log)
        done = gallery.enroll(metadata=metadata, **given)
    except BaseException:
        if is_new:
            discard_if_empty(path)
        raise
    console.say_failures(done.failures)
    console.say_notes(done.notes)
    held, n_failed = gallery.info(), len(done.failures)
    counts = {"n_subjects": held.n_subjects, "n_templates": held.n_templates}
    added = console.counted(done.added, "face" if given["all_faces"] else "image")
    templates = (
        f"{console.counted(held.n_templates, 'template')} ({console.by_view(held.templates)})"
    )
    console.print_outcome(
        console.with_codes(asdict(done)) | counts | vars(gallery.provenance()),
        f"Added {added}; {done.already_enrolled:,} already enrolled, {n_failed:,} left out.",
        f"{path} holds {console.counted(held.n_subjects, 'subject')} and {templates}.",
        *[f"The gallery view is {held.gallery_view}."] * held.trained,
    )


@click.command()
@options.gallery_file
@options.paths("probes", "PROBE...", "Images, videos, folders or manifests.")
@options.text("--top", "N", "How many candidates to list.", default=10)
@options.repeated(
    "--where", "KEY=VALUE", "Search only images with this metadata, or a key's other value."
)
@options.view
@options.text("--fpir", "RATE", "How often a stranger may be called a match.", default=0.01)
@options.flag("--all-faces", "Search every face of each image.")
@options.flag("--same-person", "Pool all the probes into one.")
@options.force_set
@options.path("--html", "FILE", "Write the candidate sheet here.")
@options.audited
def identify(path: Path, probes: Any, html: Path | None, log: Path | None, **given: Any) -> None:
    """Rank a gallery's subjects for each probe, and say whether the first is a match.

    A video gives a probe for each person in it.
    """
    from crossface.gallery.identification import shared_notes
    from crossface.gallery.sheets import write_sheet

    wanted: dict[str, list[str]] = {}
    for key, value in (options.key_and_value("--where", text) for text in given.pop("where")):
        wanted.setdefault(key, []).append(value)
    same_person, force = given.pop("same_person"), given.pop("force")
    if same_person and given["all_faces"]:
        raise InputError("one image's faces aren't one person; give --all-faces or --same-person")
    if html:
        console.check_sheet("--html", html, [path, *probes])
    probes = crossface.FaceSet(probes, force=force) if same_person else probes
    gallery = crossface.Gallery(path, log=log)
    answers = gallery.identify_all(probes, where=wanted, thumbnails=bool(html), **given)
    searched = [answer for answer in answers if not isinstance(answer, Failure)]
    failures = [answer for answer in answers if isinstance(answer, Failure)]
    console.say_failures(failures)
    shared = shared_notes(searched)
    own = (note.about(each.probe) for each in searched for note in each.notes if note not in shared)
    console.say_notes([*shared, *own])
    seen = {
        name: [each.metadata for each in gallery.images(name) if "n_faces" in each.metadata]
        for name in {answer.match for answer in searched if answer.match}
    }
    if options.is_given("json"):
        results = [_as_json(a) | {"seen_in": seen.get(a.match or "", [])} for a in searched]
        provenance = vars(searched[0].provenance)
        console.print_json(
            {"results": results, "failures": list(map(asdict, failures)), **provenance}
        )
    else:
        _print_tables(searched, seen)
    if html:
        write_sheet(answers, html, gallery)
        console.say(f"Wrote {html}")


def _as_json(answer: "Identification") -> dict[str, Any]:
    def without_faces(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        hidden = "thumbnail", "thumbnails", "landmarks"
        return {name: value for name, value in fields if name not in hidden}

    entry = console.with_codes(asdict(answer, dict_factory=without_faces))
    origin = entry.pop("origin") or {}
    return entry | {name: value for name, value in origin.items() if value is not None}


def _print_tables(answers: "list[Identification]", seen: dict[str, list[dict[str, Any]]]) -> None:
    from crossface.model.scoring import SOURCES
    from crossface.vision.video import clock

    n_templates, where = answers[0].n_templates, answers[0].provenance.where or {}
    only = " and ".join(f"{key}={' or '.join(values)}" for key, values in where.items())
    searched = f"Searched {console.counted(n_templates, 'template')} at FPIR {answers[0].fpir:g}."
    console.print_lines(
        searched + f" Only where {only}." * bool(only) if n_templates else "The gallery is empty."
    )
    for answer in answers:
        verdict = "no match" if answer.match is None else f"match: {answer.match}"
        console.print_lines("", f"{answer.probe} ({answer.view}): {verdict}")
        for first in answer.candidates[:1]:
            needed = answer.thresholds[first.view]
            print(f"A match needs {needed:.3f}. Evidence: {SOURCES[first.evidence]}.")
        if answer.origin and (facts := answer.origin.facts()):
            print("; ".join(map(" ".join, facts.items())).capitalize())
        rows = [
            (str(c.rank), c.subject, c.view, f"{c.score:.3f}", *console.odds_of(c), "yes" * c.match)
            for c in answer.candidates
        ]
        if rows:
            console.print_table(
                ("Rank", "Subject", "View", "Score", "Est. FMR", "LR", "Match"), rows, 3
            )
        for each in seen.get(answer.match or "", []):
            times = [clock(each[key]) for key in ("first_time", "last_time") if key in each]
            when = f", {' to '.join(times)}" * bool(times)
            console.print_lines(f"Seen in {each.get('file')}{when}, box {each.get('box')}")


@gallery.command("list")
@options.gallery_file
@options.as_json
def list_subjects(path: Path) -> None:
    """List the subjects, with their templates and metadata."""
    subjects = crossface.Gallery(path).subjects()
    if options.is_given("json"):
        console.print_json({"subjects": [vars(subject) for subject in subjects]})
        return
    notes = (", ".join(f"{k}={v}" for k, v in each.metadata.items()) for each in subjects)
    rows = ((each.name, console.by_view(each.templates), next(notes)) for each in subjects)
    console.print_table(("Subject", "Templates", "Metadata"), rows, n_labels=3)


@gallery.command()
@options.gallery_file
@click.argument("subjects", nargs=-1, required=True, metavar="SUBJECT...", help="Whom to erase.")
@options.audited
def remove(path: Path, subjects: tuple[str, ...], log: Path | None) -> None:
    """Erase subjects: their names, templates, thumbnails, paths and metadata."""
    from crossface.tables import tidy

    n_templates = crossface.Gallery(path, log=log).remove(*subjects)
    erased = (
        console.counted(len(set(map(tidy, subjects))), "subject"),
        console.counted(n_templates, "template"),
    )
    console.print_outcome({"removed": n_templates}, f"Erased {', '.join(erased)}.")


@gallery.command()
@options.gallery_file
@options.as_json
def duplicates(path: Path) -> None:
    """List the pairs of subjects who seem to be one person, surest first."""
    found = (opened := crossface.Gallery(path)).duplicates()
    if options.is_given("json"):
        console.print_json({"results": list(map(asdict, found)), **vars(opened.provenance())})
    elif found:
        rows = ((*each.subjects, f"{each.score:.3f}") for each in found)
        console.print_table(("Subject", "Seems to be", "Score"), rows, n_labels=2)
    else:
        print("No two subjects seem to be one person.")


@gallery.command()
@options.gallery_file
@click.argument("keep", metavar="KEEP", help="The name that stays.")
@click.argument("others", nargs=-1, required=True, metavar="OTHER...", help="Their other names.")
@options.flag("--force", "Merge them even if their images don't agree.")
@options.audited
def merge(path: Path, keep: str, others: tuple[str, ...], force: bool, log: Path | None) -> None:
    """Make several subjects one. It can't be undone."""
    n_moved = crossface.Gallery(path, log=log).merge(keep, *others, force=force)
    console.print_outcome(
        {"moved": n_moved}, f"Moved {console.counted(n_moved, 'template')} to {keep}."
    )


@gallery.command()
@options.gallery_file
@click.argument("old", metavar="OLD", help="The subject's name.")
@click.argument("new", metavar="NEW", help="A name that nobody else has.")
@options.audited
def rename(path: Path, old: str, new: str, log: Path | None) -> None:
    """Give a subject another name."""
    crossface.Gallery(path, log=log).rename(old, new)
    console.print_outcome({"subject": new}, f"Renamed {old} to {new}.")


@gallery.command()
@options.gallery_file
@options.flag("--check", "Read the whole file to find damage.")
@options.as_json
def info(path: Path, check: bool) -> None:
    """Say what a gallery holds."""
    opened = crossface.Gallery(path)
    if check:
        opened.check()
    held = opened.info()
    if options.is_given("json"):
        console.print_json(asdict(held))
        return
    kind = "trained" if held.trained else "untrained"
    rows = [
        ("Subjects", f"{held.n_subjects:,}"),
        ("Templates", console.by_view(held.templates) or "0"),
        ("Probe view", ", ".join(opened.matcher.views[:-1])),
        ("Gallery view", held.gallery_view),
        ("Model", f"{held.model[:12]} ({kind})"),
        ("Template", f"{held.template_size:,} × {held.template_dtype}"),
        ("Thumbnails", "stored" if held.thumbnails else "not stored"),
        ("File", f"{held.file_bytes / 1e6:,.1f} MB{', no damage found' * check}"),
    ]
    console.print_table(("Gallery", str(path)), rows, n_labels=2)


@gallery.command()
@options.gallery_file
@options.path("--model", "MODEL", "The new model.", required=True)
@options.scheduler
@options.audited
def reenroll(path: Path, model: Path, log: Path | None) -> None:
    """Move to a new model, from the stored paths. Nothing changes if an image is missing."""
    n_templates = crossface.Gallery(path, log=log).reenroll(model)
    console.print_outcome(
        {"reenrolled": n_templates},
        f"Re-enrolled {console.counted(n_templates, 'image')} under the new model.",
    )


@click.command()
@options.paths("path", "GALLERY_OR_MODEL", "A model alone only verifies.")
@options.text(
    "--host", "ADDRESS", "Where to listen. Beyond loopback needs a token.", default="127.0.0.1"
)
@options.text("--port", "PORT", "0 takes a free one.", type=click.IntRange(0, 65535), default=8000)
@options.text(
    "--token", "TOKEN", "What clients must send. Prefer CROSSFACE_TOKEN.", envvar="CROSSFACE_TOKEN"
)
@options.text(
    "--search-token",
    "TOKEN",
    "A second token, which can search but change nothing.",
    envvar="CROSSFACE_SEARCH_TOKEN",
)
@options.repeated("--allow-host", "NAME", "Another name that clients use for this server.", "names")
@options.log
def serve(path: Path, host: str, port: int, log: Path | None, **access: Any) -> None:
    """Serve a page and a JSON API, to search a gallery or to verify with a model."""
    try:
        from crossface.server import Access, serve
    except ModuleNotFoundError as error:
        raise missing_extra("crossface serve", "serve") from error

    def announce(address: str) -> None:
        console.say(f"Serving {path} at {address} (Ctrl-C stops it)")

    serve(path, host, port, Access(host, **access), announce, log)


COMMANDS = enroll, identify, gallery, serve
