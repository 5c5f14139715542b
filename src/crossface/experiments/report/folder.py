"""Write an evaluation to a folder."""

import json
from collections.abc import Iterable
from pathlib import Path

from crossface.errors import InputError
from crossface.experiments import labels, tables
from crossface.experiments.json_output import as_json
from crossface.experiments.report import table_files
from crossface.experiments.report.page import render_page, versions
from crossface.experiments.report.panels import draw_panels, slug
from crossface.experiments.results import Evaluation
from crossface.experiments.score_files import write_scores
from crossface.files.atomic import StrPath, atomic_write, check_output
from crossface.files.tables import write_table
from crossface.metrics import Comparisons
from crossface.progress import track

_PAGE = "report.html"
_SHEETS = {
    "table.csv": table_files.results_sheet,
    "groups.csv": table_files.groups_sheet,
    "failures.csv": table_files.failures_sheet,
}


def check_folder(folder: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before any work is done, a folder that can't take a report."""
    folder, inputs = Path(folder), list(inputs)
    for path in (folder / "figures", folder / "scores", folder, *folder.parents):
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; name another folder for the report")
    for name in (_PAGE, *_SHEETS):
        check_output(folder / name, inputs)


def write_report(evaluation: Evaluation, folder: StrPath, images: bool = True) -> Path:
    """Write `report.html`, and beside it the shown, figures and score files.

    Args:
        evaluation: What to report.
        folder: Where to write. It is made if need be, and files of the same names are replaced.
        images: Whether the page shows faces.

    Returns:
        The page's path.
    """
    folder = Path(folder)
    check_folder(folder, evaluation.inputs)
    panels = draw_panels(evaluation)
    shown = tables.main_tables(evaluation)
    if not tables.is_grid(evaluation):
        shown += tables.interval_tables(evaluation, labels.headline_of(evaluation))
    shown += tables.group_tables(evaluation)
    notes = tables.footnotes(evaluation, shown)
    record = as_json(evaluation) | {"command": list(evaluation.command), "versions": versions()}
    documents = {
        "table.md": _utf8(table_files.as_markdown(shown, notes)),
        "table.tex": _utf8(table_files.as_latex(shown, notes)),
        "results.json": _utf8(json.dumps(record, indent=2, allow_nan=False)),
    }
    sheets = {name: sheet for name, make in _SHEETS.items() if (sheet := make(evaluation))[1]}
    scores = _score_files(evaluation)
    page = render_page(evaluation, panels, [*sheets, *documents, *scores], images)
    documents |= {f"figures/{panel.name}.pdf": panel.pdf for panel in panels}
    documents[_PAGE] = _utf8(page)

    for name in (*documents, *scores):
        check_output(folder / name, evaluation.inputs)
    for name, comparisons in track(scores.items(), "Writing scores", len(scores)):
        write_scores(folder / name, comparisons)
    for name, (header, rows) in sheets.items():
        write_table(folder / name, header, rows)
    for name, content in documents.items():
        with atomic_write(folder / name) as stream:
            stream.write(content)
    return folder / _PAGE


def _score_files(evaluation: Evaluation) -> dict[str, Comparisons]:
    """A file name for each fold whose scores were made by this run and kept."""
    files: dict[str, Comparisons] = {}
    labelled = zip(labels.labels_of(evaluation), evaluation.results, strict=True)
    for position, (names, result) in enumerate(labelled, 1):
        for number, fold in enumerate(result.folds, 1):
            if fold.comparisons and fold.rows:
                stem = slug(" ".join(names.values()))
                stem += f"-fold{number}" if len(result.folds) > 1 else ""
                stem += f"_{position}" if f"scores/{stem}.csv" in files else ""
                files[f"scores/{stem}.csv"] = fold.comparisons
    return files


def _utf8(text: str) -> bytes:
    # A file's name may hold bytes that are no character.
    return text.encode(errors="backslashreplace")
