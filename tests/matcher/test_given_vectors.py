"""A model that was trained on vectors takes vectors in place of images."""

import numpy as np
import pandas as pd
import pytest

from crossface import Matcher
from crossface.errors import InputError
from tests.matcher.vectors import rank1, saved, scores, two_views

NEW = two_views(20, seed=1)
PHOTOS, SKETCHES = np.split(NEW["X"], 2)


@pytest.fixture(scope="module", params=["auto", "hda"])
def matcher(request, tmp_path_factory):
    return Matcher(method=request.param).fit(saved(tmp_path_factory.mktemp("v"), two_views(80)))


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, list, pd.DataFrame])
def test_compare_gives_the_templates_scores(matcher, form):
    found = matcher.compare(form(SKETCHES), form(PHOTOS))
    np.testing.assert_allclose(found, scores(matcher, NEW), atol=2e-3)
    assert rank1(found) > 0.8


def test_verify_agrees_with_compare_in_any_pair_of_views(matcher):
    decision = matcher.verify(SKETCHES[0], PHOTOS[0].tolist(), fmr=0.05)
    assert decision.match
    assert decision.score == pytest.approx(matcher.compare(SKETCHES, PHOTOS)[0, 0], abs=1e-3)
    assert not matcher.verify(SKETCHES[0], PHOTOS[1])
    turned = matcher.verify(PHOTOS[0], SKETCHES[0], 0.05, "photo", "sketch")
    assert turned.score == pytest.approx(decision.score, abs=1e-3)


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        (SKETCHES[0, 1:], "39"),
        (SKETCHES[:2], "use compare"),
        (SKETCHES[0] * np.nan, "NaN"),
        ([[1, 2], [3]], "all of one width"),
        ("sketch.png", "can't read images"),
    ],
)
def test_bad_vectors_are_refused(matcher, probe, message):
    with pytest.raises(InputError, match=message):
        matcher.verify(probe, PHOTOS[0])


def test_fused_features_are_given_by_name(tmp_path):
    def halves(rows):
        return dict(zip("ab", np.hsplit(rows, 2), strict=True))

    arrays = two_views(80)
    matcher = Matcher().fit(saved(tmp_path, halves(arrays.pop("X")) | arrays))
    assert rank1(matcher.compare(halves(SKETCHES), halves(PHOTOS))) > 0.8
    with pytest.raises(InputError, match="'a': vectors"):
        matcher.compare(SKETCHES, PHOTOS)
