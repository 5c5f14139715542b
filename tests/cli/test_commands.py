import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from crossface import Matcher
from crossface.files import cache_folder

HEAVY = {"sklearn", "scipy", "numba", "matplotlib", "onnx", "huggingface_hub", "joblib"}


def modules_loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "crossface", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr[-500:]
    return {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}


@pytest.fixture
def pair(drawn_manifest):
    return [drawn_manifest.parent / view / "s003" / "1.png" for view in ("sketch", "photo")]


def test_help_and_verify_load_nothing_heavy(drawn_model, pair):
    assert not modules_loaded_by("--help") & {*HEAVY, "numpy", "cv2", "rich"}
    loaded = modules_loaded_by("verify", *pair, "--model", drawn_model)
    assert "cv2" in loaded
    assert not loaded & HEAVY


def test_a_network_is_optimised_only_once(real_data, pair):
    modules_loaded_by("verify", *pair)
    assert not modules_loaded_by("verify", *pair) & HEAVY


def test_train_gives_an_account_and_keeps_no_features(cli, drawn_manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path / "cache"))
    run = cli("train", drawn_manifest, "-o", tmp_path / "m.cfm", "--features", "hog")
    assert run.status == 0
    for part in (
        "Gallery view: photo",
        "32 images of 16 subjects",
        "before",
        "after",
        "used: none",
    ):
        assert part in run.out
    assert "extrapolated from 16 subjects" in run.err
    assert Matcher.load(tmp_path / "m.cfm").trained
    assert not cache_folder().exists()


def test_verify_exits_with_1_for_no_match(cli, drawn_model, pair):
    options = "--model", drawn_model, "--probe-view", "photo", "--fmr", 0.05, "--json"
    same = cli("verify", pair[1], pair[1], *options)
    decision = json.loads(same.out)
    assert (same.status, decision["match"]) == (0, True)
    assert decision["estimated_fmr"] <= 0.05
    stranger = pair[1].parent.parent / "s006" / "1.png"
    other = cli("verify", pair[0], stranger, "--model", drawn_model, "--fmr", 1e-9)
    assert (other.status, other.out.splitlines()[0]) == (1, "no match")


def test_saved_features_train_the_same_matcher_as_their_images(cli, drawn_manifest, pair, tmp_path):
    options = "--features", "hog", "--detector", "haar"
    assert cli("extract", drawn_manifest, "-o", tmp_path / "f.npz", *options).status == 0
    assert np.load(tmp_path / "f.npz")["split"].tolist().count("test") == 16
    cli("train", tmp_path / "f.npz", "-o", tmp_path / "a.cfm", "--method", "hda")
    cli("train", drawn_manifest, "-o", tmp_path / "b.cfm", "--method", "hda", *options)
    first, second = (Matcher.load(tmp_path / name).verify(*pair) for name in ("a.cfm", "b.cfm"))
    assert first == second


def test_models_are_listed_and_a_missing_one_names_the_ways_out(pair, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    listed = json.loads(cli("models", "list", "--json").out)["models"]
    assert [model["status"] for model in listed] == ["missing"] * 4
    for arguments in (("models", "download"), ("verify", *pair)):
        done = subprocess.run(
            [sys.executable, "-m", "crossface", *arguments], capture_output=True, text=True
        )
        (line,) = done.stderr.splitlines()
        assert done.returncode == 2
        assert all(part in line for part in (".onnx", str(tmp_path), "--detector haar"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train {data} -o {data}", "one of the inputs"),
        ("train {data} -o {sketch}", "one of the inputs"),
        ("train {data} -o .", "is a folder"),
        ("train nowhere.csv -o m", "nowhere.csv"),
        ("train {data} -o m --method best", "unknown method 'best'; choose from auto"),
        ("train {data} -o m --features sift", "unknown feature 'sift'; choose from sface"),
        ("train {data} -o m --features arcface", "arcface:weights.onnx"),
        ("train {data} -o m --features lcsse", "name a method too"),
        ("train {data} -o m --features LCSSE", "name a method too"),
        ("train {data} -o m --features lcsse+hog", "name a method too"),
        ("train {data} -o m --detector dlib", "unknown detector"),
        ("train {data} -o m --gallery-view ir", "choose from photo, sketch"),
        ("extract {data} -o features.csv", "must end in .npz"),
        ("verify {sketch} {data} --model {model}", "isn't an image"),
        ("verify {sketch} gone.png --model {model}", "gone.png"),
        ("verify {sketch} {sketch} --model {data}", "isn't a crossface model"),
        ("verify {sketch} {sketch} --model gone.cfm", "gone.cfm"),
        ("verify {sketch} {sketch} --model {model} --fmr 2", "between 0 and 1"),
    ],
)
def test_bad_input_gets_one_line(
    cli, drawn_manifest, drawn_model, pair, tmp_path, monkeypatch, command, cause
):
    monkeypatch.chdir(tmp_path)
    names = {"data": drawn_manifest, "model": drawn_model, "sketch": pair[0]}
    run = cli(*(word.format(**names) for word in command.split()))
    (line,) = run.err.splitlines()
    assert (run.status, run.out) == (2, "")
    assert cause in line
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_no_command_opens_a_network_connection(
    real_data, drawn_manifest, pair, tmp_path, monkeypatch
):
    for name in ("HF_HUB_OFFLINE", "ORT_DISABLE_TELEMETRY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    for arguments in (
        ("train", drawn_manifest, "-o", "m.cfm", "--method", "hda"),
        ("evaluate", drawn_manifest, "--method", "hda"),
        ("enroll", "g.db", pair[1], "--model", "m.cfm"),
        ("identify", "g.db", pair[0]),
    ):
        trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=network", "-o", "trace"]
        subprocess.run([*trace, sys.executable, "-m", "crossface", *arguments], check=True)
        calls = (tmp_path / "trace").read_text()
        assert "exited with 0" in calls
        assert "AF_INET" not in calls


def test_a_score_file_with_no_score_at_all_is_refused(cli, tmp_path):
    rows = "probe_subject_id,bio_ref_subject_id,score\na,a,\na,b,\n"
    (tmp_path / "scores.csv").write_text(rows)
    run = cli("metrics", tmp_path / "scores.csv")
    assert (run.status, "has no score in any row" in run.err) == (2, True)
