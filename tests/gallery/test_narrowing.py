import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from crossface import Gallery, Matcher
from crossface.errors import InputError, StorageError
from crossface.gallery.catalog import UnknownSubjectError
from tests.matcher.vectors import saved, two_views


@pytest.fixture(scope="module")
def matcher(tmp_path_factory):
    return Matcher().fit(saved(tmp_path_factory.mktemp("vectors"), two_views(80)))


def enrolled(path, matcher, rows, subjects, metadata=None):
    gallery = Gallery(path, matcher)
    gallery.enroll_vectors(rows, list(subjects), metadata=metadata)
    return gallery


@pytest.mark.parametrize("share", [0.002, 0.05, 0.6])
def test_a_narrowed_search_is_that_of_a_smaller_gallery(matcher, tmp_path, share):
    people = two_views(2000, seed=1, n_images=2)
    (photos, sketches), subjects = np.split(people["X"], 2), people["subject"][:4000]
    chosen = np.random.default_rng(0).random(4000) < share
    notes = [{"site": "north" if each else "south"} for each in chosen]
    large = enrolled(tmp_path / "large.db", matcher, photos, subjects, notes)
    small = enrolled(tmp_path / "small.db", matcher, photos[chosen], subjects[chosen])
    probes = sketches[np.argsort(~chosen)[np.r_[:5, -5:0]]]
    expected = small.identify_vectors(probes)

    found = large.identify_vectors(probes, where={"site": "north"})
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.n_templates, ours.match) == (chosen.sum(), theirs.match)
        assert ours.thresholds == pytest.approx(theirs.thresholds)
        assert [c.subject for c in ours.candidates] == [c.subject for c in theirs.candidates]
        scores = [c.score for c in theirs.candidates]
        assert [c.score for c in ours.candidates] == pytest.approx(scores, abs=1e-5)
    whole = large.identify_vectors(probes)[0]
    assert whole.n_templates == 4000
    assert share > 0.01 or whole.thresholds["photo"] > found[0].thresholds["photo"]


METADATA = [
    {"site": "north", "year": 2024, "open": True, "tags": ["a", 7]},
    {"site": "North", "year": "2024", "open": 1, "case_no": "007"},
    {"site": "east", "year": 2023.5, "open": None, "case_no": 7, "inner": {"site": "north"}},
    {"site": "Zoe\N{COMBINING DIAERESIS}", 'it\'s "$.odd"': "' OR 1 --", "tags": "a"},
    {},
]


@pytest.fixture
def described(matcher, tmp_path):
    return enrolled(tmp_path / "g.db", matcher, two_views(5)["X"][:5], "01234", METADATA)


def selected(gallery, where):
    (answer,) = gallery.identify_vectors(two_views(1)["X"][1:], where=where)
    return "".join(sorted(c.subject for c in answer.candidates))


def test_which_values_are_equal(described):
    for where, expected in [
        ({}, "01234"),
        ({"site": "north"}, "0"),
        ({"site": ["north", "east"]}, "02"),
        ({"site": ["north", "east"], "year": "2024"}, "0"),
        ({"year": 2024}, "01"),
        ({"year": np.float64(2023.5)}, "2"),
        ({"open": True}, "0"),
        ({"open": "1"}, "1"),
        ({"open": None}, "2"),
        ({"Case No": "007"}, "1"),
        ({"case_no": "7"}, "2"),
        ({"tags": "a"}, "03"),
        ({"tags": "7"}, "0"),
        ({"site": "Zoë"}, "3"),
        ({'it\'s "$.odd"': "' OR 1 --"}, "3"),
    ]:
        assert selected(described, where) == expected, where


def test_conditions_that_nothing_meets_are_an_error_with_advice(described):
    for where, said in [
        ({"site": "west"}, "no enrolled image has site=west; site can be North, Zo"),
        ({"place": "north"}, "keys are case_no, inner"),
        ({"site": ["1e999", "9" * 400, "\udcff", "[" * 5000]}, "no enrolled image"),
        ({"site": {"a": 1}}, "must be text"),
        ({"site": []}, "must be text"),
        ("site=north", "dictionary"),
    ]:
        with pytest.raises(InputError, match=said):
            selected(described, where)


def test_changes_are_seen_by_the_next_search(described):
    assert selected(described, {"site": "east"}) == "2"
    described.enroll_vectors(two_views(5)["X"][:1], ["0"], metadata=[{"site": "east"}])
    assert selected(described, {"site": "east"}) == "02"
    described.remove("2")
    assert selected(described, {"site": "east"}) == "0"


def test_where_on_the_command_line(cli, world, gallery):
    for subject, site in ("s021", "a=b"), ("s022", "east"), ("s023", "west"):
        gallery.enroll(world.photo(subject), subject, metadata={"site": site})
    command = "identify", gallery.path, world.sketch("s021"), "--json"
    run = cli(*command, "--where", "site=a=b", "--where", "site=east")
    (answer,) = json.loads(run.out)["results"]
    assert answer["n_templates"] == 2
    assert {each["subject"] for each in answer["candidates"]} == {"s021", "s022"}
    assert "needs a key and a value" in cli(*command, "--where", "site").err


def test_one_enrolled_image_verifies_as_the_image_does(world, tmp_path):
    gallery = Gallery(tmp_path / "g.db", world.matcher)
    gallery.enroll(world.photo("s021"), "s021")
    for probe in "s021", "s022":
        ours = gallery.verify(world.sketch(probe), "s021", fmr=0.05)
        theirs = world.matcher.verify(world.sketch(probe), world.photo("s021"), 0.05)
        assert ours == replace(theirs, estimated_fmr=pytest.approx(theirs.estimated_fmr))
    with pytest.raises(UnknownSubjectError, match="'s022'"):
        gallery.verify(world.sketch("s021"), "s022")
    with pytest.raises(InputError, match="between 0 and 1"):
        gallery.verify(world.sketch("s021"), "s021", fmr=2)


def test_a_subjects_images_share_the_rate(world, tmp_path):
    gallery = Gallery(tmp_path / "g.db", world.matcher)
    photos = [world.photo(f"s02{i}") for i in (2, 1, 3)]
    gallery.enroll(photos, "many", force=True)
    decision = gallery.verify(world.sketch("s021"), "many", fmr=0.1)
    best = world.matcher.compare(world.sketch("s021"), photos).max()
    assert decision.score == pytest.approx(best, abs=1e-4)
    assert decision.threshold == pytest.approx(world.matcher.threshold(1 - 0.9 ** (1 / 3)))
    single = world.matcher.estimated_fmr(decision.score)
    assert decision.estimated_fmr == pytest.approx(1 - (1 - single) ** 3)


def test_verifying_a_subject_on_the_command_line(cli, world, gallery):
    command = "verify", world.photo("s021"), gallery.path, "--fmr", 0.01, "--subject"
    assert [cli(*command, name).status for name in ("s021", "s022", "nobody")] == [0, 1, 2]
    assert "leave out --model" in cli(*command, "s021", "--model", world.model).err


def test_a_damaged_template_is_not_verified(world, gallery):
    with closing(sqlite3.connect(gallery.path)) as db, db:
        db.execute("UPDATE images SET checksum = zeroblob(8)")
    with pytest.raises(StorageError, match="checksum"):
        gallery.verify(world.sketch("s021"), "s021")
