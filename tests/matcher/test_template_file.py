import json
import stat
from dataclasses import replace

import numpy as np
import pytest

from crossface import Matcher
from crossface.errors import InputError
from crossface.features.traits import STRANGENESS
from crossface.model.template_file import write_templates
from tests.gallery.conftest import world  # noqa: F401
from tests.matcher.vectors import saved, two_views


@pytest.fixture
def made(cli, world, tmp_path):  # noqa: F811
    path = tmp_path / "t.npz"
    run = cli("extract", world.manifest, "--model", world.model, "-o", path)
    assert "Metric: inner product" in run.out
    return world, path


def test_saved_templates_compare_as_their_images_do(made):
    world, path = made  # noqa: F811
    templates, arrays = world.matcher.load_templates(path), np.load(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert arrays["subject"].tolist() == world.faces.subjects.tolist()
    expected = world.matcher.compare(world.faces, world.faces)
    np.testing.assert_allclose(world.matcher.compare(templates, templates), expected, atol=2e-3)
    header = json.loads(arrays["templates"].item())
    assert header["thresholds"]["sketch"]["0.001"]["score"] == world.matcher.threshold(0.001)
    assert header["model"] == world.matcher.fingerprint


def test_the_dot_product_is_the_score_between_ordinary_rows_and_can_flatter_others(made):
    world, path = made  # noqa: F811
    matcher, templates = world.matcher, world.matcher.load_templates(path)
    for i, template in enumerate(templates):
        template.traits[STRANGENESS] = [0, 0, 1, 1, 2.9, 2.9][i % 6]
        templates[i] = replace(template, familiar=i < 14)
    write_templates(path, matcher.model, world.faces.samples, templates)
    arrays = np.load(path)
    vectors, ordinary = arrays["vector"].astype(np.float32), arrays["ordinary"]
    across = np.outer(arrays["view"] == "sketch", arrays["view"] == "photo")
    excess = vectors @ vectors.T - matcher.compare(templates, templates)
    assert np.abs(excess[across & np.outer(ordinary, ordinary)]).max() < 1e-5
    is_high = vectors @ vectors.T > matcher.threshold(0.01)
    assert excess[across & np.outer(~ordinary, ~ordinary) & is_high].min() > 0.01
    assert not ordinary[14:].any()


def test_a_distance_becomes_an_inner_product_too(tmp_path):
    matcher = Matcher(method="hda,metric=euclidean").fit(saved(tmp_path, two_views(20, width=8)))
    assert matcher.model.gallery.is_euclidean
    features, path = saved(tmp_path, two_views(5, seed=1, width=8)), tmp_path / "t.npz"
    matcher.save_templates(features, path)
    photos, sketches = np.split(np.load(path)["vector"], 2)
    expected = matcher.compare(features, features, "sketch", "photo")
    np.testing.assert_allclose(sketches @ photos.T, expected, rtol=1e-4)
    templates = matcher.load_templates(path)
    np.testing.assert_allclose(matcher.compare(templates[5:], templates[:5]), expected, rtol=1e-4)


def test_a_failed_image_gets_no_row_and_subjects_are_optional(cli, made, tmp_path):
    world, path = made  # noqa: F811
    (tmp_path / "m.csv").write_text(f"path,site\nnone.png,a\n{world.photo('s021')},b\n")
    run = cli("extract", tmp_path / "m.csv", "--model", world.model, "-o", path, "--json")
    assert json.loads(run.out)["failures"][0]["name"] == "none.png"
    assert np.load(path)["group:site"].tolist() == ["b"]


def test_the_wrong_file_is_refused(cli, made, tmp_path):
    world, path = made  # noqa: F811
    with pytest.raises(InputError, match="another model"):
        Matcher("hog").load_templates(path)
    with pytest.raises(InputError, match="holds no templates"):
        world.matcher.load_templates(saved(tmp_path, two_views(2)))
    assert "holds templates, not features" in cli("train", path, "-o", tmp_path / "m.cfm").err
    run = cli("extract", world.manifest, "--model", world.model, "-o", path, "--fast")
    assert "leave out --fast" in run.err
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"vector": arrays["vector"][:, 1:]})
    with pytest.raises(InputError, match="damaged"):
        world.matcher.load_templates(path)
