"""The tables as CSV, Markdown and LaTeX that fits a two-column paper. Names are escaped in each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, takewhile

from crossface.experiments import labels
from crossface.experiments.json_output import GROUP_RATES, group_json
from crossface.experiments.results import Evaluation, Result, hardest_pairs
from crossface.experiments.text_tables import TextTable

Sheet = tuple[list[str], list[list[object]]]
# A column of IEEEtran takes about this many characters, in type shrunk to about 6.5 pt.
_COLUMN_WIDTH = 80
_MAX_FIGURES, _MAX_ROWS = 8, 50
# LaTeX stops when some 50 floats are waiting for a page.
_MAX_FLOATS = 30

_GREEK = (
    "α alpha β beta γ gamma δ delta ε epsilon ζ zeta η eta θ theta ι iota κ kappa λ lambda μ mu "
    "µ mu ν nu ξ xi π pi ρ rho σ sigma τ tau υ upsilon φ phi χ chi ψ psi ω omega Δ Delta Σ Sigma"
)
_MATHS = f"{_GREEK} ± pm ≥ geq ≤ leq ≠ neq ≈ approx × times ∞ infty → rightarrow".split()
_ESCAPES = (
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}
    | {char: f"$\\{name}$" for char, name in zip(_MATHS[::2], _MATHS[1::2], strict=True)}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
    }
)
# What pdfLaTeX sets with no package: ASCII, some signs and letters, and the common accents.
_PLAIN = re.compile(
    "[ -~ßæÆœŒøØłŁı°²³½–—‘’“”…€£]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c]|[CcSs]\u0327"
)


def results_sheet(evaluation: Evaluation) -> Sheet:
    """One row a result, with every figure as a rate between 0 and 1, unrounded."""

    def rows(result: Result) -> Iterator[list[object]]:
        row: list[object] = []
        for estimate in map(result.figures.get, evaluation.figure_names):
            row += [estimate.value, estimate.deviation] if estimate else [None, None]
            row += (estimate.interval if estimate else None) or [None, None]
        unresolved = [name for name, estimate in result.figures.items() if estimate is None]
        yield [*row, len(result.folds), result.n_failed, " ".join(unresolved)]

    parts = "", "_std", "_low", "_high"
    header = [name.replace(":", "_") + part for name in evaluation.figure_names for part in parts]
    return _sheet(evaluation, [*header, "folds", "failed", "unresolved"], rows)


def groups_sheet(evaluation: Evaluation) -> Sheet:
    """One row for each group of each result, with the fields that it has in JSON."""

    def rows(result: Result) -> Iterator[list[object]]:
        for column, groups in result.groups.items():
            yield from ([column, *map(group_json(group).get, header)] for group in groups)

    parts = "", "_errors", "_comparisons"
    header = ["group", "subjects", *(rate + part for rate in GROUP_RATES for part in parts)]
    return _sheet(evaluation, ["column", *header], rows)


def mistakes_sheet(evaluation: Evaluation) -> Sheet:
    """One row for each miss and false match of each result, the worst first."""

    def rows(result: Result) -> Iterator[list[object]]:
        for genuine, mistake in (True, "miss"), (False, "false match"):
            for pair in takewhile(lambda pair: pair.wrong, hardest_pairs(result, genuine)):
                who = pair.probe.name, pair.probe.subject, pair.gallery.name, pair.gallery.subject
                scores = pair.score, result.folds[pair.fold].point.threshold
                yield [pair.fold + 1, mistake, *who, *map(evaluation.as_given, scores)]

    images = "probe_image", "probe_subject", "gallery_image", "gallery_subject"
    score = "distance" if evaluation.distances else "score"
    return _sheet(evaluation, ["fold", "mistake", *images, score, "threshold"], rows)


def failures_sheet(evaluation: Evaluation) -> Sheet:
    """One row for each image that gave no template."""
    return ["name", "reason"], [[image.name, image.reason] for image in evaluation.failures]


def _sheet(
    evaluation: Evaluation, header: list[str], rows_of: Callable[[Result], Iterator[list[object]]]
) -> Sheet:
    names, rows = labels.labelled_rows(evaluation, rows_of)
    return [*map(str.lower, names), *header], rows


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


def as_latex(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    """Labelled `table` environments, with the best figures in bold."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}.", *(f"% {note}" for note in notes)]
    seen: Counter[str] = Counter()
    for table in tables:
        for part in table.parts(_MAX_FIGURES, _MAX_ROWS):
            if seen and seen.total() % _MAX_FLOATS == 0:
                lines += ["", r"\clearpage"]
            name = labels.slug(re.split(r",| \(| for ", table.caption)[0])
            seen[name] += 1
            lines += ["", *_float(part, f"{name}-{seen[name]}" if seen[name] > 1 else name)]
    return "\n".join(lines) + "\n"


def _float(table: TextTable, name: str) -> list[str]:
    """A table that takes one column if it is legible there, and else both. It shrinks to fit."""
    width = sum(max(map(len, cells)) + 2 for cells in zip(table.header, *table.rows, strict=True))
    kind = "table" if width <= _COLUMN_WIDTH else "table*"
    columns = "l" * table.n_labels + "r" * (len(table.header) - table.n_labels)
    header, *rows = (
        " & ".join(cells) + r" \\" for cells in table.marked_up(_escaped, r"\textbf{{{}}}")
    )
    return [
        rf"\begin{{{kind}}}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        r"\providecommand{\resizebox}[3]{#3}% Without graphicx, the table keeps its size.",
        rf"\caption{{{_escaped(table.caption)}.}}",
        rf"\label{{tab:{name}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\end{{{kind}}}",
    ]


def _escaped(text: str) -> str:
    """Text as LaTeX. XeLaTeX and LuaLaTeX print other scripts; pdfLaTeX prints code points."""
    pieces = []
    for known, chars in groupby(labels.one_line(text), _is_known):
        run = "".join(chars)
        if known:
            pieces += [_ESCAPES.get(char, char) for char in run]
        else:
            points = " ".join(f"U+{ord(char):04X}" for char in run)
            pieces.append(rf"\ifdefined\Umathchar{{}}{run}\else({points})\fi{{}}")
    return "".join(pieces)


def _is_known(char: str) -> bool:
    # LaTeX knows the accented letters up to Latin Extended-A.
    plain = _PLAIN.fullmatch(unicodedata.normalize("NFD", char) if char < "\u0180" else char)
    return char in _ESCAPES or bool(plain)
