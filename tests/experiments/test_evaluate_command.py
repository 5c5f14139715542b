import json
import shlex
import sys
from html import unescape
from pathlib import Path

import pytest

from crossface import Matcher
from crossface.datasets import load_dataset, make_faces, write_faces
from crossface.metrics import split_scores

pytestmark = pytest.mark.slow

QUICK = ("--features", "hog", "--detector", "haar", "--no-cache")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    path = write_faces(make_faces(12), tmp_path_factory.mktemp("faces"))
    header, *rows = path.read_text().splitlines()
    rows = [f"{row},{'ab'[i < 12]}" for i, row in enumerate(rows)]
    path.write_text("\n".join([f"{header},Camera Site", *rows]))
    return path


def test_json_has_the_methods_asked_for_and_then_the_baseline(cli, manifest):
    run = cli("evaluate", manifest, *QUICK, "--method", "hda", "--method", "auto", "--json")
    results = json.loads(run.out)["results"]
    assert [result["method"] for result in results] == ["hda", "auto", "none"]
    for result in results:
        assert result["features"] == "hog"
        assert all(0 <= result[name] <= 1 for name in ("rank1", "eer", "auc"))
        assert "0.001" in result["tar_at_fmr"]
    assert "Gallery view: photo" in run.err


def test_the_report_holds_groups_and_a_command_that_repeats_the_run(cli, manifest, tmp_path):
    options = ("--method", "hda", "--by", "Camera Site", "--gallery-view", "Sketch", "--no-images")
    run = cli("evaluate", manifest, *QUICK, *options, "-o", tmp_path)
    assert run.status == 0
    assert "Gallery view: sketch" in run.err
    page = unescape((tmp_path / "report.html").read_text())
    assert "camera_site" in page
    command = page[page.index("crossface evaluate ") :].split("<")[0]
    assert cli(*shlex.split(command)[1:-2]).out == run.out


@pytest.mark.parametrize(
    "methods",
    [
        [],
        ["--method", "hda", "--sweep", "shrinkage=0.3"],
        ["--method", "lda", "--tune"],
        ["--method", "khda"],
        ["--method", "mcm2l,metric=euclidean,max_iter=5"],
        ["--method", "crossface:HDA"],
        ["--method", "none"],
        ["--unpaired"],
    ],
    ids=["auto", "swept", "tuned", "kernel", "distance", "own", "unlearnt", "unpaired"],
)
def test_the_reports_command_trains_the_model_whose_figures_it_gives(
    methods, cli, drawn_manifest, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run = cli("evaluate", drawn_manifest, *QUICK, *methods, "--json", "-o", "report")
    result = json.loads(run.out)["results"][0]
    page = unescape((tmp_path / "report" / "report.html").read_text("utf-8"))
    command = shlex.split(page[page.index("<pre>") + 5 :].split("<")[0])
    assert command == result["train_command"]
    assert cli(*command[1:]).status == 0

    matcher, data = Matcher.load("model.cfm"), load_dataset(drawn_manifest)
    threshold, model = matcher.threshold(1e-3), result["folds"][0]["model"]
    assert model["threshold"] == pytest.approx(threshold, rel=1e-5)
    assert f"threshold for FMR 0.1% is {threshold:.4g}," in page
    sides = [data.take((data.splits == "test") & (data.views == view)) for view in matcher.views]
    genuine, impostor = split_scores(matcher.compare(*sides), *(side.subjects for side in sides))
    rates = (impostor >= threshold).mean(), (genuine < threshold).mean()
    assert (model["fmr"], model["fnmr"]) == pytest.approx(rates)

    again = json.loads(cli("evaluate", drawn_manifest, "--model", "model.cfm", "--json").out)
    (scores,) = [each for each in Path("report/scores").iterdir() if is_leaders(each, methods)]
    filed = json.loads(cli("metrics", scores, "--json").out)
    for name in "rank1", "eer", "auc", "map":
        others = again["results"][0][name], filed["results"][0][name]
        assert others == pytest.approx((result[name],) * 2)
    for name in "threshold", "fmr", "fnmr", "fmr_upper", "fnmr_upper":
        assert again["results"][0]["model"][name] == pytest.approx(model[name], rel=1e-5)


def is_leaders(score_file, methods):
    return score_file.stem.endswith("none") == ("none" in methods)


def test_each_probe_view_gets_its_threshold_and_a_command_if_train_takes_them_all(cli, tmp_path):
    data = write_faces(make_faces(12, views=("photo", "sketch", "infrared")), tmp_path / "faces")

    def report(method):
        run = cli("evaluate", data, *QUICK, "--method", method, "--json", "-o", tmp_path / "out")
        page = (tmp_path / "out" / "report.html").read_text("utf-8")
        return json.loads(run.out)["results"][:2], page

    results, page = report("hda")
    assert len({fold["model"]["threshold"] for r in results for fold in r["folds"]}) == 10
    assert (page.count("models set their thresholds"), page.count("<pre>crossface train")) == (2, 1)
    results, page = report("cca")
    assert [r["train_command"] for r in results] == [None] * 2
    assert "<pre>crossface train" not in page


def test_a_method_is_found_in_the_current_folder(cli, manifest, tmp_path, monkeypatch):
    (tmp_path / "own_method.py").write_text("from crossface import HDA\nclass Own(HDA): pass\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    methods = ("--method", "own_method:Own", "--method", "hda", "--sweep", "shrinkage=0.5")
    own, hda, _ = json.loads(cli("evaluate", manifest, *QUICK, *methods, "--json").out)["results"]
    assert own["auc"] == hda["auc"]


def test_no_cache_writes_nothing(cli, manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path))
    cli("evaluate", manifest, *QUICK, "--method", "none")
    assert not list(tmp_path.iterdir())
    cli("evaluate", manifest, *QUICK[:-1], "--method", "none")
    assert list(tmp_path.iterdir())


def test_a_split_that_shares_a_subject_is_one_line_and_status_2(cli, manifest):
    leaky = manifest.with_name("leaky.csv")
    leaky.write_text("path,subject,view,split\na.png,s1,photo,train\nb.png,s1,sketch,test\n")
    run = cli("evaluate", leaky, *QUICK)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert "both splits" in run.err


def test_a_cluster_gives_the_local_figures(cli, manifest):
    distributed = pytest.importorskip("distributed")
    arguments = ("evaluate", manifest, *QUICK, "--method", "hda", "--sweep", "shrinkage=0.2,0.8")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = cli(*arguments, "--scheduler", cluster.scheduler_address)
        n_tasks = cluster.scheduler.n_tasks
    assert remote.out == cli(*arguments).out != ""
    assert n_tasks >= 5
