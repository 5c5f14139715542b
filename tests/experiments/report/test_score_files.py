import csv
import json
import re
from html import unescape
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest

from crossface.experiments.json_output import as_json
from crossface.experiments.report import write_report
from crossface.experiments.results import Evaluation
from crossface.experiments.score_files import read_scores
from crossface.metrics import Verification, rank_rate, split_scores
from tests.experiments.report.simulated import numbered, result_of

SUBJECTS = ["007", "7", "NA", "1e3", "Zoë", *numbered(7)]
MATRIX = np.random.default_rng(0).normal(1.5 * np.eye(12)).round(2)
HEADER = ["probe_template_id", "probe_subject_id", "bio_ref_subject_id", "score"]
ROWS = [
    [f"p{i}", probe, claimed, str(MATRIX[i, j])]
    for i, probe in enumerate(SUBJECTS)
    for j, claimed in enumerate(SUBJECTS)
]
GENUINE, IMPOSTOR = split_scores(MATRIX, SUBJECTS, SUBJECTS)


def lines(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = lines([HEADER, *ROWS])
FOUR = lines([[claimed, real, name, score] for name, real, claimed, score in ROWS], " ")
TWO = lines([["1" if row[1] == row[2] else "-1", row[3]] for row in ROWS], " ")
WITH_SUBJECTS = {
    "clean": CLEAN,
    "tabs and CRLF": lines([HEADER, *ROWS], "\t", "\r\n"),
    "decimal commas": lines([HEADER, *ROWS], ";").replace(".", ","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "header case": lines(
        [[" Probe Template ID", "PROBE_SUBJECT_ID", "Bio Ref Subject Id", "Score "], *ROWS]
    ),
    "title and empty rows": "Scores, March\n\n" + CLEAN.replace("\np3", "\n,,,\n\np3"),
    "extra columns": lines([*row[::-1], "note"] for row in [HEADER, *ROWS]),
    "any order": lines([HEADER, *sorted(ROWS, key=lambda row: row[3])]),
    "bob's older names": CLEAN.replace("probe_template_id", "probe_reference_id"),
    "four columns": FOUR,
    "four columns, named": "claimed_id\treal_id\ttest_label\tscore\n" + FOUR.replace(" ", "\t"),
    "four columns, named with spaces": "claimed_id real_id test_label score\n" + FOUR,
    "four columns, a note and commas": "# my run\n" + FOUR.replace(".", ","),
    "five columns": lines([[c, f"m{c}", real, name, score] for name, real, c, score in ROWS], " "),
}
WITHOUT_SUBJECTS = {
    "two columns": TWO,
    "ones and zeros": "Label,Score\n" + TWO.replace("-1 ", "0 ").replace(" ", ","),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="scores.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def measured(cli):
    def run(*arguments):
        done = cli("metrics", *arguments, "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)["results"]

    return run


def assert_same_rates(result):
    expected = Verification(GENUINE, IMPOSTOR)
    assert (result["eer"], result["auc"]) == (expected.eer(), expected.auc())
    assert result["tar_at_fmr"] == {"0.01": expected.tar(0.01), "0.001": None}


@pytest.mark.parametrize("form", [*WITH_SUBJECTS, *WITHOUT_SUBJECTS])
def test_every_form_gives_the_same_figures(form, saved, measured):
    (result,) = measured(saved((WITH_SUBJECTS | WITHOUT_SUBJECTS)[form]))
    assert_same_rates(result)
    has_subjects = form in WITH_SUBJECTS
    assert result["rank1"] == (rank_rate(MATRIX, SUBJECTS, SUBJECTS) if has_subjects else None)
    assert (result["intervals"]["eer"] is not None) == has_subjects


def test_a_workbook(tmp_path, measured):
    book = openpyxl.Workbook()
    for row in [HEADER, *([*row[:3], float(row[3])] for row in ROWS)]:
        book.active.append(row)
    book.save(tmp_path / "scores.xlsx")
    assert_same_rates(measured(tmp_path / "scores.xlsx")[0])


@pytest.mark.parametrize("line", ["{}\n", "a.png b.png {}\r\n"])
@pytest.mark.parametrize(("sign", "flags"), [(1, []), (-1, ["--distances"])])
def test_pyeers_two_lists(line, sign, flags, saved, measured):
    genuine, impostor = (
        saved("".join(map(line.format, sign * scores)), name)
        for name, scores in (("genuine", GENUINE), ("impostor", IMPOSTOR))
    )
    assert_same_rates(measured("--genuine", genuine, "--impostor", impostor, *flags)[0])


def test_a_file_that_names_no_probe_images_says_why_it_has_no_ranks(saved, cli):
    done = cli("metrics", saved(lines(row[1:] for row in [HEADER, *ROWS])), "--json")
    assert json.loads(done.out)["results"][0]["rank1"] is None
    assert "no column 'probe_template_id'" in done.err


def test_a_list_of_pairs_gets_no_ranks(saved, measured):
    pairs = [row for i, row in enumerate(ROWS) if i % 13 < 2]
    (result,) = measured(saved(lines([HEADER, *pairs])))
    assert result["rank1"] is None
    assert result["intervals"]["eer"]


def test_a_missing_score_is_a_miss_and_is_announced(saved, cli):
    path = saved("1 nan\n1 5\n1 6\n1 7\n-1 0\n")
    assert "row 1: no score" in cli("metrics", path).err
    with pytest.warns(UserWarning, match="no score"):
        assert read_scores(path).rates(1) == (0, 0.25)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("1 0.1\n-1 0.9\n", "--distances"),
        (FOUR + "na NA p2 3\n", "two different subjects"),
        (WITH_SUBJECTS["five columns"] * 2, "144 rows repeat"),
    ],
    ids=["distances", "case", "repeats"],
)
def test_likely_slips_are_pointed_out(content, warning, saved, cli):
    done = cli("metrics", saved(content))
    assert (done.status, warning in done.err) == (0, True)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "is empty"),
        (lines([HEADER]), [], "no rows"),
        (CLEAN.replace("score", "similarity"), [], "no column 'score'"),
        (CLEAN.replace("bio_ref_subject_id", "who"), [], "no column 'bio_ref_subject_id'"),
        (CLEAN + "p0,7,7,high\n", [], "row 146: 'high'"),
        (CLEAN + "p0,7,7,inf\n", [], "row 146: the score is infinite"),
        (CLEAN + "p0,,7,1\n", [], "row 146: a subject is blank"),
        (FOUR + "7 7 0.5\n" + FOUR, [], "row 145"),
        ("1,high\n1,0.5\n-1,0.2\n", [], "row 1: 'high'"),
        ("0.5\n0.7\n", [], "--genuine and --impostor"),
        ("1 0.5\n2 0.7\n", [], "row 2: the label is 2"),
        ("1 0.5\n-1 0.2\n0 0.1\n", [], "row 3: the label is 0"),
        ("1 0.5\n1 0.7\n", [], "no impostor"),
        ("a b p 0.5\n", [], "no genuine"),
        (CLEAN, ["--by", "sex"], "unknown group column 'sex'"),
        (TWO, ["--by", "sex"], "leave out --by"),
        (CLEAN, ["--by", "bio_ref_subject_id"], "differs from an earlier row"),
        (CLEAN, ["--fmr", "1"], "give 0.001"),
        (CLEAN, ["--genuine", "other.txt"], "both --genuine and --impostor"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(content, options, message, saved, cli):
    done = cli("metrics", saved(content), *options)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_a_file_too_large_for_memory_is_refused_unread(saved, cli, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    with (path := saved(CLEAN)).open("ab") as stream:
        stream.truncate(3 * 10**8)
    done = cli("metrics", path)
    assert (done.status, "needs about 1.2 GB" in done.err) == (2, True)


def test_damaged_files_give_figures_or_one_clear_line(saved, cli):
    rng = np.random.default_rng(0)
    for _ in range(100):
        content = bytearray(rng.choice([CLEAN[:600], FOUR[:400], TWO[:200]]).encode())
        for at in rng.integers(0, len(content), 3):
            content[at] = rng.choice(list(b' ,;\n"-e0\xff'))
        done = cli("metrics", saved(bytes(content)), "--json")
        assert done.status == 0 or (done.status, done.err.count("error: ")) == (2, 1)


def test_written_scores_give_back_the_same_figures(tmp_path, measured):
    options = {"by": ["site"], "failed": [3]}
    results = [result_of("f", m, noise, options=options) for m, noise in (("none", 2), ("hda", 1))]
    evaluation = Evaluation("data", results)
    write_report(evaluation, tmp_path)
    files = [tmp_path / "scores" / f"f-{method}.csv" for method in ("none", "hda")]
    with files[0].open() as stream:
        assert set(HEADER) < set(next(csv.reader(stream)))
    again = measured(*files, "--by", "Site")
    for ours, theirs in zip(as_json(evaluation)["results"], again, strict=True):
        for key in ("rank1", "eer", "auc", "tar_at_fmr", "failed", "groups"):
            assert ours[key] == theirs[key]
    assert again[1]["difference_from_baseline"]["rank1"]["interval"][0] > 0


def test_score_files_get_a_report_too(saved, cli, tmp_path):
    done = cli("metrics", saved(CLEAN, "a.csv"), saved(TWO, "b.txt"), "-o", tmp_path / "out")
    assert done.status == 0
    assert "Difference from the first file" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert not (tmp_path / "out" / "scores").exists()


def test_the_page_speaks_in_the_files_own_terms(saved, cli, tmp_path):
    rows = [
        [f"p{i}", f"s{i}", f"s{j}", "Ff"[i % 2], "nan" if i == 3 else "0.8186" if i == j else "1.5"]
        for i in range(8)
        for j in range(8)
    ]
    rows[1][-1] = "0.999982"
    path = saved(lines([[*HEADER[:3], "probe_sex", "score"], *rows]))
    done = cli("metrics", path, "--distances", "--by", "sex", "--json", "-o", tmp_path / "out")
    page = unescape((tmp_path / "out" / "report.html").read_text("utf-8"))
    assert all(text in page for text in (">0.8186:", ">0.999982:", "p3: no score"))
    assert "−0.8" not in page
    printed = [line.removeprefix("warning: ") for line in done.err.splitlines()[:-1]]
    assert (len(printed), all(warning in page for warning in printed)) == (2, True)
    (result,) = json.loads(done.out)["results"]
    assert [group["group"] for group in result["groups"]["sex"]] == ["F"]
    limit = float(re.search(r"a distance of at most ([\d.]+):", page)[1])
    n_matched = sum(float(row[-1]) <= limit for row in rows if row[1] != row[2])
    assert f"{n_matched} of 56 pairs of different people" in page
    assert result["folds"][0]["threshold"] == pytest.approx(limit, rel=1e-3)


def test_a_report_never_replaces_its_input(saved, cli, tmp_path):
    path = saved(CLEAN, "table.csv")
    done = cli("metrics", path, "-o", tmp_path)
    assert (done.status, path.read_text("utf-8")) == (2, CLEAN)
    assert "one of the inputs" in done.err
