"""`crossface group`: say which faces are one person."""

from dataclasses import asdict, replace
from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import check_sheet, counted, print_json, print_table, say, say_failures
from crossface.errors import InputError


@click.command()
@click.argument(
    "files",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="FILES...",
    help="Photos, group photos, videos, folders or manifests.",
)
@click.option("--model", type=options.PATH, metavar="MODEL", help="Default: the plain embedding.")
@click.option("--view", metavar="V", help="The images' view. Default: recognised.")
@click.option(
    "-o", "--output", type=options.PATH, metavar="FILE.csv", help="Write a manifest here."
)
@click.option("--html", type=options.PATH, metavar="FILE", help="Write a sheet of the people here.")
@options.as_json
def group(
    files: tuple[Path, ...],
    model: Path | None,
    view: str | None,
    output: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Say which faces of some photos and videos are one person. Run it again to resume."""
    from crossface.files.atomic import check_output
    from crossface.gallery import write_groups
    from crossface.matcher import Grouping, Matcher

    inputs = [*files, *filter(None, [model])]
    if html:
        check_sheet("--html", html, inputs)
    if output:
        check_output(output, inputs)
        if output.suffix.lower() != ".csv":
            raise InputError(f"-o {output} isn't a manifest's name; end it in .csv")
    matcher = Matcher.load(model) if model else Matcher()
    found = matcher.group(files, view, thumbnails=bool(html))
    starts = {each.absolute(): each for path in files for each in (path.parent, path)}
    faces = [replace(f, name=_as_given(f.path, starts)) if f.path else f for f in found.results]
    found = Grouping(faces, found.failures)
    say_failures(found.failures)
    if as_json:
        hidden = "origin", "landmarks", "path", "thumbnails", "scene"
        fields = (vars(face) | vars(face.origin) for face in faces)
        results = [
            {k: v for k, v in each.items() if k not in hidden and v is not None} for each in fields
        ]
        failures = list(map(asdict, found.failures))
        print_json({"results": results, "failures": failures, **vars(matcher.provenance())})
    else:
        rows = (
            (str(face.group), face.name, *(face.origin.facts().get(k, "") for k in ("box", "seen")))
            for face in sorted(faces, key=lambda face: face.group)
        )
        print_table(("Person", "File", "Box", "Seen"), rows, n_labels=4)
    if output:
        found.write_manifest(output)
    if html:
        write_groups(found, html)
    wrote = " and ".join(map(str, filter(None, (output, html))))
    say(
        f"{counted(len(faces), 'face')} in {counted(len(found.people), 'group')}."
        + f" Wrote {wrote}" * bool(wrote)
    )


def _as_given(file: Path, starts: dict[Path, Path]) -> str:
    """A file's path, starting as the path that it was found through does."""
    start = next((each for each in (file, *file.parents) if each in starts), None)
    return str(starts[start] / file.relative_to(start) if start else file)
