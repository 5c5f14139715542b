"""One model and one gallery for any number of views."""

from dataclasses import replace

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.datasets import Dataset, make_faces, write_faces
from crossface.errors import CrossfaceWarning, InputError
from crossface.experiments import evaluate
from tests.matcher.vectors import rank1, saved, scores
from tests.model_bytes import reloaded

VIEWS = ("photo", "sketch", "tiny")


def three_views(n_subjects, seed=0, n_images=1, width=60):
    """Identities under noise. Each probe view has an offset and a nuisance of its own."""
    world, random = np.random.default_rng(99), np.random.default_rng(seed)
    subject = np.tile(np.arange(n_subjects), 3 * n_images)
    view = np.repeat(VIEWS, n_subjects * n_images)
    X = random.normal(size=(n_subjects, width))[subject]
    X += 0.8 * random.normal(size=X.shape)
    for name in VIEWS[1:]:
        offset, nuisance = 1.5 * world.normal(size=width), world.normal(size=(3, width))
        X += (view == name)[:, None] * (offset + random.normal(size=(len(X), 3)) @ nuisance)
    return {"X": X, "subject": subject, "view": view}


def only(data, kept):
    return {name: array[kept] for name, array in data.items()}


@pytest.mark.parametrize("method", ["auto", "hda", "khda", "mvda", "mcm2l", "kmcm2l"])
def test_one_model_serves_each_view_about_as_well_as_its_own_would(tmp_path, method):
    data, new = three_views(80), three_views(200, seed=1)
    # No subject is in all three views.
    data = only(data, data["view"] != np.where(data["subject"] % 2, "sketch", "tiny"))
    matcher = Matcher(method=method).fit(saved(tmp_path, data))
    matcher = reloaded(matcher)
    assert matcher.views == ("sketch", "tiny", "photo")
    assert list(matcher.account.figures) == ["sketch", "tiny"]
    for view, other in (("sketch", "tiny"), ("tiny", "sketch")):
        with pytest.warns(CrossfaceWarning, match=f"no {view} image"):
            apart = Matcher(method=method).fit(saved(tmp_path, only(data, data["view"] != other)))
        pair = view, "photo"
        assert rank1(scores(matcher, new, pair)) > rank1(scores(apart, new, pair)) - 0.08


def test_every_pair_of_views_keeps_its_threshold_on_any_scale(tmp_path):
    matcher = Matcher().fit(saved(tmp_path, three_views(150)))
    new = saved(tmp_path, three_views(200, seed=1))
    strangers = ~np.eye(200, dtype=bool)
    everything = matcher.compare(new, new) >= matcher.threshold(0.01)
    for i, first in enumerate(VIEWS):
        for j, second in enumerate(VIEWS):
            stated = matcher.compare(new, new, first, second) >= matcher.threshold(
                0.01, first, second
            )
            assert 0.003 < stated[strangers].mean() < 0.02
            block = everything[200 * i : 200 * i + 200, 200 * j : 200 * j + 200]
            assert (block != stated).mean() < 1e-4


@pytest.mark.parametrize("method", ["auto", "hda,n_components=3"])
def test_a_same_view_pair_is_no_worse_than_the_plain_embedding(tmp_path, method):
    matcher = Matcher(method=method).fit(saved(tmp_path, three_views(20)))
    new = three_views(150, seed=1, n_images=2)
    new = only(new, new["view"] == "photo")
    ours = matcher.compare(*[saved(tmp_path, new)] * 2)[:150, 150:]
    unit = new["X"] / np.linalg.norm(new["X"], axis=1, keepdims=True)
    assert rank1(ours) == pytest.approx(rank1(unit[:150] @ unit[150:].T), abs=0.01)


def test_a_same_view_pair_uses_the_learnt_space_where_that_is_shown_to_help(tmp_path):
    matcher = Matcher().fit(saved(tmp_path, three_views(60, n_images=2)))
    new = three_views(150, seed=1, n_images=2)
    new = only(new, new["view"] == "sketch")
    ours = matcher.compare(*[saved(tmp_path, new)] * 2)[:150, 150:]
    unit = new["X"] / np.linalg.norm(new["X"], axis=1, keepdims=True)
    assert rank1(ours) > rank1(unit[:150] @ unit[150:].T) + 0.2


def test_one_gallery_answers_every_view(tmp_path):
    matcher = Matcher().fit(saved(tmp_path, three_views(60)))
    new = three_views(30, seed=1)
    path = saved(tmp_path, new)
    gallery = Gallery(tmp_path / "g.db", matcher)
    assert gallery.enroll(path, view="photo").added == 30
    for view in VIEWS:
        expected = matcher.compare(path, path, view, "photo")
        firsts = [each.candidates[0] for each in gallery.identify_all(path, view=view)]
        assert [int(first.subject) for first in firsts] == expected.argmax(axis=1).tolist()
        assert [first.score for first in firsts] == pytest.approx(expected.max(axis=1), abs=1e-4)
    with pytest.warns(CrossfaceWarning, match="passed over 30 photo images"):
        assert [each.view for each in gallery.identify_all(path)] == new["view"][30:].tolist()


def test_evaluate_reports_each_probe_view_and_fits_two_view_methods_apart(tmp_path):
    path = saved(tmp_path, three_views(40))
    results = evaluate(path, methods=["auto", "hda", "cca"], tune=False).results
    pairs = [("sketch", "photo"), ("tiny", "photo")]
    assert [(r.method, r.views) for r in results] == [
        (method, pair) for method in ("auto", "hda", "cca", "none") for pair in pairs
    ]
    assert min(r.figures["rank1"].value for r in results[:4]) > results[-1].figures["rank1"].value
    with pytest.raises(InputError, match="cca takes two views"):
        Matcher(method="cca").fit(path)


def test_a_view_that_shares_too_few_subjects_with_the_gallery_is_named(tmp_path):
    data = three_views(20)
    data = only(data, (data["view"] != "tiny") | (data["subject"] < 3))
    with pytest.raises(InputError, match=r"3 training subjects .* both tiny and photo"):
        Matcher().fit(saved(tmp_path, data))


def test_three_views_of_images_through_the_commands(cli, tmp_path):
    manifest = write_faces(make_faces(10, ("photo", "sketch", "infrared")), tmp_path / "faces")
    model, gallery = tmp_path / "m.cfm", tmp_path / "g.db"
    run = cli("train", manifest, "-o", model, "--features", "hog/256")
    assert "Probe view: sketch, infrared. Gallery view: photo." in run.out
    assert (
        "(photo: 10)" in cli("enroll", gallery, manifest, "--model", model, "--view", "photo").out
    )
    assert "1.png (infrared): " in cli("identify", gallery, manifest, "--view", "infrared").out


def test_a_stated_view_picks_a_data_sets_rows(drawn_model):
    matcher, faces = Matcher.load(drawn_model), make_faces(3, seed=9)
    sketches, photos = (faces.take(faces.views == view) for view in matcher.views)
    expected = matcher.compare(sketches, photos)
    np.testing.assert_array_equal(matcher.compare(faces, faces, "sketch", "photo"), expected)
    renamed = Dataset(tuple(replace(sample, view="drawing") for sample in sketches.samples))
    np.testing.assert_array_equal(matcher.compare(renamed, photos, "sketch"), expected)


def test_a_folder_works_wherever_a_list_does(drawn_model, drawn_manifest):
    matcher, folder = Matcher.load(drawn_model), drawn_manifest.parent / "photo" / "s001"
    expected = matcher.embed(sorted(folder.iterdir())).templates
    np.testing.assert_array_equal(matcher.embed(folder).templates, expected)
    assert matcher.compare([folder, folder / "1.png"], str(folder)).shape == (2, 1)
