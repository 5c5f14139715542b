"""The one grouping: its linkage, its rules, and `crossface group`."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from benchmarks.grouping import bcubed
from crossface import Gallery, Matcher
from crossface.datasets import load_dataset, make_faces
from crossface.errors import ImageError, InputError
from crossface.matcher import collection as groups
from crossface.model import grouping
from crossface.model.embed import embed
from crossface.model.grouping import link
from crossface.model.template import Origin, Template
from crossface.vision.images import read_image
from tests.matcher.vectors import saved, two_views
from tests.server.test_people import animation


def literal_linkage(scores, limit, weights):
    """Join the two groups with the highest weighted mean, for as long as it passes the limit."""
    found = [[row] for row in range(len(scores))]

    def mean(pair):
        return np.average(scores[np.ix_(*pair)], weights=np.outer(*(weights[g] for g in pair)))

    while found[1:] and mean(best := max(combinations(found, 2), key=mean)) > limit:
        found = [each for each in found if each not in best] + [best[0] + best[1]]
    return {frozenset(each) for each in found}


def partition(numbers):
    return {frozenset(np.flatnonzero(numbers == each).tolist()) for each in set(numbers)}


@pytest.mark.parametrize("seed", range(12))
def test_linking_is_average_linkage_in_any_order(seed):
    random = np.random.default_rng(seed)
    people, weights = random.integers(6, size=20), random.uniform(0.1, 1, 20)
    noise = random.normal(size=(20, 20))
    scores = 4 * np.equal.outer(people, people) + noise + noise.T
    scores[0, 1] = scores[1, 0] = -np.inf
    found = link(scores, 2.5, weights)
    assert partition(found) == literal_linkage(scores, 2.5, weights)
    assert 1 < found.max() < 19
    assert found[0] != found[1]
    order = random.permutation(20)
    shuffled = link(scores[np.ix_(order, order)], 2.5, weights[order])
    assert partition(shuffled[np.argsort(order)]) == partition(found)


def test_a_face_that_resembles_two_people_does_not_chain_them():
    people = np.repeat([0, 1, 2], [4, 4, 1])
    scores = 6.0 * np.equal.outer(people, people)
    scores[8] = scores[:, 8] = 7
    found = link(scores, 4)
    assert found[0] != found[4]


@pytest.fixture(scope="module")
def matcher(tmp_path_factory):
    return Matcher().fit(saved(tmp_path_factory.mktemp("grouping"), two_views(300, width=128)))


def templates_of(matcher, arrays):
    model, found = matcher.model, []
    for view in ("photo", "sketch"):
        rows = arrays["X"][arrays["view"] == view]
        found += embed(model, matcher._gather(rows, view, "image"), view)
    assert all(isinstance(each, Template) for each in found)
    return found


@pytest.mark.parametrize("n_people", [30, 300])
def test_errors_stay_rare_as_the_collection_grows(matcher, n_people, monkeypatch):
    arrays = two_views(n_people, seed=5, width=128, n_images=2)
    templates = templates_of(matcher, arrays)
    whole = grouping.group(matcher.model, templates)
    precision, recall, _ = bcubed(whole, arrays["subject"])
    assert precision > 0.995
    assert recall > 0.9
    monkeypatch.setattr(grouping, "_MOST_AT_ONCE", 50)
    monkeypatch.setattr(grouping, "_TILE", (16, 64))
    assert min(bcubed(grouping.group(matcher.model, templates), whole)) > 0.98


def test_faces_that_are_seen_at_once_are_never_joined(matcher):
    face = templates_of(matcher, two_views(1, width=128))[0]

    def grouped(*origins):
        return grouping.group(matcher.model, [replace(face, origin=o) for o in origins]).tolist()

    left, right = (Origin(box=(x, 0, x + 9, 9), scene="party.jpg") for x in (0, 20))
    assert grouped(left, replace(right, scene="other.jpg")) == [0, 0]
    assert len(set(grouped(left, right, None))) == 2
    early, late, long = (replace(left, appearances=(a,)) for a in [(0, 1), (3, 4), (0.5, 3.5)])
    assert grouped(early, late) == [0, 0]
    assert grouped(early, long) == [0, 1]


@pytest.fixture
def photos(real_data):
    return sorted((real_data / "strangers").rglob("*.jpg"))[:3]


def together(*paths):
    return Image.fromarray(np.hstack([read_image(each) for each in paths]))


@pytest.fixture
def archive(photos, tmp_path):
    """A and B together, A alone, a video of B and C, and a file that is no image."""
    (folder := tmp_path / "archive").mkdir()
    together(*photos[:2]).save(folder / "<b>both.png")
    together(photos[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "=alone.png")
    (folder / "door.png").write_bytes(animation(*[together(*photos[1:])] * 3))
    (folder / "words.jpg").write_text("words")
    return folder


def test_the_command_links_files_and_writes_a_manifest_that_enrols(cli, photos, archive, tmp_path):
    manifest, sheet = tmp_path / "groups.csv", tmp_path / "groups.html"
    run = cli("group", archive, "-o", manifest, "--html", sheet, "--json")
    found, people = json.loads(run.out), {}
    for face in found["results"]:
        people.setdefault(face["group"], set()).add(face["name"].removeprefix(f"{archive}/"))
    expected = [["<b>both.png", "=alone.png"], ["<b>both.png", "door.png"], ["door.png"]]
    assert sorted(map(sorted, people.values())) == expected
    assert (run.status, len(found["failures"]), "words.jpg" in run.err) == (0, 1, True)
    assert "&lt;b&gt;both.png" in sheet.read_text()
    assert "<b>both" not in sheet.read_text()
    assert len(load_dataset(manifest, one_view=True).samples) == 5
    assert cli("enroll", tmp_path / "g.db", manifest).status == 0
    gallery = Gallery(tmp_path / "g.db")
    assert sorted(len(gallery.images(each.name)) for each in gallery.subjects()) == [1, 2, 2]
    assert len({gallery.identify(each).match for each in photos} - {None}) == 3


def test_an_interrupted_run_reads_no_file_twice(archive, monkeypatch):
    expected, read = Matcher().group(archive, thumbnails=True), []

    def one_by_one(work, records, _):
        for record in records:
            read.append(record.sample.name)
            if len(read) == 4:
                raise KeyboardInterrupt
            yield work(record)

    monkeypatch.setattr(groups, "run_jobs", one_by_one)
    monkeypatch.setattr(groups, "_SECONDS_BEFORE_KEEPING", -1)
    with pytest.raises(KeyboardInterrupt):
        Matcher().group(archive, thumbnails=True)
    (journal,) = groups.work_folder().glob("group-*")
    assert journal.stat().st_mode & 0o077 == 0
    resumed = Matcher().group(archive, thumbnails=True)
    assert (len(read), len(set(read)), journal.exists()) == (5, 4, False)
    for found, wanted in zip(resumed.results, expected.results, strict=True):
        assert (found.name, found.group, found.origin) == (wanted.name, wanted.group, wanted.origin)


def test_nothing_to_group_is_one_error(archive):
    with pytest.raises(ImageError, match=r"words\.jpg"):
        Matcher().group(archive / "words.jpg")
    with pytest.raises(InputError):
        Matcher().group([])
    with pytest.raises(InputError, match="threshold"):
        Matcher("hog", detector="haar").group(archive)


def test_unlabelled_training_names_images_in_the_wrong_folder(tmp_path):
    for sample in make_faces(45, seed=2).samples:
        number = int(sample.subject[1:])
        if (sample.view == "sketch") == (20 < number <= 38):
            folder = tmp_path / ("photos" if number <= 20 else "sketches")
            folder.mkdir(exist_ok=True)
            Image.fromarray(sample.image).save(folder / f"{sample.subject}.png")
    matcher = Matcher("hog", detector="haar", unpaired=True)
    with pytest.warns(UserWarning, match="looks like photos, not sketches"):
        matcher.fit([tmp_path / "photos", tmp_path / "sketches"])
    named = " ".join(matcher.account.mistakes)
    assert [n for n in range(1, 46) if f"s{n:03}" in named] == [*range(39, 46)]
