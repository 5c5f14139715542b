import re
import shutil
import subprocess

import pytest

from crossface.experiments import text_tables
from crossface.experiments.report.table_files import as_latex
from crossface.experiments.results import Evaluation
from crossface.experiments.text_tables import TextTable
from tests.experiments.report.simulated import numbered, result_of

# IEEEtran's page: two columns of 252 pt.
PAPER = r"""\documentclass[twocolumn]{article}
\usepackage{%s}
\setlength{\textwidth}{516pt}\setlength{\columnsep}{12pt}\setlength{\textheight}{672pt}
\begin{document}See Table~\ref{tab:results}.\input{table}\end{document}
"""


def compiled(latex, folder, packages="booktabs,graphicx"):
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex is on PATH")
    (folder / "table.tex").write_text(latex, "utf-8")
    (folder / "paper.tex").write_text(PAPER % packages)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"]
    status = subprocess.run(command, cwd=folder, capture_output=True).returncode
    log = (folder / "paper.log").read_text("latin-1")
    assert status == 0, log[-1500:]
    return log


def test_wide_long_and_many_tables_fit_the_paper_and_have_their_own_labels(tmp_path):
    groups = {"subjects": ["≥60", "<60", "若い", *numbered(9)], "options": {"by": ["site"]}}
    evaluation = Evaluation("data", [result_of("sface", "hda", 2, n_folds=2, **groups)])
    huge = TextTable("Grid", ["Method", *numbered(20)], [["m", *["93.0 ± 1.2"] * 20]] * 120, 1)
    shown = [*text_tables.main_tables(evaluation), huge, *text_tables.group_tables(evaluation) * 60]
    latex = as_latex(shown, ["a note"])
    assert not re.search("Overfull|too large", compiled(latex, tmp_path))
    labels = re.findall(r"\\newlabel\{(.*?)\}", (tmp_path / "paper.aux").read_text("latin-1"))
    assert "tab:results" in labels
    assert len(set(labels)) == latex.count(r"\caption") == 2 + 3 * 3 + 60
    assert r"$\geq$60 &" in latex


def test_any_character_compiles_even_with_booktabs_alone(tmp_path):
    codes = [*range(0x500), *range(0x1E00, 0x2300), 0x9854, 0x1F600, 0xDC80]
    names = ["".join(map(chr, codes[i : i + 40])) for i in range(0, len(codes), 40)]
    table = TextTable("Results, 顔 & é", ["Name", "Rate"], [[name, "1"] for name in names], 1)
    assert "Missing character" not in compiled(as_latex([table], []), tmp_path, "booktabs")


def test_a_table_in_parts_keeps_every_cell_and_winner():
    rows = [[f"row{i}", *(f"{i},{j}" for j in range(1, 6))] for i in range(5)]
    parts = TextTable("T", list("Nabcde"), rows, 1, {(0, 1), (4, 5)}).parts(3, 4)
    cells = [(row[0], cell) for part in parts for row in part.rows for cell in row[1:]]
    assert sorted(cells) == [(row[0], cell) for row in rows for cell in row[1:]]
    assert [part.rows[i][j] for part in parts for i, j in part.best] == ["0,1", "4,5"]
