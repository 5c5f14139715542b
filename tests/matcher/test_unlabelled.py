import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from crossface import Matcher
from crossface.datasets import load_dataset, make_faces, write_faces
from crossface.errors import InputError
from crossface.experiments import evaluate
from crossface.matcher import FeatureStore
from crossface.training.data import Degradation, open_data
from crossface.vision.images import read_image
from tests.matcher.vectors import rank1, saved, scores, two_views


def people(n_subjects, seed=0, n_images=1):
    """Two views that are far apart, and in which a person is recognisable once that is undone."""
    data = two_views(n_subjects, seed, width=96, gap=0, n_images=n_images)
    data["X"] += 2 * np.random.default_rng(7).normal(size=(2, 96))[1 * (data["view"] == "sketch")]
    return data


def rows(data, kept):
    return {name: column[kept] for name, column in data.items()}


def apart(data):
    return rows(data, (data["subject"] % 2 == 0) == (data["view"] == "photo"))


def blank(data, where=True):
    return {**data, "subject": np.where(where, "", data["subject"].astype(str))}


def rates(matcher, fmr):
    found = scores(matcher, people(400, seed=50)) >= matcher.threshold(fmr)
    return (found.sum() - found.trace()) / (400 * 399) / fmr, found.trace() / 400


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "make",
    [
        lambda seed: apart(people(260, seed)),
        lambda seed: people(130, seed),
        lambda seed: people(40, seed, n_images=6),
    ],
    ids=["different people", "the same people", "frames"],
)
def test_thresholds_hold_without_labels(tmp_path, make, seed):
    matcher = Matcher().fit(saved(tmp_path, blank(make(seed))))
    ratio, tar = rates(matcher, 0.01)
    assert 0.4 < ratio < 2
    assert tar > 0.98
    assert rates(matcher, 0.001)[1] > 0.95


def test_unpaired_ignores_the_labels_and_claims_no_accuracy(cli, tmp_path):
    data = people(30)
    without = Matcher().fit(saved(tmp_path, {"X": data["X"], "view": data["view"]}))
    wrong = saved(tmp_path, {**data, "subject": np.random.default_rng(0).permutation(60) // 2})
    run = cli("train", wrong, "-o", tmp_path / "m.cfm", "--unpaired")
    assert "on 60 unlabelled images" in run.out
    assert "Not measured for sketch: accuracy" in run.out
    assert "rank-1" not in run.out
    loaded = Matcher.load(tmp_path / "m.cfm")
    assert loaded.fingerprint == without.fingerprint
    assert (loaded.unpaired, without.unpaired) == (True, False)
    assert loaded.account == without.account
    with pytest.raises(InputError, match="no accuracy was measured"):
        _ = loaded.account.after
    told = json.loads(cli("train", wrong, "-o", tmp_path / "m.cfm", "--unpaired", "--json").out)
    assert (told["before"], told["after"], told["unmeasured"]) == (None, None, ["sketch"])


@pytest.mark.filterwarnings("ignore:.*has no .* image of")
@pytest.mark.parametrize("named", [False, True])
def test_images_outside_the_pairs_improve_the_model_and_measure_the_threshold(tmp_path, named):
    data = people(300)
    few = data["subject"] < 5
    alone = Matcher().fit(saved(tmp_path, rows(data, few)))
    data = rows(data, few | ((data["subject"] % 2 == 0) == (data["view"] == "photo")))
    data = data if named else blank(data, data["subject"] >= 5)
    helped = Matcher().fit(saved(tmp_path, data))
    assert (alone.threshold(1e-3).basis, helped.threshold(1e-3).basis) == (
        "extrapolated",
        "measured",
    )
    assert rates(helped, 1e-3)[0] < 2
    assert rates(helped, 1e-3)[1] > rates(alone, 1e-3)[1]
    assert helped.account.after.n_rivals <= 3


def test_unpaired_images_of_another_kind_only_calibrate(tmp_path):
    data, others = people(20), people(200, seed=1)
    others = blank(rows(others, others["view"] == "photo"))
    others["X"] += 1.5
    both = {name: np.concatenate([blank(data, False)[name], others[name]]) for name in data}
    matcher = Matcher().fit(saved(tmp_path, both))
    assert matcher.account.choices[0].startswith("200 unpaired photo images are unlike")
    assert matcher.account.n_images == 40
    new = people(200, seed=2)["X"][:200] + 1.5
    scores = matcher.compare(new[:100], new[100:], "photo", "photo")
    assert 0.002 < np.mean(scores >= matcher.threshold(0.01, "photo", "photo")) < 0.02


def test_only_the_view_with_pairs_is_measured(tmp_path):
    data, third = blank(people(20), False), people(30, seed=1)
    third = blank(rows(third, third["view"] == "sketch"))
    third |= {"view": np.full(30, "thermal"), "X": third["X"] - 3}
    matcher = Matcher().fit(saved(tmp_path, {k: np.concatenate([data[k], third[k]]) for k in data}))
    assert (list(matcher.account.figures), matcher.account.unmeasured) == (["sketch"], ("thermal",))
    new = people(100, seed=50)
    new["X"][100:] -= 3
    new["view"] = np.repeat(["photo", "thermal"], 100)
    assert rank1(scores(matcher, new, ("thermal", "photo"))) > 0.9


def test_nan_among_saved_subjects_is_no_label(tmp_path):
    data = people(30)
    data["subject"] = np.where(data["subject"] < 10, data["subject"], np.nan)
    dataset = FeatureStore.open(saved(tmp_path, data)).dataset
    assert dataset.labelled.tolist() == np.isfinite(data["subject"]).tolist()


def test_many_unlabelled_images_are_sampled(tmp_path):
    data = people(2100)
    data = rows(data, (data["view"] == "photo") | (data["subject"] < 30))
    account = Matcher(unpaired=True).fit(saved(tmp_path, data)).account
    assert account.n_images == 2030
    assert "Drew 2,000 of the 2,100 unlabelled photo images" in account.choices


@pytest.mark.parametrize(
    ("data", "method", "message"),
    [
        (people(6), "auto", "show about 6 people; training without pairs takes at least 10"),
        (rows(people(3), np.arange(60) % 6), "auto", "show about 3 people"),
        (people(20), "hda", "hda learns from labelled pairs; without them, use auto"),
    ],
)
def test_what_cant_be_trained_without_labels_is_refused(tmp_path, data, method, message):
    with pytest.raises(InputError, match=message):
        Matcher(method=method).fit(saved(tmp_path, blank(data)))


def test_evaluate_can_train_without_the_labels(tmp_path):
    data = people(120)
    data["split"] = np.where(data["subject"] < 60, "train", "test")
    learnt, plain = evaluate(saved(tmp_path, data), unpaired=True).results
    assert learnt.figures["rank1"].value > plain.figures["rank1"].value
    data["subject"][:60] = data["subject"][:60][::-1]
    misled = evaluate(saved(tmp_path, data), unpaired=True).results[0]
    assert misled.figures["auc"].value == learnt.figures["auc"].value
    with pytest.raises(InputError, match="names no subject"):
        evaluate(saved(tmp_path, blank(data)))


def test_evaluate_never_tests_on_unlabelled_rows(tmp_path):
    data = people(60)
    results = evaluate(saved(tmp_path, blank(data, data["subject"] >= 20)), None, ["auto", "hda"])
    for result in results.results:
        assert sum(fold.n_genuine for fold in result.folds) == 20


def test_a_manifest_needs_no_subjects_and_several_are_one(cli, tmp_path):
    faces = make_faces(24)
    first, second = (
        write_faces(faces.take(half), tmp_path / name)
        for name, half in (("jan", faces.subjects <= "s012"), ("feb", faces.subjects > "s012"))
    )
    command = "-o", tmp_path / "m.cfm", "--features", "hog/256"
    assert "on 48 images of 24 subjects." in cli("train", first, second, *command).out
    second.write_text(second.read_text().replace("subject", "note", 1))
    assert "of 12 subjects and 24 unlabelled images" in cli("train", first, second, *command).out
    assert "on 24 unlabelled images" in cli("train", second, *command).out


def layout(root, names, given, **options):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    options = {"unpaired": False, "degradation": None, **options}
    store = open_data([root / each for each in given], "yunet", False, None, **options)
    return [(sample.view, sample.subject) for sample in store.dataset.samples]


@pytest.mark.parametrize(
    ("names", "given"),
    [
        (["cam/a.png", "nir/b.png"], ["cam", "nir"]),
        (["cam/a.png", "nir/b/1.png"], ["cam", "nir"]),
        (["jan/cam/a.png", "feb/nir/b.png"], ["jan", "feb"]),
        (["cam/a.png", "feb/nir/b.png", "feb/cam/c.png"], ["cam", "feb"]),
    ],
)
def test_among_several_a_folder_may_be_a_view(tmp_path, names, given):
    assert {("cam", "a"), ("nir", "b")} <= set(layout(tmp_path, names, given))


def test_names_matter_only_when_they_are_labels(tmp_path):
    nearly = [f"{view}/{name}-{view}.png" for view in ("photo", "nir") for name in "ab"]
    twice = [f"{month}/{view}/1.png" for month in ("jan", "feb") for view in ("photo", "nir")]
    for names, given, message in [
        (nearly, ["photo", "nir"], "names nearly pair"),
        (twice, ["jan", "feb"], "would both be subject '1'"),
    ]:
        with pytest.raises(InputError, match=message):
            layout(tmp_path, names, given)
        assert len(layout(tmp_path, names, given, unpaired=True)) == 4


def test_feature_files_join_only_if_they_match(tmp_path):
    data = people(12)
    for name, part in (("a", data["subject"] < 6), ("b", data["subject"] >= 6)):
        shutil.move(saved(tmp_path, rows(data, part)), tmp_path / f"{name}.npz")
    assert Matcher().fit([tmp_path / "a.npz", tmp_path / "b.npz"]).account.n_subjects == 12
    with pytest.raises(InputError, match="don't hold the same features"):
        Matcher().fit([tmp_path / "a.npz", saved(tmp_path, two_views(6))])


def test_a_degraded_view_is_learnt_from_sharp_images_alone(cli, tmp_path):
    manifest = write_faces(make_faces(30, ["photo"]), tmp_path)
    options = "--degrade", "size=48,blur=1.5", "--features", "hog/512"
    run = cli("train", manifest, "-o", tmp_path / "m.cfm", *options)
    assert "Not measured for degraded" in run.out
    matcher = Matcher.load(tmp_path / "m.cfm")
    assert (matcher.views, matcher.degrade) == (("degraded", "photo"), "size=48,blur=1.5")
    new = Degradation(48, 1.5).apply(make_faces(30, ["photo"], seed=5))
    assert max(read_image(new.samples[-1].image).shape) == 48
    probes, gallery = (new.take(new.views == view) for view in matcher.views)
    plain = Matcher("hog/512").compare(probes, gallery)
    assert rank1(matcher.compare(probes, gallery)) > rank1(plain)
    with pytest.raises(InputError, match="give the sharp images alone"):
        matcher.fit(make_faces(4))


@pytest.mark.parametrize("text", ["", "32", "size=4", "size=nan", "jpeg=0", "blur=0", "noise=3"])
def test_a_bad_degradation_is_refused(text):
    with pytest.raises(InputError, match="as in size=32"):
        Degradation.parse(text)


def test_negatives_are_inverted_without_a_label(real_data):
    photos = load_dataset(real_data / "strangers", one_view=True).take(np.arange(24))
    samples = [
        replace(sample, view="negative", image=~read_image(sample.image)) if i % 2 else sample
        for i, sample in enumerate(photos.samples)
    ]
    store = FeatureStore.open(replace(photos, samples=tuple(samples)))
    choices = Matcher("sface", unpaired=True).fit(store).account.choices
    assert "Preparation of negative: invert" in choices
