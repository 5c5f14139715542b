import json
import shutil
import sqlite3
import stat
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crossface import FaceSet, Gallery, Matcher
from crossface.datasets import Dataset
from crossface.errors import CrossfaceError, Failure, ImageError, InputError
from crossface.gallery import reenrolment
from crossface.vision.descriptors import DESCRIPTORS


@pytest.fixture
def untrained():
    return Matcher(features="hog", detector="haar")


@pytest.fixture
def empty(world, tmp_path):
    return Gallery(tmp_path / "empty.db", world.matcher)


def names(gallery):
    return [subject.name for subject in gallery.subjects()]


def scores(matcher, probes, enrolled):
    return matcher.as_probes(matcher.embed(probes).templates) @ matcher.embed(enrolled).templates.T


def search(gallery, sample, **options):
    return gallery.identify(sample.image, landmarks=sample.landmarks, **options)


def test_scores_and_ranks_are_the_matchers(world, gallery):
    sketches, photos = (world.faces.take(world.faces.views == view) for view in world.matcher.views)
    expected = scores(world.matcher, sketches, photos)
    for answer, row in zip(gallery.identify_all(world.manifest, top=5), expected, strict=True):
        order = np.argsort(-row)[:5]
        assert [c.subject for c in answer.candidates] == photos.subjects[order].tolist()
        assert [c.score for c in answer.candidates] == pytest.approx(row[order], abs=1e-4)
        assert [c.rank for c in answer.candidates] == [1, 2, 3, 4, 5]


def test_the_file_is_private_and_needs_nothing_else(world, tmp_path):
    shutil.copy(world.model, tmp_path / "m.cfm")
    shutil.copy(world.photo("s021"), tmp_path / "s021.png")
    path = tmp_path / "a #1? 50% 顔" / "g.db"
    Gallery(path, tmp_path / "m.cfm").enroll(tmp_path / "s021.png")
    (tmp_path / "m.cfm").unlink()
    (tmp_path / "s021.png").unlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]
    (candidate,) = Gallery(path).identify(world.sketch("s021")).candidates
    assert candidate.subject == "s021"
    assert candidate.thumbnail.startswith(b"\xff\xd8")


def test_a_match_needs_the_threshold_of_the_whole_search(world, gallery):
    sketch = world.sample("s021", "sketch")
    answer = search(gallery, sketch, fpir=0.2)
    assert answer.thresholds["photo"] == pytest.approx(world.matcher.threshold(1 - 0.8 ** (1 / 8)))
    # The rate at which the first candidate just passes.
    edge = 1 - (1 - answer.candidates[0].estimated_fmr) ** 8
    loose, strict = (search(gallery, sketch, fpir=rate) for rate in (edge**0.5, edge / 10))
    assert loose.match == loose.candidates[0].subject
    assert strict.match is None
    assert [c.match for c in strict.candidates] == [False] * 8
    gallery.remove("s022", "s023", "s024", "s025")
    assert search(gallery, sketch, fpir=0.2).thresholds["photo"] < answer.thresholds["photo"]


def test_each_template_is_judged_by_its_own_pair_of_views(world, gallery):
    gallery.enroll(world.manifest, view="sketch")
    answer = search(gallery, world.sample("s021", "sketch"))
    assert sorted(c.subject for c in answer.candidates) == names(gallery)
    scores, rates = zip(*((c.score, c.estimated_fmr) for c in answer.candidates), strict=True)
    assert (scores, rates) == (tuple(sorted(scores, reverse=True)), tuple(sorted(rates)))
    for c in answer.candidates[1:]:
        images = (
            Dataset((world.sample(s, v),)) for s, v in (("s021", "sketch"), (c.subject, c.view))
        )
        assert c.score == pytest.approx(world.matcher.compare(*images).item(), abs=1e-3)
        assert c.match == (c.score >= answer.thresholds[c.view])


def test_an_empty_gallery_matches_nobody(world, empty):
    answer = search(empty, world.sample("s021", "sketch"))
    assert (answer.match, answer.candidates, answer.n_templates) == (None, [], 0)


def test_enrolling_again_adds_and_embeds_nothing(world, gallery, monkeypatch):
    before = gallery.path.read_bytes()
    monkeypatch.setitem(DESCRIPTORS, "hog", None)
    done = gallery.enroll(world.manifest, view="Photo ")
    assert (done.added, done.already_enrolled) == (0, 8)
    assert gallery.path.read_bytes() == before


def test_one_picture_in_any_form_is_one_enrolment(world, empty):
    path = world.photo("s021")
    with Image.open(path) as image:
        forms = [path, path, path.read_bytes(), image, np.asarray(image)]
        done = empty.enroll(forms, "René")
    assert (done.added, done.already_enrolled) == (1, 4)
    assert empty.enroll(path, " Rene\u0301", metadata={"site": "north"}).added == 0
    (subject,) = empty.subjects()
    assert (subject.name, subject.metadata) == ("René", {"site": "north"})


def test_corrected_landmarks_replace_the_template(world, empty):
    photo = world.sample("s021", "photo")
    empty.enroll(photo.image, "s", landmarks=photo.landmarks + 25, metadata={"n": 1})
    assert empty.enroll(photo.image, "s", landmarks=photo.landmarks).added == 1
    assert empty.enroll(photo.image, "s").added == 0
    answer = search(empty, photo, view="photo")
    same = Dataset((photo,))
    expected = world.matcher.compare(same, same, "photo", "photo")
    assert answer.n_templates == 1
    assert answer.candidates[0].score == pytest.approx(expected[0, 0], abs=1e-4)
    assert answer.candidates[0].metadata == {"n": 1}
    empty.check()


def test_a_gallery_made_without_thumbnails_never_stores_one(world, tmp_path):
    Gallery(tmp_path / "g.db", world.matcher, thumbnails=False)
    Gallery(tmp_path / "g.db").enroll(world.manifest, view="photo")
    assert b"JFIF" not in (tmp_path / "g.db").read_bytes()


def test_a_bad_image_is_reported_and_the_rest_go_on(world, empty, tmp_path):
    (tmp_path / "cut.png").write_bytes(world.photo("s021").read_bytes()[:200])
    good = [world.photo("s021"), world.photo("s022")]
    batch = [good[0], tmp_path / "cut.png", tmp_path / "gone.png", good[1]]
    done = empty.enroll(batch, "s", force=True)
    assert done.added == 2
    assert [failure.name for failure in done.failures] == list(map(str, batch[1:3]))
    failed = [isinstance(answer, Failure) for answer in empty.identify_all(batch)]
    assert failed == [False, True, True, False]
    for call in (empty.enroll, empty.identify):
        with pytest.raises(ImageError, match=r"cut\.png: .*truncated"):
            call(tmp_path / "cut.png")


def test_a_bad_name_costs_only_its_own_image(world, empty):
    first, second, *_ = world.faces.samples
    done = empty.enroll(Dataset((replace(first, subject="caf\udce9"), second)))
    assert (done.added, [failure.name for failure in done.failures]) == (1, [first.name])


def test_a_name_is_tidied_as_in_a_manifest(world, empty):
    empty.enroll(world.photo("s021"), "s 021")
    empty.enroll(world.photo("s022"), "s\N{NO-BREAK SPACE}021 ", force=True)
    assert [subject.name for subject in empty.subjects()] == ["s 021"]


def test_a_run_stops_when_most_images_fail(world, empty, tmp_path):
    batch = [world.photo("s021"), *(tmp_path / f"gone{i}.png" for i in range(4))]
    for call in (empty.enroll, empty.identify_all):
        with pytest.raises(InputError, match="can't be opened"):
            call(batch)
    assert len(empty) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"view": "thermal"}, "choose from sketch, photo"),
        ({"subject": " "}, "a name of 1 to"),
        ({"subject": "x" * 1001}, "a name of 1 to"),
        ({"subject": "a\0b"}, "aren't text"),
        ({"metadata": {"n": float("nan")}}, "JSON values"),
        ({"metadata": {"n": "x" * 70_000}}, "shorten"),
        ({"metadata": {"n": json.loads("[" * 300 + "]" * 300)}}, "flatten"),
    ],
)
def test_bad_enrolments_are_refused(world, empty, options, said):
    with pytest.raises(InputError, match=said):
        empty.enroll(world.photo("s021"), **options)
    assert len(empty) == 0


@pytest.mark.parametrize("options", [{"top": 0}, {"fpir": 0}, {"fpir": 1}, {"fpir": np.nan}])
def test_bad_searches_are_refused(world, gallery, options):
    with pytest.raises(InputError, match=next(iter(options))):
        gallery.identify(world.sketch("s021"), **options)


def test_plain_vectors(world, empty):
    photos, sketches = world.vectors("photo"), world.vectors("sketch")
    subjects = ["007", "7", "NA", "1e3", "a'b", "%", "_", 8]
    notes = [{"row": i} for i in range(8)]
    assert empty.enroll_vectors(photos, subjects, metadata=notes).added == 8
    assert empty.enroll_vectors(photos, subjects).added == 0
    assert [subject.name for subject in empty.subjects("%")] == ["%"]
    embed = world.matcher.embed_vectors
    expected = world.matcher.as_probes(embed(sketches, "sketch")) @ embed(photos, "photo").T
    firsts = [answer.candidates[0] for answer in empty.identify_vectors(sketches)]
    assert [first.metadata["row"] for first in firsts] == expected.argmax(axis=1).tolist()
    for vectors, whose in [(photos[:, :5], subjects), (photos * np.nan, subjects), (photos, ["a"])]:
        with pytest.raises(InputError):
            empty.enroll_vectors(vectors, whose)
    assert len(empty) == 8


def test_remove_leaves_neither_name_nor_template_nor_thumbnail(world, gallery):
    photo = world.sample("s023", "photo")
    name = "subject-to-be-erased"
    gallery.remove("s023")
    gallery.enroll(Dataset((replace(photo, subject=name),)), metadata={"case": "a-private-note"})
    template = world.matcher.embed(Dataset((photo,))).templates[0]
    thumbnail = search(gallery, photo, view="photo").candidates[0].thumbnail
    template_bytes = template.astype(world.matcher.model.gallery.dtype).tobytes()
    traces = [
        name.encode(),
        b"a-private-note",
        bytes(photo.image),
        template_bytes[:32],
        thumbnail[-64:],
    ]

    def found():
        data = b"".join(file.read_bytes() for file in gallery.path.parent.iterdir())
        return [trace in data for trace in traces]

    assert all(found())
    assert gallery.remove(name) == 1
    assert not any(found())
    assert name not in [c.subject for c in search(gallery, photo).candidates]


def test_an_unknown_name_removes_nobody(gallery):
    with pytest.raises(InputError, match="'s999'"):
        gallery.remove("s021", "s999")
    assert len(gallery) == 8


def test_another_model_is_refused(gallery, untrained):
    with pytest.raises(InputError, match=r"another model.*reenroll"):
        Gallery(gallery.path, untrained)


def test_an_empty_gallery_takes_another_model(world, untrained, tmp_path):
    first = Gallery(tmp_path / "g.db", untrained)
    first.enroll(world.photo("s021"), "s021")
    first.remove("s021")
    assert Gallery(first.path, world.matcher).enroll(world.photo("s021")).added == 1
    assert first.identify(world.sketch("s021")).candidates[0].view == "photo"


def test_reenrolment_equals_a_fresh_enrolment(world, gallery, untrained, tmp_path):
    old = Gallery(tmp_path / "old.db", untrained)
    for photo in world.faces.take(world.faces.views == "photo").samples:
        old.enroll(photo.image, photo.subject, landmarks=photo.landmarks)
    assert old.info().templates == {"gallery": 8}
    watcher, sketch = Gallery(old.path), world.sample("s021", "sketch")
    assert not watcher.matcher.trained
    assert old.reenroll(world.model) == 8
    old.check()
    assert search(watcher, sketch).candidates == search(gallery, sketch).candidates


@pytest.mark.parametrize("mishap", ["missing", "not the one enrolled", "has no file", "meanwhile"])
def test_reenrolment_changes_all_or_nothing(
    world, gallery, untrained, tmp_path, mishap, monkeypatch
):
    extra = tmp_path / "extra.png"
    shutil.copy(world.photo("s021"), extra)
    gallery.enroll(extra.read_bytes() if mishap == "has no file" else extra, "extra")
    if mishap == "missing":
        extra.unlink()
    elif mishap == "not the one enrolled":
        shutil.copy(world.photo("s022"), extra)
    elif mishap == "meanwhile":
        embed = reenrolment._embed
        monkeypatch.setattr(
            reenrolment, "_embed", lambda *a: gallery.enroll(extra, "late") and embed(*a)
        )
    with pytest.raises(InputError, match=mishap):
        gallery.reenroll(untrained)
    gallery.check()
    assert gallery.info().model == world.matcher.fingerprint
    assert len(gallery) == 9 + (mishap == "meanwhile")
    assert list(gallery.path.parent.iterdir()) == [gallery.path]


def test_a_set_is_reenrolled_from_its_files(world, empty, untrained, tmp_path):
    photos = tuple(
        replace(sample, image=Path(shutil.copy(sample.image, tmp_path / f"{sample.subject}.png")))
        for sample in (world.sample("s021", "photo"), world.sample("s022", "photo"))
    )
    # Landmarks that the detector wouldn't find, so the test fails if they are forgotten.
    moved = Dataset(tuple(replace(s, landmarks=s.landmarks + 6) for s in photos))
    people = FaceSet(moved, force=True)
    empty.enroll(people, "s")
    (before,) = empty.images("s")
    assert empty.reenroll(world.matcher) == 1
    assert empty.images("s") == [before]
    photos[1].image.unlink()
    with pytest.raises(InputError, match="a file of the set is missing"):
        empty.reenroll(untrained)


def test_a_set_moves_to_a_model_with_other_views(world, empty, untrained, tmp_path):
    people = FaceSet([world.photo("s021"), world.photo("s022")], force=True)
    old = Gallery(tmp_path / "old.db", untrained)
    old.enroll(FaceSet([each.read_bytes() for each in people.images]), "s", view="gallery")
    with pytest.raises(InputError, match="has no file"):
        old.reenroll(world.matcher)
    assert old.enroll(people, "s", view="gallery").added == 0
    assert old.reenroll(world.matcher) == 1
    empty.enroll(people, "s", view="photo")
    assert old.images("s") == empty.images("s")


def test_landmarks_are_refused_for_a_set(world, empty):
    photo = world.sample("s021", "photo")
    with pytest.raises(InputError, match="landmarks= is for one image"):
        empty.enroll(FaceSet([photo.image] * 2), "s", landmarks=photo.landmarks)


def test_enrolling_a_moved_image_updates_its_path(world, empty, untrained, tmp_path):
    shutil.copy(world.photo("s021"), tmp_path / "old.png")
    empty.enroll(tmp_path / "old.png", "s")
    (tmp_path / "old.png").rename(tmp_path / "new.png")
    assert empty.enroll(tmp_path / "new.png", "s").added == 0
    assert empty.reenroll(untrained) == 1


def test_other_files_are_refused_and_left_alone(world, gallery, tmp_path):
    with closing(sqlite3.connect(gallery.path)) as db:
        db.execute("PRAGMA user_version = 99")
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE t (x)")
    (tmp_path / "cut.db").write_bytes(world.model.with_name("enrolled.db").read_bytes()[:300_000])
    (tmp_path / "note.txt").write_text("x")
    for path, said in [
        (gallery.path, "newer crossface"),
        (tmp_path / "other.db", "not a gallery"),
        (tmp_path / "cut.db", "is damaged"),
        (tmp_path / "note.txt", "not a gallery"),
        (world.photo("s021"), "not a gallery"),
    ]:
        before = path.read_bytes()
        with pytest.raises(CrossfaceError, match=said):
            Gallery(path, world.matcher)
        assert path.read_bytes() == before
    with pytest.raises(InputError, match="doesn't exist"):
        Gallery(tmp_path / "none.db")


def test_an_interrupted_making_is_finished(world, tmp_path):
    (tmp_path / "g.db").touch(0o644)
    assert len(Gallery(tmp_path / "g.db", world.matcher)) == 0
    assert stat.S_IMODE((tmp_path / "g.db").stat().st_mode) == 0o600


def test_random_damage_gives_an_answer_or_a_clear_error(world, tmp_path):
    rng = np.random.default_rng(0)
    gallery, vectors = Gallery(tmp_path / "g.db", world.matcher), world.vectors("photo")
    gallery.enroll_vectors(vectors, list("abcdefgh"), metadata=[{"n": 1}] * 8)
    calls = gallery.info, gallery.subjects, lambda: gallery.identify_vectors(vectors[:1])
    file, n_errors = np.memmap(gallery.path, np.uint8), 0
    # Rows lie at the ends of the first pages, and the pages' own headers at their starts.
    ends = np.arange(1, 14)[:, None] * 65536 + np.arange(-300, 24)
    for at in rng.choice(ends[file[ends] != 0], 100):
        sound, file[at] = file[at], rng.integers(256)
        for call in calls:
            try:
                call()
            except CrossfaceError:
                n_errors += 1
        file[at] = sound
    assert n_errors > 30
