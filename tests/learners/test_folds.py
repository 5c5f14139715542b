import numpy as np
import pytest

from crossface.errors import InputError
from crossface.learners.held_out import subject_folds


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_even_share_no_subject_and_test_each_row_once(seed):
    random = np.random.default_rng(seed)
    subjects = np.char.add("s", random.integers(0, 25, 90).astype(str))
    folds = subject_folds(subjects, int(random.integers(2, 11)), seed)
    for train, test in folds:
        assert not set(subjects[train]) & set(subjects[test])
        assert sorted([*train, *test]) == list(range(90))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(90))
    assert np.ptp([len(set(subjects[test])) for _, test in folds]) <= 1


def test_the_seed_decides_the_folds_and_the_order_of_rows_does_not():
    def tested(subjects, seed):
        return [set(subjects[test]) for _, test in subject_folds(subjects, 3, seed)]

    subjects = np.repeat(np.arange(12), 2)
    assert tested(subjects, 0) == tested(subjects[::-1], 0) != tested(subjects, 1)


@pytest.mark.parametrize("n_folds", [1, 4])
def test_an_impossible_number_of_folds_is_refused(n_folds):
    with pytest.raises(InputError, match="from 3 subjects"):
        subject_folds(["a", "b", "c", "c"], n_folds)
