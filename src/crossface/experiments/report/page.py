"""The report as one page that holds everything it shows."""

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
from crossface.arrays import Pixels
from crossface.experiments import labels, tables
from crossface.experiments.report.mistakes import worst_pairs
from crossface.experiments.report.panels import MAX_CURVES, Panel
from crossface.experiments.results import Evaluation
from crossface.experiments.tables import TextTable
from crossface.metrics.intervals import N_DRAWS

_MAX_FAILURES = 200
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
    templates.filters |= {"base64": lambda data: b64encode(data).decode(), "jpeg": _jpeg}
    headline, figures = labels.headline_of(evaluation), labels.figures_of(evaluation)
    differences = tables.difference_tables(evaluation, headline)
    if tables.is_grid(evaluation):
        main = tables.main_tables(evaluation)
        more = [tables.list_table(evaluation, figures, intervals=True), *differences]
    else:
        main = [tables.list_table(evaluation, headline, intervals=True), *differences]
        others = [name for name in figures if name not in headline]
        more = [tables.list_table(evaluation, others, intervals=True)] if others else []
    groups = tables.group_tables(evaluation)
    leader = tables.ranking(evaluation)[0]
    return templates.get_template("report.html").render(
        evaluation=evaluation,
        title="/".join(PurePath(evaluation.source).parts[-2:]) if leader.method else "Scores",
        leader=leader,
        leader_name=labels.name_of(leader, evaluation),
        first_fold=labels.first_fold_text(leader),
        threshold=labels.threshold_text(leader.folds[:1]),
        main=main,
        main_notes=tables.footnotes(evaluation, main),
        more=more + _chosen_settings(evaluation),
        more_notes=tables.footnotes(evaluation, more),
        groups=groups,
        panels=panels,
        n_curves=len(tables.featured(evaluation, MAX_CURVES)),
        mistakes=worst_pairs(leader, images),
        failures=evaluation.failures[:_MAX_FAILURES],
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
    given = {
        name: ("yes" if value else "no") if isinstance(value, bool) else value
        for name, value in evaluation.settings.items()
        if value is not None
    }
    return {"data": evaluation.source, **given, "intervals": f"{N_DRAWS:,} draws, seed 0"}


def _jpeg(face: Pixels) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(face).save(stream, "JPEG", quality=90)
    return stream.getvalue()
