import numpy as np
import pytest

from crossface.matcher import FeatureStore
from crossface.training.adaptation.verdict import Verdict, is_memorised
from crossface.training.cross_validation import Roster

N, VIEWS = 150, ("night", "photo")
HELD_OUT = np.arange(50)


def saved(folder, **noises):
    """A store with a feature for each noise, which is a number or one for each subject's probe."""
    random = np.random.default_rng(0)
    photos, noise = random.normal(size=(2, N, 32))
    features = {
        name: np.vstack([photos + np.reshape(scale, (-1, 1)) * noise, photos])
        for name, scale in noises.items()
    }
    subjects = np.tile([f"{n:03}" for n in range(N)], 2)
    np.savez(folder / "f.npz", subject=subjects, view=np.repeat(VIEWS, N), **features)
    store = FeatureStore.open(folder / "f.npz")
    before, after = (dict.fromkeys(VIEWS, store.feature(name)) for name in noises)
    return store, Roster.of(store.dataset, VIEWS), before, after


@pytest.mark.parametrize(
    ("noise", "wins", "memorised"),
    [
        (1, True, False),
        (2, False, False),
        (3, False, False),
        (np.where(np.arange(N) < 50, 2, 0.2), False, True),
    ],
)
def test_only_a_gain_on_the_held_out_subjects_wins(tmp_path, noise, wins, memorised):
    store, roster, before, after = saved(tmp_path, before=2, after=noise)
    verdict = Verdict.of(store, roster, [before], [after], HELD_OUT)
    assert (verdict.wins, verdict.n_subjects) == (wins, 50)
    assert is_memorised(store, roster, before, after, HELD_OUT) == memorised


def test_fifty_subjects_can_show_a_small_gain(tmp_path):
    store, roster, before, after = saved(tmp_path, before=1.5, after=1.45)
    verdict = Verdict.of(store, roster, [before], [after], HELD_OUT)
    assert verdict.wins
    assert verdict.gain < 0.04
