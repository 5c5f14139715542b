from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from crossface import HDA, KHDA, MCM2L
from crossface.errors import InputError
from crossface.learners import make_learner
from tests.learners.samples import draw_views

SAMPLES = draw_views()
X, y, VIEW = SAMPLES.stacked()


def changed(array, row, value, dtype=None):
    copy = array.astype(dtype or array.dtype)
    copy[row] = value
    return copy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(X, 7, np.nan), y, VIEW), "row 7 of X holds NaN"),
        ((changed(X, 59, np.inf), y, VIEW), "row 59 of X holds NaN or infinity"),
        ((X[0], y, VIEW), r"shape \(6,\)"),
        ((X[:0], y[:0], VIEW[:0]), "found 0 views"),
        (([[1, 2], [3]], [0, 1], ["a", "a"]), "all of one width"),
        ((sparse.csr_array(X), y, VIEW), "dense table"),
        ((X + 1j, y, VIEW), "real numbers"),
        ((X, y), "view is missing.*enable_metadata_routing"),
        ((X, None, VIEW), "y is missing"),
        ((X, y[1:], VIEW), "y has shape .* for 60 rows"),
        ((X, y, VIEW[1:]), "view has shape .* for 60 rows"),
        ((X, changed(y, 3, np.nan, float), VIEW), "row 3 of y has no label"),
        ((X, y, changed(VIEW, 4, None, object)), "row 4 of view has no label"),
        ((X, changed(y, 3, "s003", object), VIEW), "mixes kinds of label"),
        ((X, y, "a"), r"found 1 view \(a\)"),
        ((X, y, changed(VIEW, 0, "c")), "1 subject is in both 'b' and 'c', and no other view"),
        ((X, 0 * y, VIEW), "1 subject is in both"),
        ((X, y + 100 * (VIEW == "b"), VIEW), "0 subjects are in both.*same label"),
        ((SAMPLES.X, y), "y needs the same keys"),
        ((*SAMPLES, VIEW), "leave view out"),
        (({"a": X[:24], "b": X}, SAMPLES.y), r"y\['b'\] has shape"),
    ],
)
@pytest.mark.parametrize("learner", [HDA, MCM2L])
@pytest.mark.usefixtures("tiny_blocks")
def test_fit_names_the_cause(learner, arguments, message):
    with pytest.raises(InputError, match=message):
        learner().fit(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, :5], "a"), "5 features, and the model was fitted on 6 for view 'a'"),
        ((X, "c"), "unknown view 'c'; choose from a, b"),
        ((X, changed(VIEW, 0, "c")), "unknown view 'c'"),
        ((X,), "view is missing"),
        ((changed(X, 30, np.nan), VIEW), "row 30 of X holds NaN"),
    ],
)
def test_transform_names_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        KHDA().fit(*SAMPLES).transform(*arguments)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[(name, {}) for name in ("hda", "khda", "none", "pca", "lda", "nca", "lmnn")],
        ("mcm2l", {"init": "pca"}),
        ("kmcm2l", {"anchors": "shared"}),
    ],
)
def test_one_map_for_both_views_needs_one_width(name, settings):
    with pytest.raises(InputError, match=r"'a' \(width 6\) and 'b' \(width 9\).*; use "):
        make_learner(name, **settings).fit(*draw_views(widths=(6, 9)))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("hdaa", {}, "unknown method 'hdaa'; choose from none, pca"),
        ("hda", {"mu": 1}, "unknown parameter of hda 'mu'; choose from .*shrinkage"),
        ("hda", {"shrinkage": 2}, "shrinkage is 2; use a number from 0 to 1 or 'auto'"),
        ("hda", {"n_components": 0.5}, "n_components is 0.5; use a whole number"),
        ("pca", {"n_components": 2.5}, "a share below 1"),
        ("khda", {"sigma": float("nan")}, "sigma is nan"),
        ("mcm2l", {"metric": "l2"}, "'cosine' or 'euclidean'"),
        ("mmcm", {"focal_view": "c"}, "unknown focal_view 'c'; choose from a, b"),
    ],
)
def test_a_bad_setting_names_the_good_ones(name, settings, message):
    with pytest.raises(InputError, match=message):
        make_learner(name, **settings).fit(*SAMPLES)


@pytest.mark.parametrize(
    ("name", "shape", "cure"),
    [
        ("khda", (20_000, 2), "lower max_anchors"),
        ("mcm2l", (4_000, 2), "fewer rows a subject"),
        ("nca", (4_000, 2), "use LMNN"),
        ("hda", (2_400, 2_000), "PCA"),
    ],
)
def test_a_job_too_large_for_memory_names_what_would_fit(name, shape, cure, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8))
    rows = np.arange(shape[0])
    with pytest.raises(InputError, match=f"GB are free; .*{cure}"):
        make_learner(name).fit(np.ones(shape, np.float32), rows % 2, rows // 2 % 2)
