import csv
import json
import os
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

from crossface.errors import Failure, InputError
from crossface.experiments import report
from crossface.experiments.measurement import measure_fold
from crossface.experiments.report import panels
from crossface.experiments.report.page import render_page
from crossface.experiments.report.table_files import mistakes_sheet
from crossface.experiments.results import Evaluation, Result, worst_pairs
from crossface.metrics import Estimate, Verification
from tests.experiments.report.simulated import dataset_of, numbered, result_of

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


def test_the_page_loads_nothing_and_names_every_file_beside_it(page, folder):
    assert all(source.startswith("data:image/") for source in page.values("src"))
    assert not any(word in page.text for word in ("url(", "@import"))
    assert all(link.startswith(("#", "data:")) for link in page.values("href"))
    written = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert all(name in page.text for name in written - {"report.html"})
    panels = "roc det cmc scores scores-baseline views-before views-after sweep-mu"
    assert {f"figures/{name}.pdf" for name in panels.split()} < written
    assert {link[1:] for link in page.values("href") if link[0] == "#"} < set(page.values("id"))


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
    misses, false_matches = worst_pairs(result, True), worst_pairs(result, False)
    assert [pair.score for pair in misses] == sorted(scores.diagonal())[1:9]
    rivals = np.where(np.eye(40), -np.inf, scores)
    assert [pair.score for pair in false_matches] == sorted(rivals.max(axis=1))[:-9:-1]
    probe, image = np.unravel_index(rivals.argmax(), rivals.shape)
    worst = false_matches[0]
    assert (worst.probe.row, worst.gallery.row) == (probe, 40 + image)
    assert (worst.wrong, misses[0].wrong) == (True, True)


def test_the_file_of_mistakes_holds_every_mistake_of_every_fold():
    result = result_of("f", "hda", 2, n_folds=3, options={"failed": [4]})
    literal = [
        (k + 1, "miss" if i == j else "false match", f"s{i:03}", f"s{j:03}", score)
        for k, fold in enumerate(result.folds)
        for (i, j), score in np.ndenumerate(fold.comparisons.scores)
        if (score >= fold.point.threshold) != (i == j)
    ]
    evaluation = Evaluation("data", [result])
    header, rows = mistakes_sheet(evaluation)
    columns = list(
        map(header.index, ["fold", "mistake", "probe_subject", "gallery_subject", "score"])
    )
    assert sorted(tuple(row[i] for i in columns) for row in rows) == sorted(literal)
    n_misses = sum(row[1] == "miss" for row in literal)
    page = render_page(evaluation, [], [], images=False)
    assert f"{n_misses} of 120 pairs of the same person" in page
    assert f"{len(literal) - n_misses} of 4,680 pairs of different people" in page


def test_swapped_labels_come_first_in_any_fold_at_any_scale_with_no_scores_kept():
    folds = []
    for k, scale in enumerate((100, 1, 0.01)):
        subjects, rows = [f"{k}-{i}" for i in range(20)], np.arange(20)
        scores = np.random.default_rng(k).normal(5 * np.eye(20))
        scores[k, k] = -3 if k else 1
        data = dataset_of(subjects)
        folds.append(replace(measure_fold(data, rows, rows + 20, scale * scores), comparisons=None))
    first, second, third, *_ = worst_pairs(Result("f", "hda", folds), True)
    assert {first.probe.subject, second.probe.subject} == {"1-1", "2-2"}
    assert third.probe.subject == "0-0"


@pytest.fixture
def draw(monkeypatch):
    """Returns each panel's caption and axes by its name. Nothing is rendered."""

    def run(results):
        figures = {}
        monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.setdefault(figure))
        made = panels.draw_panels(Evaluation("data", results))
        axes = {each.name: figure.axes[0] for each, figure in zip(made, figures, strict=True)}
        return {each.name: each.caption for each in made}, axes

    return run


def test_every_curve_is_drawn_once_on_shared_axes_and_differs_in_grey(draw):
    methods = ["a", "b", "c", "d", "e", "none"]
    few = {"subjects": numbered(12)}
    results = [result_of(f, m, 1 + i, **few) for m in methods for i, f in enumerate("xy")]
    _, drawn = draw(results)
    for kind in ("roc", "det", "cmc"):
        first, second = drawn[kind], drawn[f"{kind}-2"]
        assert (first.get_xlim(), first.get_ylim()) == (second.get_xlim(), second.get_ylim())
        for feature, ax in (("x", first), ("y", second)):
            names = [text.get_text() for text in ax.figure.legends[0].get_texts()]
            assert names == [*(f"{feature} + {m}" for m in "abcde"), f"{feature} alone"]
            assert len({line.get_marker() for line in ax.lines}) == 6
    curves = [line.get_ydata() for name in ("cmc", "cmc-2") for line in drawn[name].lines]
    np.testing.assert_array_equal(curves, [r.cmc for r in results[::2] + results[1::2]])


def test_a_legend_shows_a_name_whole_or_leaves_it_to_the_caption(draw):
    names = ["a" + "_long" * 15, "b" + "_long" * 15, "顔認証甲.csv", "顔認証乙.csv", "x" * 200]
    results = [result_of(name, "", 1, subjects=numbered(12)) for name in names]
    captions, drawn = draw(results)
    texts = [text.get_text().replace("\n", "") for text in drawn["roc"].figure.legends[0].texts]
    assert texts == [*names[:2], "C", "D", "E"]
    assert captions["roc"].endswith(f" C is {names[2]}. D is {names[3]}. E is {names[4]}.")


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
