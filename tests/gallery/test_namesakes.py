import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from crossface import Gallery, Matcher
from crossface.datasets import Dataset
from crossface.errors import InputError
from crossface.gallery import MismatchError


@pytest.fixture
def days(world, tmp_path):
    """Two people's photos under one file name."""
    paths = [tmp_path / day / "IMG_0001.png" for day in ("mon", "tue")]
    for path, subject in zip(paths, ("s021", "s022"), strict=True):
        path.parent.mkdir()
        shutil.copy(world.photo(subject), path)
    return paths


def test_another_face_joins_a_subject_only_by_force(cli, world, gallery):
    before = gallery.subjects()
    with pytest.raises(MismatchError, match="doesn't look like the enrolled 's021'"):
        gallery.enroll(world.photo("s022"), "s021", metadata={"n": 1})
    command = "enroll", gallery.path, world.photo("s022"), "--subject", "s021"
    run = cli(*command)
    assert (run.status, "--force" in run.err) == (2, True)
    assert gallery.subjects() == before
    assert cli(*command, "--force").status == 0
    assert len(gallery.images("s021")) == 2


def test_true_pairs_join_even_if_they_miss_the_threshold(world, gallery):
    sketches, photos = (world.faces.take(world.faces.views == view) for view in world.matcher.views)
    assert (world.matcher.compare(sketches, photos).diagonal() < world.matcher.threshold()).any()
    assert gallery.enroll(sketches).added == 8


@pytest.mark.parametrize("trained", [True, False])
def test_files_of_one_name_on_two_days_are_not_one_subject(world, days, tmp_path, trained):
    matcher = world.matcher if trained else Matcher(features="hog", detector="haar")
    gallery = Gallery(tmp_path / "g.db", matcher)
    gallery.enroll(days[0], metadata={"day": "mon"})
    for source in (days[1], days[1].parent):
        with pytest.raises(MismatchError, match="only its file's name"):
            gallery.enroll(source, metadata={"day": "tue"})
    shutil.copy(days[1], days[0])
    with pytest.raises(MismatchError):
        gallery.enroll(days[0])
    (subject,) = gallery.subjects()
    assert (sum(subject.templates.values()), subject.metadata) == (1, {"day": "mon"})


def test_a_file_of_the_same_name_and_face_joins(world, gallery, tmp_path):
    photo = world.sample("s021", "photo")
    with Image.open(photo.image) as image:
        image.save(tmp_path / "s021.jpg", quality=95)
    assert gallery.enroll(tmp_path / "s021.jpg", landmarks=photo.landmarks).added == 1


def test_the_plain_network_tells_real_namesakes_apart(real_data, tmp_path):
    gallery, faces = Gallery(tmp_path / "g.db", Matcher()), real_data / "orl"
    first, second = sorted((faces / "s1").iterdir())[:2]
    gallery.enroll(first)
    other = faces / "s2" / first.name
    with pytest.raises(MismatchError):
        gallery.enroll(other)
    assert gallery.enroll(second, first.stem).added == 1


def test_a_manifest_is_checked_in_any_number_of_runs(world, tmp_path):
    photo, sketch, other = (
        replace(world.sample(subject, view), subject="one")
        for subject, view in [("s021", "photo"), ("s021", "sketch"), ("s022", "photo")]
    )
    data, gallery = Dataset((photo, sketch, other)), Gallery(tmp_path / "g.db", world.matcher)
    assert gallery.enroll(data, view="sketch").added == 1
    for n_added in (1, 0):
        done = gallery.enroll(data, view="photo")
        assert (done.added, [each.name for each in done.failures]) == (n_added, [other.name])


def test_another_face_of_one_picture_is_no_correction(world, tmp_path):
    first, second = (world.sample(subject, "photo") for subject in ("s021", "s022"))
    pair = np.hstack([np.asarray(Image.open(each.image)) for each in (first, second)])
    gallery = Gallery(tmp_path / "g.db", world.matcher)
    gallery.enroll(pair, "s", landmarks=first.landmarks)
    with pytest.raises(MismatchError):
        gallery.enroll(pair, "s", landmarks=second.landmarks + np.array([pair.shape[1] / 2, 0]))


@pytest.mark.parametrize("name", [np.nan, np.float32("nan"), pd.NA, "\u200b", "\u3164 \u0301"])
def test_a_missing_or_invisible_name_is_refused(world, gallery, name):
    with pytest.raises(InputError, match=r"missing|invisible"):
        gallery.enroll(world.photo("s021"), name)
    with pytest.raises(InputError, match=r"missing|invisible"):
        gallery.enroll_vectors(world.vectors("photo")[:2], ["Nan", name])
    assert len(gallery) == 8


def test_a_name_is_found_however_it_is_typed(world, gallery):
    names = ["José  Müller", "Søren O\u2019Brien-Łuk", "al\u200bice"]
    gallery.enroll_vectors(world.vectors("photo")[:3], names)
    typed = [
        ["jose", "Jose Muller", "müller, JOSÉ", "josemuller"],
        ["soren o'brien luk"],
        ["alice"],
    ]
    for name, queries in zip(names, typed, strict=True):
        for query in queries:
            assert [each.name for each in gallery.subjects(query)] == [name]
    assert not gallery.subjects("jose brien")
    with pytest.raises(InputError, match="did you mean 'José  Müller'"):
        gallery.remove("jose muller")
    assert [each.name for each in gallery.subjects("s02", 2, after="s022")] == ["s023", "s024"]
