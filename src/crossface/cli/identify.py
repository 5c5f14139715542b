"""`crossface identify`: search a gallery."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from crossface.cli import options
from crossface.cli.output import (
    check_sheet,
    counted,
    print_json,
    print_table,
    printable,
    say,
    say_failures,
    say_notes,
    with_codes,
)
from crossface.errors import Failure, InputError

if TYPE_CHECKING:
    from crossface.gallery import Identification


@click.command()
@options.gallery_file
@click.argument(
    "probes",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="PROBE...",
    help="Images, videos, folders or manifests.",
)
@click.option("--top", type=int, default=10, metavar="N", help="How many candidates to list.")
@click.option(
    "--where",
    multiple=True,
    metavar="KEY=VALUE",
    help="Search only images with this metadata. Repeatable; one key's values are alternatives.",
)
@click.option("--view", metavar="V", help="The probes' view. Default: recognised.")
@click.option(
    "--fpir",
    type=float,
    default=0.01,
    metavar="RATE",
    help="How often a stranger may be called a match.",
)
@click.option("--all-faces", is_flag=True, help="Search every face of each image.")
@click.option("--same-person", is_flag=True, help="Pool all the probes into one.")
@options.force_set
@click.option("--html", type=options.PATH, metavar="FILE", help="Write the candidate sheet here.")
@options.log
@options.case
@options.as_json
def identify(
    path: Path,
    probes: tuple[Path, ...],
    top: int,
    where: tuple[str, ...],
    view: str | None,
    fpir: float,
    all_faces: bool,
    same_person: bool,
    force: bool,
    html: Path | None,
    log: Path | None,
    as_json: bool,
) -> None:
    """Rank a gallery's subjects for each probe, and say whether the first is a match.

    A video gives a probe for each person in it.
    """
    from crossface import FaceSet
    from crossface.gallery import Gallery, write_sheet
    from crossface.gallery.candidates import shared_notes

    wanted: dict[str, list[str]] = {}
    for key, value in (options.key_and_value("--where", text) for text in where):
        wanted.setdefault(key, []).append(value)
    if all_faces and same_person:
        raise InputError(
            "the faces of one image aren't one person; give --all-faces or --same-person"
        )
    if html:
        check_sheet("--html", html, [path, *probes])
    gallery = Gallery(path, log=log)
    answers = gallery.identify_all(
        FaceSet(probes, force=force) if same_person else probes,
        all_faces=all_faces,
        view=view,
        top=top,
        fpir=fpir,
        where=wanted,
        thumbnails=html is not None,
    )
    searched = [answer for answer in answers if not isinstance(answer, Failure)]
    failures = [answer for answer in answers if isinstance(answer, Failure)]
    say_failures(failures)
    shared = shared_notes(searched)
    own = (note.about(each.probe) for each in searched for note in each.notes if note not in shared)
    say_notes([*shared, *own])
    seen = {
        name: [each.metadata for each in gallery.images(name) if "n_faces" in each.metadata]
        for name in {answer.match for answer in searched if answer.match}
    }
    if as_json:
        results = [
            _as_json(each) | {"seen_in": seen.get(each.match or "", [])} for each in searched
        ]
        provenance = vars(searched[0].provenance)
        print_json({"results": results, "failures": list(map(asdict, failures)), **provenance})
    else:
        _print_tables(searched, seen)
    if html:
        write_sheet(answers, html, gallery)
        say(f"Wrote {html}")


def _as_json(answer: "Identification") -> dict[str, Any]:
    def without_faces(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        hidden = "thumbnail", "thumbnails", "landmarks"
        return {name: value for name, value in fields if name not in hidden}

    entry = with_codes(asdict(answer, dict_factory=without_faces))
    origin = entry.pop("origin") or {}
    return entry | {name: value for name, value in origin.items() if value is not None}


def _print_tables(answers: "list[Identification]", seen: dict[str, list[dict[str, Any]]]) -> None:
    from crossface.model.scores import SOURCES
    from crossface.odds import one_in, ratio_text
    from crossface.vision.video import clock

    searched = (
        f"Searched {counted(answers[0].n_templates, 'template')} at FPIR {answers[0].fpir:g}."
    )
    if where := answers[0].provenance.where:
        only = " and ".join(f"{key}={' or '.join(values)}" for key, values in where.items())
        searched += printable(f" Only where {only}.")
    print(searched if answers[0].n_templates else "The gallery is empty.")
    for answer in answers:
        verdict = "no match" if answer.match is None else f"match: {answer.match}"
        print("\n" + printable(f"{answer.probe} ({answer.view}): {verdict}"))
        for first in answer.candidates[:1]:
            needed = answer.thresholds[first.view]
            print(f"A match needs {needed:.3f}. Evidence: {SOURCES[first.evidence]}.")
        if answer.origin and (facts := answer.origin.facts()):
            print("; ".join(map(" ".join, facts.items())).capitalize())
        rows = [
            (
                str(c.rank),
                c.subject,
                c.view,
                f"{c.score:.3f}",
                one_in(c.estimated_fmr, c.fmr_bound),
                ratio_text(c.likelihood_ratio, c.ratio_bound),
                "yes" * c.match,
            )
            for c in answer.candidates
        ]
        if rows:
            print_table(
                ("Rank", "Subject", "View", "Score", "Est. FMR", "LR", "Match"), rows, n_labels=3
            )
        for each in seen.get(answer.match or "", []):
            times = [clock(each[key]) for key in ("first_time", "last_time") if key in each]
            when = f", {' to '.join(times)}" * bool(times)
            print(printable(f"Seen in {each.get('file')}{when}, box {each.get('box')}"))
