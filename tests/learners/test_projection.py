import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from crossface import HDA, KMCM2L
from crossface.errors import InputError
from crossface.learners import LEARNERS, make_learner
from crossface.learners.projection import Center, Linear, Projection
from tests.learners.samples import draw_views, ragged


def stored(projection):
    header, arrays = projection.to_arrays()
    return json.loads(json.dumps(header)), arrays


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("width", [6, 70])
def test_a_projection_survives_being_stored(name, width):
    X, y, view = ragged((width, width)).stacked()
    view = (view == "a").astype(int)
    model = make_learner(name, metric="euclidean").fit(X, y, view)
    loaded = Projection.from_arrays(*stored(model.projection_))
    assert (loaded.metric, loaded.views) == ("euclidean", (0, 1))
    assert_allclose(loaded.transform(X, view), model.transform(X, view), atol=1e-10)
    assert loaded.transform(X[:0], view[0]).shape == (0, loaded.widths(0)[1])


@pytest.mark.usefixtures("tiny_blocks")
def test_projections_compose():
    X, y, view = draw_views().stacked()
    first = make_learner("pca", n_components=4).fit(X, y, view)
    second = HDA(metric="euclidean").fit(first.transform(X, view), y, view)
    both = second.projection_.after(first.projection_)
    assert both.metric == "euclidean"
    assert_allclose(both.transform(X, view), second.transform(first.transform(X, view), view))
    with pytest.raises(InputError, match="width"):
        first.projection_.after(second.projection_)


def test_a_projection_without_views_takes_any():
    projection = Projection((Center(np.ones(2)), Linear(np.array([[2.0], [3]]))))
    for view in None, "anything", ["a"]:
        assert_array_equal(projection.transform([[2, 2]], view), [[5]])


def test_a_row_of_zeros_has_a_cosine_of_zero():
    assert Projection((Center(np.zeros(2)),)).compare(np.zeros((1, 2)), np.ones((1, 2))) == 0


def places(node):
    """Every (container, key) in a header."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def test_a_damaged_header_gives_a_clear_error_or_a_working_projection():
    header, arrays = stored(KMCM2L().fit(*ragged((70, 70))).projection_)
    refused = 0
    for container, key in places(header):
        sound = container[key]
        for damage in None, -1, 10**400, float("nan"), "array0", "os.system", [], {}, [[]]:
            container[key] = damage
            try:
                loaded = Projection.from_arrays(header, arrays)
                assert np.isfinite(loaded.transform(np.ones((1, 70)), loaded.views[0])).all()
            except InputError:
                refused += 1
        container[key] = sound
    assert refused > 250


@pytest.mark.parametrize(
    "damage", [lambda a: a[1:], lambda a: a[None], lambda a: a * np.nan, lambda a: a.astype(int)]
)
def test_any_damaged_array_is_refused(damage):
    header, arrays = stored(KMCM2L().fit(*ragged((70, 70))).projection_)
    for name in arrays:
        with pytest.raises(InputError, match="damaged"):
            Projection.from_arrays(header, arrays | {name: damage(arrays[name])})


def test_applying_a_projection_and_listing_methods_load_nothing_heavy():
    code = (
        "import sys, crossface.learners.projection;"
        "crossface.learners.search_space('hda');"
        "sys.exit(any(name in sys.modules for name in ('scipy', 'sklearn', 'numba')))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
