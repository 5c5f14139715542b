"""Two people are never stored as one: sets, videos, archives, duplicates and merges."""

import json
import shutil

import cv2
import numpy as np
import pytest

from benchmarks.footage import write_video
from crossface import FaceSet, Gallery, Matcher
from crossface.errors import InputError
from crossface.gallery import MismatchError
from crossface.vision.images import read_image
from tests.matcher.test_grouping import photos, together
from tests.server.test_api import connect
from tests.server.test_people import animation, several, side_by_side

__all__ = ["photos"]

ALIKE = [("f-039-01", "f-040-01"), ("m-074-01", "m1-004-01"), ("f-043-01", "m-067-01")]


@pytest.mark.parametrize("change", ["cut", "dissolve"])
@pytest.mark.parametrize("names", ALIKE, ids=lambda names: names[0])
def test_a_video_that_turns_into_a_similar_person_shows_two(real_data, tmp_path, names, change):
    pair = [real_data / "cufs" / "photo" / f"{name}.jpg" for name in names]
    a, b = map(read_image, pair)
    if change == "cut":
        a, b = (cv2.resize(each, (68, 84), interpolation=cv2.INTER_AREA) for each in (a, b))
    shares = np.linspace(0, 1, 10) if change == "dissolve" else [0] * 5 + [1] * 5
    frames = [cv2.addWeighted(a, 1 - t, b, t, 0) for t in [0] * 15 + [*shares] + [1] * 15]
    video, gallery = (
        write_video(tmp_path / "v.mp4", frames, 10),
        Gallery(tmp_path / "g.db", Matcher()),
    )
    gallery.enroll(pair)
    assert [each.candidates[0].subject for each in gallery.identify_all(video)] == [*names]
    for call in (lambda: gallery.enroll(video, "one"), lambda: Matcher().verify(video, pair[0])):
        with pytest.raises(MismatchError, match="shows 2 people"):
            call()


def test_three_people_are_not_one_unless_forced(cli, real_data, tmp_path):
    first, second, third = (real_data / "orl" / f"s{n}" for n in (1, 2, 3))
    three, path = [each / "1.pgm" for each in (first, second, third)], tmp_path / "g.db"
    with pytest.raises(MismatchError, match=r"s2/1\.pgm seems to show someone else"):
        Matcher().embed(FaceSet([first / "1.pgm", first / "3.pgm", second / "1.pgm"]))
    Gallery(path, Matcher()).enroll(first / "2.pgm", "first")
    for command in (("enroll", "--subject", "three"), ("identify", "--same-person")):
        run = cli(command[0], path, *three, *command[1:])
        assert (run.status, "different people" in run.err, len(Gallery(path))) == (2, True, 1)
    client = connect(Gallery(path))
    for route, fields in (("identify", {}), ("enroll", {"subject": "three"})):
        for force, status in ((False, 409), (True, 200)):
            data, files = fields | {"force": force}, several("image", *three)
            assert client.post(f"/api/{route}", files=files, data=data).status_code == status
    assert cli("identify", path, *three, "--same-person", "--force").status == 0


def test_sketches_enrol_with_their_photos_under_the_untrained_model(real_data, tmp_path):
    gallery = Gallery(tmp_path / "g.db", Matcher())
    for photo in sorted((real_data / "cufs" / "photo").iterdir())[::19]:
        sketch = next((real_data / "cufs" / "sketch").glob(f"{photo.stem}*"))
        assert gallery.enroll([photo, sketch], photo.stem).added == 2


def test_the_odd_image_of_a_folder_is_left_out_and_named(real_data, tmp_path):
    folder = shutil.copytree(real_data / "orl" / "s1", tmp_path / "people" / "ann")
    folder.chmod(0o700)
    shutil.copy(real_data / "orl" / "s2" / "1.pgm", folder / "stray.pgm")
    done = Gallery(tmp_path / "g.db", Matcher()).enroll(folder.parent)
    assert (done.added, [each.name.endswith("stray.pgm") for each in done.failures]) == (10, [True])


def test_a_second_face_of_one_file_is_kept_beside_the_first(world, gallery, tmp_path):
    side_by_side(world, "s021", "s022").save(photo := tmp_path / "two.png")
    first, second = (each.landmarks for each in gallery.identify_all(photo, all_faces=True))
    gallery.enroll(photo, "both", landmarks=first)
    assert gallery.enroll(photo, "both", landmarks=second, force=True).added == 1
    gallery.enroll(photo, "both", landmarks=first + 1)
    assert len(gallery.images("both")) == 2


def test_twins_in_a_photo_and_a_picture_against_itself_are_pointed_out(world, gallery):
    twins = np.asarray(side_by_side(world, "s021", "s021", "s022"))
    for answer in gallery.identify_all(twins, all_faces=True):
        assert any("'s021' too" in note for note in answer.notes) == (answer.match == "s021")
    for other, is_same in ((world.photo("s021"), True), (world.sketch("s021"), False)):
        notes = world.matcher.verify(other, world.photo("s021")).notes
        assert any("same picture" in note for note in notes) == is_same


def test_an_archive_is_indexed_once_and_says_where_people_appear(cli, photos, tmp_path):
    (folder := tmp_path / "archive").mkdir()
    gallery = Gallery(tmp_path / "g.db", Matcher())
    gallery.enroll(photos[0], "ann")
    together(*photos[:2]).save(folder / "party.png")
    (folder / "door.png").write_bytes(animation(*[together(*photos[1:])] * 3))
    (folder / "words.jpg").write_text("words")

    def index():
        done = json.loads(cli("enroll", gallery.path, folder, "--all-faces", "--json").out)
        return done["added"], done["already_enrolled"], len(done["failures"]), done["n_subjects"]

    def search(photo):
        run = cli("identify", gallery.path, photo, "--json")
        (answer,) = json.loads(run.out)["results"]
        places = {(each["file"].split("/")[-1], "first_time" in each) for each in answer["seen_in"]}
        return answer["match"], places

    assert (index(), index()) == ((4, 0, 1, 3), (0, 4, 1, 3))
    assert search(photos[0]) == ("ann", {("party.png", False)})
    name, places = search(photos[1])
    assert (name[:7], places) == ("person ", {("party.png", False), ("door.png", True)})
    gallery.remove(name)
    assert index() == (2, 2, 1, 3)
    together(photos[2]).resize((200, 200)).save(folder / "later.png")
    assert index() == (1, 4, 1, 3)
    before = list(map(search, photos))
    gallery.reenroll(Matcher(fast=True))
    assert list(map(search, photos)) == before
    assert cli("enroll", gallery.path, folder, "--all-faces", "--subject", "x").status == 2


@pytest.fixture
def twice(world, gallery):
    photo = world.sample("s021", "photo")
    darker = (0.9 * read_image(photo.image)).astype(np.uint8)
    gallery.enroll(darker, "alias", landmarks=photo.landmarks, metadata={"n": 1})
    return gallery


def test_a_duplicate_is_found_merged_and_its_name_erased(cli, world, twice):
    found = json.loads(cli("gallery", "duplicates", twice.path, "--json").out)["results"]
    assert [each["subjects"] for each in found] == [["alias", "s021"]]
    assert twice.identify(world.photo("s021"), where={"n": 1}).candidates[0].subject == "alias"
    assert cli("gallery", "merge", twice.path, "s021", "alias").status == 0
    assert (len(twice), len(twice.images("s021")), twice.duplicates()) == (8, 2, [])
    assert twice.identify(world.photo("s021"), where={"n": 1}).candidates[0].subject == "s021"
    assert b"alias" not in twice.path.read_bytes()
    twice.check()


def test_a_bad_merge_or_rename_changes_nothing(cli, world, twice):
    before = twice.subjects()
    with pytest.raises(MismatchError, match="'s022' doesn't look like 's021'"):
        twice.merge("s021", "alias", "s022")
    for command in (
        ("merge", "s021", "alias", "nobody"),
        ("merge", "nobody", "alias"),
        ("merge", "s021", "s021"),
        ("rename", "alias", "s022"),
        ("rename", "nobody", "somebody"),
        ("rename", "alias", " "),
    ):
        assert cli("gallery", command[0], twice.path, *command[1:]).status == 2, command
    assert twice.subjects() == before
    assert twice.merge("s021", "s022", force=True) == 1
    twice.rename("s023", "Zoë")
    first = twice.identify(world.photo("s023")).candidates[0]
    assert first.subject == twice.subjects("zoe")[0].name == "Zoë"
    with pytest.raises(InputError):
        twice.remove("s023")


def test_the_api_finds_merges_and_renames(twice):
    client = connect(twice)
    (found,) = client.get("/api/duplicates").json()["results"]
    assert found["subjects"] == ["alias", "s021"]
    for route, fields, status in (
        ("merge", {"keep": "s021", "other": "s022"}, 409),
        ("merge", {"keep": "s021", "other": "nobody"}, 404),
        ("merge", {"keep": "s021", "other": "alias"}, 200),
        ("rename", {"subject": "s021", "name": "s022"}, 422),
        ("rename", {"subject": "s021", "name": "ann"}, 200),
    ):
        assert client.post(f"/api/{route}", data=fields).status_code == status, fields
    assert (len(twice), len(twice.images("ann"))) == (8, 2)
