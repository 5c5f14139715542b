"""The report as one self-contained HTML page."""

import io
import platform
import shlex
from base64 import b64encode
from collections.abc import Sequence
from importlib import metadata
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

import crossface
from crossface.experiments import labels, tables
from crossface.experiments.report.mistakes import Portrait, worst_pairs
from crossface.experiments.report.overview import caveats, described, overview
from crossface.experiments.report.panels import Panel
from crossface.experiments.results import Evaluation, Result
from crossface.experiments.tables import TextTable
from crossface.metrics.intervals import N_DRAWS

_MAX_LISTED = 200
# As many columns of figures as fit a printed page beside their names.
_MAX_FIGURES = 7
_LIBRARIES = (
    "numpy",
    "scipy",
    "scikit-learn",
    "numba",
    "pillow",
    "opencv-contrib-python-headless",
    "onnxruntime",
    "matplotlib",
)


def render_page(
    evaluation: Evaluation, panels: Sequence[Panel], files: Sequence[str], images: bool
) -> str:
    """The page. `files` are the names of those that lie beside it."""
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "base64": lambda data: b64encode(data).decode(),
        "printable": lambda shown: [part for t in shown for part in t.parts(_MAX_FIGURES)],
    }
    headline, figures = evaluation.main_figures, evaluation.figure_names
    differences = tables.difference_tables(evaluation, headline)
    if tables.is_grid(evaluation):
        main = tables.main_tables(evaluation)
        more = [tables.list_table(evaluation, figures, intervals=True), *differences]
    else:
        main = [tables.list_table(evaluation, headline, intervals=True), *differences]
        others = [name for name in figures if name not in headline]
        more = [tables.list_table(evaluation, others, intervals=True)] if others else []
    leaders, failed = described(evaluation), tuple(map(str, evaluation.failures))
    source = "/".join(PurePath(evaluation.source).parts[-2:])
    return templates.get_template("report.html").render(
        evaluation=evaluation,
        title="Score files" if evaluation.of_score_files else source,
        leaders=[_leader(result, evaluation, images) for result in leaders],
        caveats=list(caveats(evaluation)),
        train_command=shlex.join(leaders[0].train_command),
        # Failed images have a section of their own.
        warnings=[text for text in evaluation.warnings if not text.endswith(failed)],
        main=main,
        main_notes=tables.footnotes(evaluation, main),
        more=more + _chosen_settings(evaluation),
        more_notes=tables.footnotes(evaluation, more),
        groups=tables.group_tables(evaluation),
        panels=panels,
        max_listed=_MAX_LISTED,
        command=shlex.join(evaluation.command),
        settings=_settings(evaluation),
        versions=versions(),
        files=files,
    )


def versions() -> dict[str, str]:
    """The software that the figures depend on."""
    found = {
        name: library.version
        for name in _LIBRARIES
        for library in metadata.distributions(name=name)
    }
    system = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    return {"crossface": crossface.__version__, "Python": system, **found}


def _leader(result: Result, evaluation: Evaluation, images: bool) -> dict[str, object]:
    """What the page says and shows of one of the leading results."""

    def face(portrait: Portrait) -> bytes | None:
        if not images or not result.thumbnail or portrait.row is None:
            return None
        if (pixels := result.thumbnail(portrait.row)) is None:
            return None
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "JPEG", quality=90)
        return stream.getvalue()

    genuine, impostor = worst_pairs(result, True), worst_pairs(result, False)
    scores = [pair.score for pair in genuine + impostor]
    scores += [fold.point.threshold for fold in result.folds]
    digits = 6 if evaluation.of_score_files else 4
    texts = labels.score_texts(list(map(evaluation.as_given, scores)), digits)
    return {
        "views": labels.views_text(result.views, evaluation),
        "name": labels.name_of(result, evaluation),
        "overview": overview(result, evaluation),
        "threshold": labels.threshold_text(result.folds),
        "totals": labels.mistakes_text(result),
        "n_folds": len(result.folds),
        "genuine": genuine,
        "impostor": impostor,
        "score_texts": dict(zip(scores, texts, strict=True)),
        "face": face,
    }


def _chosen_settings(evaluation: Evaluation) -> list[TextTable]:
    names = labels.labels_of(evaluation)
    rows = []
    for label, result in zip(names, evaluation.results, strict=True):
        folds: dict[str, list[str]] = {}
        for number, fold in enumerate(result.folds, 1):
            if fold.parameters:
                chosen = ", ".join(f"{name}={value}" for name, value in fold.parameters.items())
                folds.setdefault(chosen, []).append(str(number))
        rows += [[*label.values(), ", ".join(numbers), text] for text, numbers in folds.items()]
    header = [*names[0], "Folds", "Settings"]
    return [TextTable("Each method's settings", header, rows, len(header))] if rows else []


def _settings(evaluation: Evaluation) -> dict[str, object]:
    def text(value: object) -> object:
        if isinstance(value, list):
            return ", ".join(map(str, value))
        return ("yes" if value else "no") if isinstance(value, bool) else value

    given = {n: text(value) for n, value in evaluation.settings.items() if value not in (None, [])}
    return {"data": evaluation.source, **given, "intervals": f"{N_DRAWS:,} draws, seed 0"}
