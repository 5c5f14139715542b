"""The commands that compare or show faces without a gallery."""

import os
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import crossface
from crossface.cli import console, options
from crossface.errors import InputError
from crossface.files import check_output
from crossface.log import Log, Provenance
from crossface.odds import one_in
from crossface.runtime.weights import DEFAULT_WEIGHTS, WEIGHTS

if TYPE_CHECKING:
    from crossface.inspection import InspectedImage
    from crossface.matcher import Decision, Matcher

_PAIR_COLUMNS = """verdict score threshold estimated_fmr fmr_bound likelihood_ratio ratio_bound
    evidence probe_view gallery_view reason"""


@click.command()
@options.paths("probe", "PROBE_IMAGE", "The sketch, say.", required=False)
@options.paths("other", "GALLERY_IMAGE", "The photo, say.", required=False)
@options.text("--subject", "NAME", "Verify against this subject; GALLERY_IMAGE is a gallery.")
@options.path("--pairs", "TABLE", "Verify every row of a table with the columns probe and gallery.")
@options.path("-o --output", "FILE.csv", "Write --pairs' results here.")
@options.model
@options.text("--fmr", "RATE", "The false match rate to allow.", default=0.001)
@options.text("--probe-view", "V", "The first image's view. Default: recognised.")
@options.text("--gallery-view", "V", "The second image's view. Default: recognised.")
@options.force_set
@options.audited
def verify(probe: Path | None, other: Path | None, model: Path | None, **given: Any) -> None:
    """Decide whether two images show one person. Exits with 1 if they don't.

    Either may be a video of one person, or a folder of one person's images, which are pooled.
    """
    # The default networks are hashed on another core, while this one imports the libraries.
    threading.Thread(target=_check_networks).start()
    subject, pairs, output, force, log = map(
        given.pop, ("subject", "pairs", "output", "force", "log")
    )
    if pairs and not (probe or subject):
        _verify_pairs(pairs, model, output, Log(log), given)
        return
    if probe is None or other is None or pairs or output:
        raise click.UsageError("Give PROBE_IMAGE and GALLERY_IMAGE, or else --pairs and any -o.")
    first, second = (
        crossface.FaceSet(each, str(each), force) if force or os.path.isdir(each) else each  # noqa: PTH112
        for each in (probe, other)
    )
    if subject is None:
        matcher, record = options.matcher_in(model), Log(log)
        with record.attempt("verify", lambda: Provenance(matcher.fingerprint)):
            decision = matcher.verify(first, second, **given)
        if log or options.is_given("json"):  # The fingerprint is slow to compute.
            decision = replace(decision, provenance=(provenance := Provenance(matcher.fingerprint)))
            record.write("verify", provenance, decision.log_line())
    elif model or given["gallery_view"]:
        raise InputError("a gallery has its model and views; leave out --model and --gallery-view")
    else:
        matcher = (gallery := crossface.Gallery(other, log=log)).matcher
        decision = gallery.verify(first, subject, fmr=given["fmr"], view=given["probe_view"])
    _print_decision(decision, given["fmr"], matcher.trained)
    console.say_notes(decision.notes)
    if not decision:
        raise SystemExit(1)


def _print_decision(decision: "Decision", fmr: float, has_views: bool) -> None:
    from crossface.model.scoring import SOURCES

    threshold, (estimated, ratio) = decision.threshold, console.odds_of(decision)
    about = {"fmr": fmr, "basis": threshold.basis, "miss_rate": threshold.miss_rate}
    qualities = (
        f"{q:.2f}" if q else "unknown" for q in (decision.probe_quality, decision.gallery_quality)
    )
    console.print_outcome(
        options.is_given("json")
        and console.with_codes(vars(decision)) | about | vars(decision.provenance),
        "match" if decision else "no match",
        *[f"views      {decision.probe_view} against {decision.gallery_view}"] * has_views,
        f"quality    {' and '.join(qualities)}",
        f"score      {decision.score:.4g} (estimated FMR {estimated})",
        *[f"LR         {ratio} (one person against two)"] * bool(ratio),
        f"threshold  {threshold:.4g} (FMR {one_in(fmr)}; {threshold.describe()})",
        f"evidence   {SOURCES[decision.evidence]}",
    )


def _check_networks() -> None:
    # Whatever is wrong with a file is reported when it is needed.
    with suppress(OSError):
        for name in DEFAULT_WEIGHTS:
            WEIGHTS[name].status()


def _verify_pairs(
    path: Path, model: Path | None, output: Path | None, log: Log, given: Any
) -> None:
    """Print or write a verdict on each pair of a table."""
    from crossface.datasets.manifest import SIDES, read_pairs
    from crossface.matcher import Decision
    from crossface.tables import write_table

    pairs = read_pairs(path)
    if output:
        images = {s.image for pair in pairs.samples for s in pair if isinstance(s.image, Path)}
        check_output(output, [path, *filter(None, [model, log.path]), *images])
    provenance = Provenance((matcher := options.matcher_in(model)).fingerprint)
    with log.attempt("verify", lambda: provenance):
        outcomes = matcher.verify_pairs(pairs, **given)
    log.write("verify", provenance, *(each.log_line() for each in outcomes))
    results, cells = [], []
    for (first, second), each in zip(pairs.samples, outcomes, strict=True):
        verdict = "match" if each else "no match" if isinstance(each, Decision) else "declined"
        row: dict[str, Any] = {"probe": first.name, "gallery": second.name, "verdict": verdict}
        if isinstance(each, Decision):
            cells.append(
                [*row.values(), f"{each.score: .3f}", *console.odds_of(each), each.evidence]
            )
            fields = vars(each) | {"basis": each.threshold.basis, "reason": None, "code": None}
        else:
            cells.append([*row.values(), "", "", "", "", str(each)])
            fields = dict.fromkeys([*Decision.__dataclass_fields__, "basis"])
            fields |= {"match": False, "notes": [], "reason": str(each), "code": each.code}
        results.append(row | console.with_codes(fields))
    if output:
        ours, table = [*SIDES, *_PAIR_COLUMNS.split()], pairs.table
        others = [c for c in table.columns if c and c not in ours and table.columns.count(c) == 1]
        rows = zip(results, *map(table.text, others), strict=True)
        write_table(output, ours + others, ([*map(row.get, ours), *more] for row, *more in rows))
    if options.is_given("json"):
        console.print_json({"results": results, "fmr": given["fmr"], **vars(provenance)})
    elif not output:
        header = "Probe", "Gallery", "Verdict", "Score", "Est. FMR", "LR", "Evidence", "Reason"
        console.print_table(header, cells, n_labels=len(header))
    console.say_notes(note for result in results for note in result["notes"])
    counts = Counter(result["verdict"] for result in results)
    tally = ", ".join(f"{counts[each]:,} {each}" for each in ("match", "no match", "declined"))
    console.say(f"At FMR {one_in(given['fmr'])}: {tally}." + (f" Wrote {output}" if output else ""))


@click.command()
@options.paths("files", "FILES...", "Photos, group photos, videos, folders or manifests.")
@options.model
@options.view
@options.path("-o --output", "FILE.csv", "Write a manifest here.")
@options.path("--html", "FILE", "Write a sheet of the people here.")
@options.as_json
def group(files: tuple[Path, ...], model: Path | None, view: str | None, **written: Any) -> None:
    """Say which faces of some photos and videos are one person. Run it again to resume."""
    from crossface.gallery import write_groups

    inputs, output, html = [*files, *filter(None, [model])], written["output"], written["html"]
    if html:
        console.check_sheet("--html", html, inputs)
    if output:
        check_output(output, inputs)
        if output.suffix.lower() != ".csv":
            raise InputError(f"-o {output} isn't a manifest's name; end it in .csv")
    found = (matcher := options.matcher_in(model)).group(files, view, thumbnails=bool(html))
    starts = {each.absolute(): each for path in files for each in (path.parent, path)}
    faces = [replace(f, name=_as_given(f.path, starts)) if f.path else f for f in found.results]
    found = replace(found, results=faces)
    console.say_failures(found.failures)
    if options.is_given("json"):
        hidden = "origin", "landmarks", "path", "thumbnails", "scene"
        fields = (vars(face) | vars(face.origin) for face in faces)
        results = [
            {k: v for k, v in each.items() if k not in hidden and v is not None} for each in fields
        ]
        failures = list(map(asdict, found.failures))
        console.print_json(
            {"results": results, "failures": failures, **vars(Provenance(matcher.fingerprint))}
        )
    else:
        rows = (
            (str(face.group), face.name, *(face.origin.facts().get(k, "") for k in ("box", "seen")))
            for face in sorted(faces, key=lambda face: face.group)
        )
        console.print_table(("Person", "File", "Box", "Seen"), rows, n_labels=4)
    if output:
        found.write_manifest(output)
    if html:
        write_groups(found, html)
    wrote = " and ".join(map(str, filter(None, (output, html))))
    counts = (
        f"{console.counted(len(faces), 'face')} in {console.counted(len(found.people), 'group')}."
    )
    console.say(counts + f" Wrote {wrote}" * bool(wrote))


def _as_given(file: Path, starts: dict[Path, Path]) -> str:
    """A file's path, rewritten to start with the argument that the user typed for it."""
    start = next((each for each in (file, *file.parents) if each in starts), None)
    return str(starts[start] / file.relative_to(start) if start else file)


@click.command()
@options.paths("paths", "IMAGE...|MODEL", "Images, videos, folders or manifests; or one model.")
@options.model
@options.view
@options.path("-o --output", "FILE.html", "Write a sheet here.")
@options.as_json
def inspect(
    paths: tuple[Path, ...], model: Path | None, view: str | None, output: Path | None
) -> None:
    """Show each face of some images and how it is judged, or a model's views and thresholds."""
    from crossface.inspection import inspect_images, write_inspection
    from crossface.model.storage import is_model_file

    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} doesn't exist; name images, folders, manifests or a model")
    if any(path.is_file() and is_model_file(path) for path in paths):
        if paths[1:] or model or view or output:
            raise InputError("name a model alone, or name images and give it with --model")
        _show_model(options.matcher_in(paths[0]))
        return
    if output:
        console.check_sheet("-o", output, paths)
    images = inspect_images(options.matcher_in(model), paths, view)
    if output:
        write_inspection(images, output)
        console.say(f"Wrote {output}")
    if options.is_given("json"):
        console.print_json({"results": list(map(_image_json, images))})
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
            which = f"{number}, {'used' if face.used else 'passed over'}"
            quality = "" if face.quality is None else f"{face.quality:.2f}"
            place = f"{face.eye_distance:.0f} px", ",".join(map(str, face.box))
            notes = "; ".join([*refused, *declined, *face.notes])
            rows.append((image.name, which, face.view or "", quality, *place, notes))
    console.print_table(
        ("Image", "Face", "View", "Quality", "Eyes", "Box", "Notes"), rows, n_labels=7
    )


def _show_model(matcher: "Matcher") -> None:
    from crossface.inspection import cohorts_of, thresholds_of

    rows = thresholds_of(matcher) if matcher.model.calibrations else []
    account, cohorts = matcher.model.account, cohorts_of(matcher)
    if options.is_given("json"):
        settings = {name: getattr(matcher, name) for name in ("method", "detector", "fast")}
        thresholds = [vars(row) | vars(row.threshold) for row in rows]
        about = {"account": account and asdict(account), "fingerprint": matcher.fingerprint}
        record = {"views": matcher.views, **settings, "thresholds": thresholds, **about}
        console.print_json(record | {"cohorts": list(map(vars, cohorts))})
        return
    *probe_views, gallery_view = matcher.views
    console.print_lines(
        f"Probe view: {', '.join(probe_views)}. Gallery view: {gallery_view}.",
        # The last line counts the failed images, and a model file doesn't record those.
        *(account.lines()[:-1] if account else ["Untrained."]),
        f"Model {matcher.fingerprint[:12]}, with {matcher.model.gallery.size:,} values a face.",
        "",
    )
    cells = []
    for row in rows:
        views, missed = f"{row.probe_view} against {row.gallery_view}", row.threshold.miss_rate
        space = "plain embedding" if row.plain or not account else "learnt space"
        figures = f"{row.threshold:.4g}", "unknown" if missed is None else f"{missed:.1%}"
        cells.append((views, space, one_in(row.fmr), row.threshold.basis, *figures))
    console.print_table(
        ("Views", "Judged by", "FMR", "Basis", "Threshold", "Expected misses"), cells, 4
    )
    if cohorts:
        print()
        console.print_table(cohorts[0].HEADER, (each.cells() for each in cohorts))


COMMANDS = verify, group, inspect
