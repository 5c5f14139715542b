"""Write an evaluation's report to a folder. Its plots can also be drawn one by one."""

import json
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from crossface.errors import InputError
from crossface.experiments import labels, text_tables
from crossface.experiments.json_output import as_json
from crossface.experiments.report import table_files
from crossface.experiments.report.page import render_page, versions
from crossface.experiments.report.panels import draw_panels
from crossface.experiments.report.plots import (
    plot_cmc,
    plot_det,
    plot_roc,
    plot_scores,
    plot_sweep,
    plot_views,
)
from crossface.experiments.results import Evaluation
from crossface.experiments.score_files import write_scores
from crossface.files import StrPath, check_output, draft_prefix, write_bytes
from crossface.metrics import Comparisons
from crossface.parallel import track
from crossface.tables import write_table

__all__ = [
    "check_folder",
    "plot_cmc",
    "plot_det",
    "plot_roc",
    "plot_scores",
    "plot_sweep",
    "plot_views",
    "write_report",
]
_PAGE, _RECORD = "report.html", "results.json"
_SHEETS = {
    "table.csv": table_files.results_sheet,
    "groups.csv": table_files.groups_sheet,
    "mistakes.csv": table_files.mistakes_sheet,
    "failures.csv": table_files.failures_sheet,
}
_TABLES = {"table.md": table_files.as_markdown, "table.tex": table_files.as_latex}
_NAMES = (_RECORD, *_SHEETS, *_TABLES, _PAGE)
_IN_SUBFOLDER = re.compile(r"figures/[\w.-]+\.pdf|scores/[\w.-]+\.csv")


def check_folder(
    folder: StrPath, inputs: Iterable[StrPath] = (), of_score_files: bool = False
) -> None:
    """Refuse, before any work is done, a folder that can't take a report.

    Args:
        folder: Where the report would go.
        inputs: Files that it must not replace.
        of_score_files: Whether it is a report of score files, which never replaces an evaluation.
    """
    folder, inputs = Path(folder), list(inputs)
    for path in (folder / "figures", folder / "scores", folder, *folder.parents):
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; name another folder for the report")
    earlier, is_evaluation = _earlier_report(folder)
    if of_score_files and is_evaluation:
        raise InputError(
            f"{folder} holds the report of an evaluation, which this would replace; name another "
            f"folder, such as {folder / 'metrics'}"
        )
    for name in (*_NAMES, *earlier):
        check_output(folder / name, inputs)


def write_report(evaluation: Evaluation, folder: StrPath, images: bool = True) -> Path:
    """Write `report.html`, and beside it the tables, figures and score files.

    Args:
        evaluation: What to report.
        folder: Where to write. It is made if need be. An earlier report there is removed once
            this one is written in full, and other files are left.
        images: Whether the page shows faces.

    Returns:
        The page's path.
    """
    folder = Path(folder)
    check_folder(folder, evaluation.inputs, evaluation.of_score_files)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(".part", draft_prefix(folder), folder) as draft:
            names = _write_files(evaluation, Path(draft), images)
            for name in names:
                check_output(folder / name, evaluation.inputs)
            # Delete the old page first and move the new one last, so a page means a whole report.
            for name in reversed(_earlier_report(folder)[0]):
                (folder / name).unlink(missing_ok=True)
            for name in names:
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.move(Path(draft, name), folder / name)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from error
    return folder / _PAGE


def _write_files(evaluation: Evaluation, folder: Path, images: bool) -> list[str]:
    """Write every file. Return their names, with results.json first and report.html last."""
    shown = text_tables.main_tables(evaluation) + text_tables.group_tables(evaluation)
    notes = text_tables.footnotes(evaluation, shown)
    panels, scores = draw_panels(evaluation), _score_files(evaluation)
    sheets = {name: sheet for name, make in _SHEETS.items() if (sheet := make(evaluation))[1]}
    documents = {name: _utf8(write(shown, notes)) for name, write in _TABLES.items()}
    documents |= {f"figures/{panel.name}.pdf": panel.pdf for panel in panels}
    names = [_RECORD, *sheets, *documents, *scores, _PAGE]
    record = as_json(evaluation) | {"command": list(evaluation.command), "versions": versions()}
    documents[_RECORD] = _utf8(json.dumps(record | {"files": names}, indent=2, allow_nan=False))
    documents[_PAGE] = _utf8(render_page(evaluation, panels, names[:-1], images))

    for name, comparisons in track(scores.items(), "Writing scores", len(scores)):
        write_scores(folder / name, comparisons)
    for name, (header, rows) in sheets.items():
        write_table(folder / name, header, rows)
    for name, content in documents.items():
        write_bytes(folder / name, content)
    return names


def _earlier_report(folder: Path) -> tuple[Sequence[str], bool]:
    """The files of the report that a folder holds, and whether that is of an evaluation."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        is_evaluation = bool(record["results"][0]["method"])
        # The list isn't trusted: keep only names that a report could have written.
        names = [
            name for name in record["files"] if name in _NAMES or _IN_SUBFOLDER.fullmatch(name)
        ]
        return names, is_evaluation
    except (OSError, ValueError, LookupError, TypeError):
        return [], False


def _score_files(evaluation: Evaluation) -> dict[str, Comparisons]:
    """A file name for each fold whose scores were made by this run and kept."""
    files: dict[str, Comparisons] = {}
    labelled = zip(labels.labels_of(evaluation), evaluation.results, strict=True)
    for position, (names, result) in enumerate(labelled, 1):
        for number, fold in enumerate(result.folds, 1):
            if fold.comparisons and fold.rows:
                stem = labels.slug(" ".join(names.values()))
                stem += f"-fold{number}" if len(result.folds) > 1 else ""
                stem += f"_{position}" if f"scores/{stem}.csv" in files else ""
                files[f"scores/{stem}.csv"] = fold.comparisons
    return files


def _utf8(text: str) -> bytes:
    # A file's name may hold bytes that aren't valid UTF-8.
    return text.encode(errors="backslashreplace")
