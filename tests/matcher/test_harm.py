"""Training never leaves a user worse off than the untrained matcher, in silence."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.accuracy import draw, networks, opened, ranked
from crossface import Matcher
from crossface.errors import CrossfaceWarning, InputError
from crossface.training.audit import check_outcome
from tests.matcher.vectors import saved, two_views

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("network", ["sface", "mobileface"])
def test_a_few_people_of_an_easy_view_do_no_harm(real_data, network):
    people, features = opened("profile").training(), networks()[network]
    few, test = people.take(draw(people, 20, 0)), people.take(~draw(people, 40, 0))
    untrained = np.array(ranked(Matcher(features), test))
    for n_subjects, unpaired in ((10, False), (20, True)):
        matcher = Matcher(features, unpaired=unpaired).fit(few.take(draw(few, n_subjects, 0)))
        assert (ranked(matcher, test) > untrained - 0.03).all()


def test_a_preparation_that_only_adds_noise_is_not_chosen(real_data):
    people = opened("profile").training()
    matcher = Matcher(networks()["mobileface"], unpaired=True).fit(people.take(draw(people, 10, 0)))
    assert "invert" not in " ".join(matcher.account.choices)


def test_side_light_is_found_and_ranked(real_data):
    store = opened("lighting")
    store = store.take(draw(store, 8, 0))
    known = draw(store, 4, 0)
    matcher = Matcher(gallery_view="lit").fit(store.take(known))
    assert min(ranked(matcher, store.take(~known))) > 0.9
    assert store.usable.mean() > 0.97


def test_a_model_that_is_worse_than_its_baseline_is_no_success(tmp_path):
    data = saved(tmp_path, two_views(60, gap=0))
    with pytest.warns(CrossfaceWarning, match="training did harm"):
        model = Matcher(method="hda,n_components=1").fit(data).model
    with pytest.raises(InputError, match="training did harm"):
        check_outcome(replace(model, account=replace(model.account, method="auto")), "the data")


def test_a_constant_feature_is_left_out(tmp_path):
    data = two_views(40, gap=0)
    noise = np.random.default_rng(0).normal(1, 1e-7, data["X"].shape)
    matcher = Matcher().fit(saved(tmp_path, data | {"flat": noise}))
    assert "flat" not in " ".join(matcher.account.choices)
    assert matcher.account.after.eer < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_hard_true_pairs_are_not_taken_for_mistakes(seed, tmp_path):
    data, random = two_views(300, seed, width=128, gap=0), np.random.default_rng(seed)
    data["X"][300:] += random.exponential(1.5, (300, 1)) * random.normal(size=(300, 128))
    assert not Matcher().fit(saved(tmp_path, data)).account.mistakes
