import csv
import json
import os
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

from crossface.errors import Failure, InputError
from crossface.experiments import report
from crossface.experiments.report.mistakes import worst_pairs
from crossface.experiments.report.page import render_page
from crossface.experiments.results import Evaluation
from crossface.metrics import Estimate, Verification
from tests.experiments.report.simulated import numbered, result_of

AWKWARD = ["<script>alert(1)</script>", "=1+1", "a_b&c"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


@pytest.fixture(scope="module")
def evaluation():
    shared = {
        "subjects": AWKWARD + numbered(37),
        "options": {"by": ["site"], "failed": [9], "parameters": {"shrinkage": 0.25}},
        "views": ("_sketch", r"$\photo$"),
    }
    results = [result_of("../f", "none", 2.5, **shared)]
    results += [result_of("../f", "hda", mu, sweep={"mu": mu}, **shared) for mu in (1.5, 2)]
    return Evaluation(
        AWKWARD[0],
        results,
        failures=[Failure("=2+2.png", "no <b>face</b>")],
        command=["crossface", "evaluate", "my data.csv"],
        settings={"seed": 17},
    )


@pytest.fixture(scope="module")
def folder(evaluation, tmp_path_factory):
    return report.write_report(evaluation, tmp_path_factory.mktemp("out") / "new").parent


@pytest.fixture(scope="module")
def page(folder):
    return Page((folder / "report.html").read_text("utf-8"))


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_the_page_loads_nothing_and_links_to_every_file_beside_it(page, folder):
    assert all(source.startswith("data:image/") for source in page.values("src"))
    assert not any(word in page.text for word in ("url(", "@import"))
    linked = {link for link in page.values("href") if not link.startswith(("#", "data:"))}
    written = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert linked == written - {"report.html"}
    panels = "roc det cmc scores scores-baseline views-before views-after sweep-mu"
    assert {f"figures/{name}.pdf" for name in panels.split()} < written
    assert {link[1:] for link in page.values("href") if link[0] == "#"} == set(page.values("id"))


def test_the_page_says_how_to_run_it_again_and_what_failed(page):
    for text in ("crossface evaluate 'my data.csv'", "seed17", np.__version__, "shrinkage=0.25"):
        assert text in page.text
    assert "=2+2.png: no <b>face</b>" in page.text


def test_names_stay_text_everywhere(page, folder):
    assert "script" not in {tag for tag, _ in page.tags}
    assert all(name in page.text for name in AWKWARD)
    as_saved = {AWKWARD[0], "'=1+1", "a_b&c"}
    assert {row["group"] for row in rows_of(folder / "groups.csv")} == as_saved
    scores = rows_of(folder / "scores" / "f-none.csv")
    assert as_saved < {row["probe_subject_id"] for row in scores}
    assert not any(cell.startswith("=") for row in scores for cell in row.values())
    assert rows_of(folder / "failures.csv")[0]["name"] == "'=2+2.png"
    latex, markdown = ((folder / f"table.{kind}").read_text("utf-8") for kind in ("tex", "md"))
    assert "\na\\_b\\&c & " in latex
    assert "\n\\textless{}script\\textgreater{}" in latex
    assert "| a\\_b&amp;c |" in markdown
    assert "<" not in latex + markdown


def test_every_table_holds_the_same_figure(evaluation, page, folder):
    rank1 = evaluation.results[1].figures["rank1"]
    row = rows_of(folder / "table.csv")[1]
    assert (float(row["rank1"]), float(row["rank1_low"])) == (rank1.value, rank1.interval[0])
    assert json.loads((folder / "results.json").read_text())["results"][1]["rank1"] == rank1.value
    shown = f"{100 * rank1.value:.1f}"
    assert f"| 1.5 | **{shown}** |" in (folder / "table.md").read_text("utf-8")
    assert f"& 1.5 & \\textbf{{{shown}}} &" in (folder / "table.tex").read_text("utf-8")
    assert f"{shown} {100 * rank1.interval[0]:.1f}–" in page.text


def test_faces_are_left_out_on_request(evaluation, page):
    assert sum("image/jpeg" in source for source in page.values("src")) == 32
    assert "image/jpeg" not in render_page(evaluation, [], [], images=False)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_files_are_for_their_owner_only(folder):
    assert {path.stat().st_mode & 0o777 for path in folder.rglob("*.*")} == {0o600}


def test_the_worst_pairs_are_the_worst_and_show_their_own_faces(evaluation):
    result = evaluation.results[0]
    scores = result.folds[0].comparisons.scores
    misses, false_matches = worst_pairs(result, images=True)
    assert [pair.score for pair in misses] == sorted(scores.diagonal())[1:9]
    rivals = np.where(np.eye(40), -np.inf, scores)
    assert [pair.score for pair in false_matches] == sorted(rivals.max(axis=1))[:-9:-1]
    probe, image = np.unravel_index(rivals.argmax(), rivals.shape)
    worst = false_matches[0]
    assert (worst.probe.face[0, 0, 0], worst.gallery.face[0, 0, 0]) == (100 + probe, 140 + image)
    assert (worst.accepted, misses[0].accepted) == (True, False)


def test_a_tiny_faultless_or_wholly_failed_run_still_gets_a_report(tmp_path):
    few = {"subjects": numbered(3), "n_folds": 2}
    results = [
        result_of("f", "none", 0, options={"failed": range(3)}, **few),
        result_of("f", "hda", 0, **few),
    ]
    text = report.write_report(Evaluation("data", results), tmp_path).read_text("utf-8")
    assert "too few" in text
    assert (tmp_path / "scores" / "f-hda-fold2.csv").exists()


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match="is a file"):
        report.check_folder(tmp_path / "out" / "run")


def test_each_plot_draws_its_data_on_the_axes_given():
    scores = Verification([3, 4, 5, 6], [1, 2, 3, 3])
    curve, points = scores.curve(), np.eye(2)
    roc, det, cmc, shares, views, sweep = Figure().subplots(6)
    assert report.plot_roc(curve.fmr, curve.tar, ax=roc, label="mine") is roc
    assert roc.lines[0].get_xydata().tolist() == [[0.5, 1], [0.75, 1], [1, 1]]
    assert roc.lines[0].get_label() == "mine"
    assert report.plot_det([0.1, 0.2], [0.4, 0.3], ax=det).lines[0].get_ydata()[1] == 0.3
    assert report.plot_cmc([0.5, 1], ax=cmc).lines[0].get_xydata().tolist() == [[1, 0.5], [2, 1]]
    impostor, genuine = report.plot_scores(*scores.histogram(5), ax=shares).patches
    assert impostor.get_data().values.tolist() == [0.25, 0.25, 0.5, 0, 0]
    assert genuine.get_data().values.tolist() == [0, 0, 0.25, 0.25, 0.5]
    assert report.plot_views(points, -points, ax=views).lines[0].get_xdata().tolist() == [1, -1]
    report.plot_sweep([100, 1], [Estimate(0.9), Estimate(0.5)], ax=sweep)
    assert sweep.lines[0].get_xydata().tolist() == [[1, 0.5], [100, 0.9]]
    assert sweep.get_xscale() == "log"
