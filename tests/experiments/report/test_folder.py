"""A report's folder holds one whole run."""

import errno
import json

import pytest

from crossface.errors import Failure
from crossface.experiments.report import write_report
from crossface.experiments.results import Evaluation
from tests.experiments.report.simulated import numbered, result_of

OWN = {"notes.txt", "figures/mine.pdf", "scores/mine.csv"}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("crossface.experiments.report.draw_panels", lambda _: [])


def run(method, **options):
    result = result_of("f", method, 0, subjects=numbered(6), options=options)
    return Evaluation("data", [result], failures=[Failure("a.png", "no face")] if options else [])


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def folder(tmp_path):
    for name in OWN:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text("mine")
    return write_report(run("lda", by=["site"], failed=[0]), tmp_path / "out").parent


def set_files(folder, files):
    record = json.loads((folder / "results.json").read_text())
    (folder / "results.json").write_text(json.dumps(record | {"files": files}))
    return record["files"]


def test_a_second_run_removes_the_first_and_nothing_else(folder):
    assert {"groups.csv", "failures.csv", "mistakes.csv", "scores/f-lda.csv"} < {*contents(folder)}
    write_report(run("hda"), folder)
    written = {"report.html", "results.json", "table.csv", "table.md", "table.tex"}
    assert contents(folder).keys() == OWN | written | {"scores/f-hda.csv"}


def test_a_damaged_list_removes_no_other_file(folder):
    (outside := folder.parent / "outside.csv").touch()
    set_files(folder, ["notes.txt", "../outside.csv", "scores/../../outside.csv", str(outside)])
    write_report(run("hda"), folder)
    assert outside.exists()
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("n_written", [0, 2, 5])
def test_a_full_disk_leaves_the_earlier_report_as_it_was(folder, n_written, monkeypatch):
    before, room = contents(folder), iter(range(n_written))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(OSError, match="No space") as error:
        write_report(run("hda"), folder)
    assert error.value.filename == str(folder)
    assert contents(folder) == before


def test_metrics_never_replaces_an_evaluation(folder, cli):
    before, scores = contents(folder), folder / "scores" / "f-lda.csv"
    done = cli("metrics", scores, "-o", folder)
    assert (done.status, done.err.count("\n"), contents(folder)) == (2, 1, before)
    assert "report of an evaluation" in done.err
    assert [cli("metrics", scores, "-o", folder / "metrics").status for _ in range(2)] == [0, 0]
