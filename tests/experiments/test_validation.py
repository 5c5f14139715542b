"""A saved model on labelled people; distractors; and what a report may claim."""

import json
from html import unescape
from itertools import combinations

import numpy as np
import pytest

import crossface
from crossface import Matcher
from crossface.datasets import load_dataset, make_faces, write_faces
from crossface.errors import CrossfaceWarning
from crossface.experiments import evaluate
from crossface.metrics import Comparisons, Searches

pytestmark = pytest.mark.slow


def vectors(path, n_subjects, n_extra=0, noise=0.5, seed=0, **columns):
    """Two views of some subjects, and further subjects in the gallery's view alone."""
    random = np.random.default_rng(seed)
    people = random.normal(size=(n_subjects + n_extra, 16))
    subjects = np.r_[:n_subjects, : n_subjects + n_extra]
    rows = people[subjects] + noise * random.normal(size=(len(subjects), 16))
    views = ["sketch"] * n_subjects + ["photo"] * (n_subjects + n_extra)
    np.savez(path, x=rows, subject=subjects + 1000 * seed, view=views, **columns)
    return path


def test_a_model_is_measured_at_its_own_threshold_and_by_group(cli, drawn_model, tmp_path):
    manifest = write_faces(make_faces(14, seed=5), tmp_path / "new")
    header, *rows = manifest.read_text().splitlines()
    sites = ["north" if "s00" in row else "south" for row in rows]
    manifest.write_text(
        "\n".join([f"{header},site", *map(",".join, zip(rows, sites, strict=True))])
    )
    options = "--model", drawn_model, "--fmr", 0.1, "--by", "site", "-o", tmp_path / "out"
    answer = json.loads(cli("evaluate", manifest, *options, "--json").out)
    matcher, data, (result,) = Matcher.load(drawn_model), load_dataset(manifest), answer["results"]
    sides = [data.take(data.views == view) for view in matcher.views]
    wrong = (matcher.compare(*sides) >= matcher.threshold(0.1)) != np.eye(14, dtype=bool)
    model, (north, south) = result["model"], result["groups"]["site"]
    assert model["fmr"] == pytest.approx((wrong.sum() - wrong.trace()) / (14 * 13))
    assert 0 < model["fmr"] < model["fmr_upper"] < 1
    assert wrong.trace() / 14 == model["fnmr"] < model["fnmr_upper"]
    assert north["fmr_errors"] + north["fnmr_errors"] == wrong[:9].sum()
    assert south["fmr_errors"] + south["fnmr_errors"] == wrong[9:].sum()
    page = unescape((tmp_path / "out" / "report.html").read_text())
    assert (result["fingerprint"], answer["version"]) == (
        matcher.fingerprint,
        crossface.__version__,
    )
    assert matcher.fingerprint in page
    assert "subjects that it wasn't trained on" not in page
    assert page.index("Different people, matched") < page.index("Same person, least alike")


def test_one_view_is_split_into_first_images_and_probes(cli, drawn_model, tmp_path):
    manifest = write_faces(make_faces(6, ["photo"], n_images=3), tmp_path / "three")
    (result,) = json.loads(cli("evaluate", manifest, "--model", drawn_model, "--json").out)[
        "results"
    ]
    assert (result["folds"][0]["n_genuine"], result["folds"][0]["n_impostor"]) == (12, 60)
    lone = write_faces(make_faces(6, ["photo"]), tmp_path / "one")
    for arguments, said in [([lone], "two subjects"), ([manifest, "--fast"], "leave out --fast")]:
        run = cli("evaluate", *arguments, "--model", drawn_model)
        assert (run.status, run.err.count("\n"), said in run.err) == (2, 1, True)


@pytest.mark.parametrize("protocol", ["folds", "cufsf"])
@pytest.mark.filterwarnings("ignore::crossface.errors.CrossfaceWarning")
def test_gallery_only_people_are_in_every_gallery_and_change_no_model(tmp_path, protocol):
    whole = dict(np.load(vectors(tmp_path / "whole.npz", 20, 30)))
    for name, rows in ("paired", slice(40)), ("others", slice(40, None)):
        np.savez(tmp_path / name, **{key: each[rows] for key, each in whole.items()})
    plain, inside, added = (
        evaluate(tmp_path / name, methods="hda", protocol=protocol, **more).results[0]
        for name, more in [
            ("paired.npz", {}),
            ("whole.npz", {}),
            ("paired.npz", {"distractors": tmp_path / "others.npz"}),
        ]
    )
    for alone, *crowded in zip(plain.folds, inside.folds, added.folds, strict=True):
        for fold in crowded:
            assert fold.point.threshold == pytest.approx(alone.point.threshold)
            assert len(fold.comparisons.gallery) == len(alone.comparisons.gallery) + 30
    assert plain.by_size is None
    ends = [each.figures["rank1"].value for each in (plain, added)]
    assert added.by_size[1, [0, -1]] == pytest.approx(ends)


def test_distractors_get_their_plots_and_those_in_the_data_are_left_out(cli, tmp_path):
    data, others = vectors(tmp_path / "a.npz", 20), vectors(tmp_path / "b.npz", 0, 50)
    run = cli("evaluate", data, "--method", "hda", "--distractors", others, "-o", tmp_path / "out")
    assert "20 distractors are in" in run.err
    assert "FNIR@1%" in run.out
    assert {"open-set", "gallery-size"} < {each.stem for each in tmp_path.glob("out/figures/*")}


def test_rank_by_gallery_size_is_the_mean_over_every_choice_of_distractors():
    scores, own = np.random.default_rng(0).normal(size=(4, 10)) + np.eye(4, 10), [0, 1, 2, 3]
    sizes, rates = Searches(Comparisons.from_matrix(scores, own, range(10))).rates_by_size()
    for size, rate in zip(sizes, rates, strict=True):
        galleries = combinations(range(4, 10), int(size) - 4)
        hits = [scores[:, [*own, *more]].argmax(axis=1) == own for more in galleries]
        assert rate == pytest.approx(np.mean(hits))


@pytest.mark.parametrize("hubness", [0, 0.6])
def test_the_upper_bound_covers_the_true_rate_and_isnt_idle(hubness):
    random, subjects = np.random.default_rng(0), np.arange(60).repeat(2)
    true = 0.02275  # Two deviations.
    bounds = []
    for _ in range(200):
        own = hubness / 2**0.5 * random.normal(size=60)
        pairs = np.triu(random.normal(size=(60, 60)), 1)
        scores = own[:, None] + own + (1 - hubness**2) ** 0.5 * (pairs + pairs.T)
        bounds.append(
            Comparisons.from_matrix(scores[subjects], subjects, range(60)).upper_bounds(2)
        )
    fmr = np.array(bounds)[:, 0]
    assert np.mean(fmr > true) > 0.87
    assert np.median(fmr) < 2 * true


def test_any_method_can_be_compared_with_another(cli, tmp_path):
    data = vectors(tmp_path / "a.npz", 30, noise=1)
    options = "--method", "hda", "--method", "pca", "--bare", "--versus", "pca"
    hda, pca, _ = json.loads(cli("evaluate", data, *options, "--json").out)["results"]
    gain = hda["difference_from_versus"]["eer"]
    assert gain["value"] == pytest.approx(hda["eer"] - pca["eer"])
    assert gain["interval"][0] < gain["value"] < gain["interval"][1]
    assert (hda["model"], pca["difference_from_versus"]) == (None, {})
    out = cli("evaluate", data, *options).out
    assert "Difference from pca" in out
    assert "Bare scores" in out


def test_training_that_did_harm_isnt_recommended(tmp_path):
    data = vectors(tmp_path / "a.npz", 60)
    good, bad, _ = evaluate(data, methods=["hda", "pca,n_components=1"], tune=False).results
    assert bad.is_model
    assert (bool(good.train_command), bool(bad.train_command)) == (True, False)


def test_a_learner_that_cant_be_saved_has_bare_scores_and_says_so(tmp_path):
    from sklearn.decomposition import PCA

    with pytest.warns(CrossfaceWarning, match="PCA has bare scores"):
        result, _ = evaluate(vectors(tmp_path / "a.npz", 20), methods=PCA(4)).results
    assert not result.is_model


def test_views_of_different_widths_are_evaluated_trained_and_compared(cli, tmp_path):
    random = np.random.default_rng(0)
    people = random.normal(size=(40, 4))
    sketch, photo = (people @ random.normal(size=(4, width)) for width in (5, 12))
    labels = {"view": ["sketch", "photo"] * 40, "subject": np.arange(40).repeat(2)}
    np.savez(data := tmp_path / "a.npz", sketch=sketch, photo=photo, **labels)
    run = cli("evaluate", data, "--method", "mcm2l", "--tune", "--json", "-o", tmp_path / "out")
    (result,) = json.loads(run.out)["results"]
    assert result["rank1"] > 0.9
    matcher = Matcher(method="mcm2l").fit(data)
    assert np.mean(matcher.compare(sketch, photo).argmax(axis=1) == range(40)) > 0.9
    assert "use --method mcm2l" in cli("evaluate", data).err
    np.savez(data, sketch=sketch[1:], photo=photo, **labels)
    assert "sketch has 39 rows" in cli("evaluate", data).err


def test_a_rate_that_cant_be_reached_is_said_to_be_so(cli, tmp_path):
    scores = tmp_path / "scores.txt"
    scores.write_text("1 1\n" * 50 + "-1 1\n" * 50 + "-1 0\n" * 550)
    cli("metrics", scores, "-o", tmp_path / "out")
    page = unescape((tmp_path / "out" / "report.html").read_text())
    assert "FMR 1% can't be reached: no true pair" in page
    assert "FMR 0.1% can't be reached with so few" in page
