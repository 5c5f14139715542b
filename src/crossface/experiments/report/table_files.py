"""The tables as CSV, Markdown and LaTeX. In each, a name stays text."""

import re
from collections.abc import Callable, Sequence

from crossface.experiments import labels
from crossface.experiments.results import Evaluation
from crossface.experiments.tables import TextTable

Sheet = tuple[list[str], list[list[object]]]

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
    }
)


def results_sheet(evaluation: Evaluation) -> Sheet:
    """One row a result, with every figure as a rate between 0 and 1, unrounded."""
    names, figures = labels.labels_of(evaluation), labels.figures_of(evaluation)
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


def failures_sheet(evaluation: Evaluation) -> Sheet:
    """One row for each image that gave no template."""
    return ["name", "reason"], [[image.name, image.reason] for image in evaluation.failures]


def as_markdown(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    """Pipe tables under their captions, with the best figures in bold."""
    blocks = []
    for table in tables:
        rule = [":--" if i < table.n_labels else "--:" for i in range(len(table.header))]
        header, *rows = _marked_up(table, _markdown_text, "**{}**")
        lines = (f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
        blocks += [_markdown_text(table.caption), "\n".join(lines)]
    return "\n\n".join([*blocks, *map(_markdown_text, notes)]) + "\n"


def as_latex(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    """`table` environments for the booktabs package, with the best figures in bold."""
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {note}" for note in notes)]
    for table in tables:
        columns = "l" * table.n_labels + "r" * (len(table.header) - table.n_labels)
        header, *rows = (
            " & ".join(cells) + r" \\" for cells in _marked_up(table, _latex_text, r"\textbf{{{}}}")
        )
        lines += [
            "",
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_latex_text(table.caption)}.}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _marked_up(table: TextTable, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    rows = [list(map(escape, row)) for row in table.rows]
    for row, column in table.best:
        rows[row][column] = bold.format(rows[row][column])
    return [list(map(escape, table.header)), *rows]


def _markdown_text(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|$~]", r"\\\g<0>", _one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex_text(text: str) -> str:
    return _one_line(text).translate(_LATEX)


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
