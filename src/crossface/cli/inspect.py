"""`crossface inspect`: see what a model makes of images, or what a model is."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from crossface.cli import options
from crossface.cli.output import check_sheet, print_json, print_table, printable, say
from crossface.errors import InputError

if TYPE_CHECKING:
    from crossface.inspection import InspectedImage
    from crossface.matcher import Matcher


@click.command()
@click.argument(
    "paths",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="IMAGE...|MODEL",
    help="Images, videos, folders or manifests; or one model.",
)
@click.option(
    "--model",
    type=options.PATH,
    metavar="MODEL",
    help="From 'train'. Default: the plain embedding.",
)
@click.option("--view", metavar="V", help="The images' view. Default: recognised.")
@click.option("-o", "--output", type=options.PATH, metavar="FILE.html", help="Write a sheet here.")
@options.as_json
def inspect(
    paths: tuple[Path, ...],
    model: Path | None,
    view: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Show each face of some images and how it is judged, or a model's views and thresholds."""
    from crossface.inspection import inspect_images, write_inspection
    from crossface.matcher import Matcher
    from crossface.model.model_file import is_model_file

    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} doesn't exist; name images, folders, manifests or a model")
    if any(path.is_file() and is_model_file(path) for path in paths):
        if paths[1:] or model or view or output:
            raise InputError("name a model alone, or name images and give it with --model")
        _show_model(Matcher.load(paths[0]), as_json)
        return
    if output:
        check_sheet("-o", output, paths)
    images = inspect_images(Matcher() if model is None else Matcher.load(model), paths, view)
    if output:
        write_inspection(images, output)
        say(f"Wrote {output}")
    if as_json:
        print_json({"results": list(map(_image_json, images))})
    else:
        _print_faces(images)


def _image_json(image: "InspectedImage") -> dict[str, Any]:
    faces = [
        {k: v for k, v in vars(face).items() if k != "crop"}
        | {"landmarks": face.landmarks.tolist()}
        for face in image.faces
    ]
    return {"image": image.name, "size": image.size, "declined": image.declined, "faces": faces}


def _print_faces(images: "list[InspectedImage]") -> None:
    rows = []
    for image in images:
        if image.declined:
            rows.append((image.name, "", "", "", "", "", f"can't be used: {image.declined}"))
        for number, face in enumerate(image.faces, 1):
            refused = [f"enroll would refuse it: {face.refused}"] * bool(face.refused)
            declined = [f"declined against a similar image: {face.declined}"] * bool(face.declined)
            rows.append(
                (
                    image.name,
                    f"{number}, {'used' if face.used else 'passed over'}",
                    face.view or "",
                    "" if face.quality is None else f"{face.quality:.2f}",
                    f"{face.eye_distance:.0f} px",
                    ",".join(map(str, face.box)),
                    "; ".join([*refused, *declined, *face.notes]),
                )
            )
    print_table(("Image", "Face", "View", "Quality", "Eyes", "Box", "Notes"), rows, n_labels=7)


def _show_model(matcher: "Matcher", as_json: bool) -> None:
    from dataclasses import asdict

    from crossface.inspection import cohorts_of, thresholds_of
    from crossface.metrics import one_in

    rows = thresholds_of(matcher) if matcher.model.calibrations else []
    account, cohorts = matcher.model.account, cohorts_of(matcher)
    if as_json:
        settings = {name: getattr(matcher, name) for name in ("method", "detector", "fast")}
        thresholds = [vars(row) | vars(row.threshold) for row in rows]
        about: dict[str, Any] = {
            "account": account and asdict(account),
            "fingerprint": matcher.fingerprint,
        }
        about["cohorts"] = [vars(each) for each in cohorts]
        print_json({"views": matcher.views, **settings, "thresholds": thresholds, **about})
        return
    *probe_views, gallery_view = matcher.views
    lines = [
        f"Probe view: {', '.join(probe_views)}. Gallery view: {gallery_view}.",
        # The last line counts the failed images, and a model file doesn't record those.
        *(account.lines()[:-1] if account else ["Untrained."]),
        f"Model {matcher.fingerprint[:12]}, with templates of {matcher.template_size:,} values.",
        "",
    ]
    print("\n".join(map(printable, lines)))
    print_table(
        ("Views", "Judged by", "FMR", "Basis", "Threshold", "Expected misses"),
        (
            (
                f"{row.probe_view} against {row.gallery_view}",
                "plain embedding" if row.plain or not account else "learnt space",
                one_in(row.fmr),
                row.threshold.basis,
                f"{row.threshold:.4g}",
                "unknown" if row.threshold.miss_rate is None else f"{row.threshold.miss_rate:.1%}",
            )
            for row in rows
        ),
        n_labels=4,
    )
    if cohorts:
        print()
        print_table(cohorts[0].HEADER, (each.cells() for each in cohorts))
