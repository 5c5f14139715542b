import numpy as np
import pytest

from crossface.datasets import Dataset, Sample, make_faces
from crossface.errors import InputError
from crossface.experiments.protocols import PROTOCOLS, at_sizes, check_fold, find_protocol
from crossface.vision.faces import Locator


def people(n, n_images=1, n_single=0):
    rows = [(f"s{i}", view) for i in range(n) for view in ("vis", "nir")] * n_images
    rows += [(f"only{i}", "vis") for i in range(n_single)]
    return Dataset(tuple(Sample(str(i), None, *row) for i, row in enumerate(rows)))


@pytest.mark.parametrize("name", PROTOCOLS)
def test_no_fold_shares_a_subject_whatever_the_data(name):
    rng = np.random.default_rng(0)
    for seed in range(15):
        data = people(rng.integers(4, 30), rng.integers(1, 4), rng.integers(0, 9))
        data = data.take(rng.permutation(len(data)))
        for fold in PROTOCOLS[name].split(data, "vis", seed).folds:
            train, test = set(data.subjects[fold.train]), set(data.subjects[fold.test])
            assert not train & test
            assert train | test == set(data.subjects)
            check_fold(data, ("nir", "vis"), fold, "a fold")


@pytest.mark.parametrize(
    ("name", "n_subjects", "n_folds", "n_test"),
    [
        ("default", 100, 5, 20),
        ("NJU-ID", 250, 10, 25),
        ("cufsf", 1194, 10, 597),
        ("eprip", 123, 5, 75),
        ("cross-resolution", 337, 1, 237),
    ],
)
def test_the_published_sizes_come_out(name, n_subjects, n_folds, n_test):
    folds = find_protocol(name).split(people(n_subjects), "vis", 0).folds
    assert [len(fold.test) // 2 for fold in folds] == [n_test] * n_folds
    assert len({fold.test.tobytes() for fold in folds}) == n_folds


def test_the_seed_decides_the_folds():
    first, again, other = (PROTOCOLS["cufsf"].split(people(20), "vis", s) for s in (1, 1, 2))
    assert np.array_equal(first.folds[3].test, again.folds[3].test)
    assert not np.array_equal(first.folds[3].test, other.folds[3].test)


def test_casia_on_other_data_enrols_one_image_a_subject():
    data = people(10, n_images=3)
    tested = data.take(PROTOCOLS["casia"].split(data, "vis", 0).folds[0].test)
    assert sorted(tested.views) == ["nir"] * 15 + ["vis"] * 5


def test_too_few_subjects_are_refused():
    with pytest.raises(InputError, match="at least 4"):
        PROTOCOLS["default"].split(people(3), "vis", 0)


def test_resized_views_keep_a_probe_apart_from_its_gallery_image():
    faces = make_faces(2, ["photo"], n_images=2)
    data, enrolled = at_sizes(faces, (216, 48, 16), Locator("haar", exact=True))
    names = np.array([sample.name for sample in data.samples])
    assert not set(names[enrolled]) & set(names[~enrolled])
    assert (set(data.views[enrolled]), set(data.views[~enrolled])) == ({"216", "48"}, {"48", "16"})
    for sample in data.samples:
        size = int(sample.view)
        assert sample.image.shape == (size, size, 3)
        assert np.allclose((sample.landmarks[0] + 0.5) / size, (0.342, 0.462), atol=0.04)
