"""The tables as CSV and Markdown. Names are escaped in both."""

import re
from collections.abc import Sequence
from itertools import takewhile

from crossface.experiments import labels
from crossface.experiments.report.mistakes import hardest_pairs
from crossface.experiments.results import Evaluation
from crossface.experiments.tables import TextTable

Sheet = tuple[list[str], list[list[object]]]


def results_sheet(evaluation: Evaluation) -> Sheet:
    """One row a result, with every figure as a rate between 0 and 1, unrounded."""
    names, figures = labels.labels_of(evaluation), evaluation.figure_names
    header = [name.lower() for name in names[0]]
    parts = "", "_std", "_low", "_high"
    header += [name.replace(":", "_") + part for name in figures for part in parts]
    rows = []
    for label, result in zip(names, evaluation.results, strict=True):
        row: list[object] = [*label.values()]
        for estimate in map(result.figures.get, figures):
            row += [estimate.value, estimate.deviation] if estimate else [None, None]
            row += (estimate.interval if estimate else None) or [None, None]
        unresolved = [name for name, estimate in result.figures.items() if estimate is None]
        rows.append([*row, len(result.folds), result.n_failed, " ".join(unresolved)])
    return [*header, "folds", "failed", "unresolved"], rows


def groups_sheet(evaluation: Evaluation) -> Sheet:
    """One row for each group of each result."""
    names = labels.labels_of(evaluation)
    header = [*(name.lower() for name in names[0]), "column", "group", "subjects"]
    parts = "", "_errors", "_comparisons"
    header += [rate + part for rate in ("fnmr", "fmr", "fmr_within") for part in parts]
    rows = []
    for label, result in zip(names, evaluation.results, strict=True):
        for column, groups in result.groups.items():
            for group in groups:
                row: list[object] = [*label.values(), column, group.group, group.n_subjects]
                for count in (group.fnmr, group.fmr, group.fmr_within):
                    row += [count.rate.value if count.rate else None, count.errors, count.total]
                rows.append(row)
    return header, rows


def mistakes_sheet(evaluation: Evaluation) -> Sheet:
    """One row for each miss and false match of each result, the worst first."""
    names = labels.labels_of(evaluation)
    header = [*(name.lower() for name in names[0]), "fold", "mistake"]
    header += ["probe_image", "probe_subject", "gallery_image", "gallery_subject"]
    rows: list[list[object]] = [
        [
            *label.values(),
            pair.fold + 1,
            "miss" if genuine else "false match",
            *(pair.probe.name, pair.probe.subject, pair.gallery.name, pair.gallery.subject),
            *map(evaluation.as_given, (pair.score, result.folds[pair.fold].point.threshold)),
        ]
        for label, result in zip(names, evaluation.results, strict=True)
        for genuine in (True, False)
        for pair in takewhile(lambda pair: pair.wrong, hardest_pairs(result, genuine))
    ]
    return [*header, "distance" if evaluation.distances else "score", "threshold"], rows


def failures_sheet(evaluation: Evaluation) -> Sheet:
    """One row for each image that gave no template."""
    return ["name", "reason"], [[image.name, image.reason] for image in evaluation.failures]


def as_markdown(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    """Pipe tables under their captions, with the best figures in bold."""
    blocks = []
    for table in tables:
        rule = [":--" if i < table.n_labels else "--:" for i in range(len(table.header))]
        header, *rows = table.marked_up(_markdown_text, "**{}**")
        lines = (f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
        blocks += [_markdown_text(table.caption), "\n".join(lines)]
    return "\n\n".join([*blocks, *map(_markdown_text, notes)]) + "\n"


def _markdown_text(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|$~]", r"\\\g<0>", labels.one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
