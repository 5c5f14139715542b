import json
import shutil

import numpy as np
import pytest
from PIL import Image

from benchmarks.footage import backdrop, stage, write_video
from benchmarks.sets import CLIPS, search_clip
from crossface import Gallery, Matcher
from crossface.datasets import load_dataset
from crossface.errors import ImageError
from crossface.training.data import open_data
from crossface.vision.images import read_image
from tests.vision.test_video import encode

WALL = backdrop((480, 270))


@pytest.fixture(scope="module")
def strangers(real_data):
    return load_dataset(real_data / "strangers" / "manifest.csv", one_view=True).samples


@pytest.fixture(scope="module")
def enrolled(strangers, tmp_path_factory):
    gallery = Gallery(tmp_path_factory.mktemp("video") / "people.db", Matcher())
    gallery.enroll([sample.image for sample in strangers[:20]])
    return gallery.path


@pytest.fixture
def people(enrolled, tmp_path):
    return Gallery(shutil.copy(enrolled, tmp_path))


def film(path, *shots):
    """Each shot is its seconds, and then an (image, x) for each person, who drifts to the right."""
    frames = (
        stage(WALL, *((read_image(image), x + 2 * n, 40, 180) for image, x in cast))
        for seconds, *cast in shots
        for n in range(round(8 * seconds))
    )
    return write_video(path, frames, fps=8)


def test_a_video_gives_one_result_a_person(cli, people, strangers, tmp_path):
    first, second, unknown = (strangers[n].image for n in (0, 1, 30))
    shots = (1, (first, 0)), (2, (second, 20), (unknown, 250)), (1, (first, 260))
    video, sheet = film(tmp_path / "door.mp4", *shots), tmp_path / "sheet.html"
    results = json.loads(cli("identify", people.path, video, "--json", "--html", sheet).out)[
        "results"
    ]
    found = {each["match"]: each for each in results}
    assert len(results) == len(found) == 3
    times = [
        (found[name]["first_time"], found[name]["last_time"])
        for name in (first.stem, second.stem, None)
    ]
    assert np.allclose(times, [(0, 3.875), (1, 2.875), (1, 2.875)], atol=0.3)
    left, top, right, bottom = found[None]["box"]
    assert left < 340 + 2 * (found[None]["best_frame"] - 8) < right
    assert top < 130 < bottom
    assert "0:00.0 to 0:00.9, 0:03.0 to 0:03.9" in sheet.read_text()
    for call in (people.identify, lambda video: people.enroll(video, "someone")):
        with pytest.raises(ImageError, match="shows 3 people"):
            call(video)


def test_a_cut_between_like_portraits_parts_them(real_data, people, tmp_path):
    portraits = sorted((real_data / "cufs" / "photo").iterdir())[-4:]
    frames = [read_image(path) for path in portraits for _ in range(8)]
    answers = people.identify_all(write_video(tmp_path / "slides.mkv", frames, fps=8).read_bytes())
    assert np.allclose([each.origin.first_time for each in answers], range(4), atol=0.3)


def test_a_video_of_one_person_is_enrolled_and_verified(cli, people, strangers, tmp_path):
    video = film(tmp_path / "visitor.mkv", (1, (strangers[30].image, 50)))
    assert "Added 1 image" in cli("enroll", people.path, video, "--subject", "visitor").out
    assert people.identify(strangers[30].image).match == "visitor"
    assert cli("verify", strangers[30].image, video).status == 0
    assert cli("verify", video, strangers[31].image).status == 1
    assert people.reenroll(Matcher(fast=True)) == 21


def test_cut_and_empty_videos_say_so(cli, people, strangers, tmp_path):
    video = film(tmp_path / "cut.mkv", (8, (strangers[0].image, 50)))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 3 // 4])
    run = cli("identify", people.path, video)
    assert f"match: {strangers[0].image.stem}" in run.out
    assert "cut or damaged" in run.err
    pooled = cli("identify", people.path, video, *[strangers[0].image] * 2, "--same-person")
    assert "cut or damaged" in pooled.err
    run = cli("identify", people.path, film(tmp_path / "empty.mp4", (1,)))
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert "no face found in the video" in run.err


def test_every_face_of_a_scene_is_searched(cli, people, strangers, tmp_path):
    places = [(10, 200), (220, 120), (380, 50)]
    cast = [
        (read_image(s.image), x, 30, width)
        for s, (x, width) in zip(strangers, places, strict=False)
    ]
    Image.fromarray(stage(WALL, *cast)).save(scene := tmp_path / "scene.png")
    results = json.loads(cli("identify", people.path, scene, "--all-faces", "--json").out)[
        "results"
    ]
    assert [each["candidates"][0]["subject"] for each in results] == [
        s.image.stem for s in strangers[:3]
    ]
    for each, (x, width) in zip(results, places, strict=True):
        assert x < each["box"][0] < x + width / 2 < each["box"][2] < x + width


def test_training_reads_videos_as_a_view(strangers, tmp_path):
    for name in ("staff", "cctv"):
        (tmp_path / name).mkdir()
    for sample in strangers[:2]:
        shutil.copy(sample.image, tmp_path / "staff")
    film(tmp_path / "staff" / f"{strangers[0].image.stem}.mov", (1,))  # A phone's live photo.
    film(tmp_path / "cctv" / "one.mp4", (1, (strangers[2].image, 0)))
    two = film(
        tmp_path / "cctv" / "two.mp4", (1, (strangers[3].image, 0), (strangers[4].image, 250))
    )

    def read(*paths):
        data = open_data(paths, "yunet", False, None, False, None).dataset
        return list(dict.fromkeys((s.view, s.subject) for s in data.samples))

    staff = [("staff", sample.image.stem) for sample in strangers[:2]]
    assert read(two, tmp_path / "staff") == [*staff, ("video", "")]
    assert read(tmp_path / "staff", tmp_path / "cctv") == [*staff, ("cctv", "one"), ("cctv", "")]


@pytest.mark.parametrize("clip", CLIPS)
def test_real_clips_give_their_people_and_no_false_match(people, clip):
    figures = search_clip(people, clip)
    assert (figures["found"], figures["false matches"]) == (CLIPS[clip], 0)
    assert figures["matched"] or clip != "book.mkv"
    assert figures["ranked first"] == figures["enrolled"] or clip == "classroom.gif"


def test_both_walkers_match_their_own_last_frames_among_many_strangers(people, strangers):
    people.enroll([sample.image for sample in strangers[20:500]])
    figures = search_clip(people, "face-demographics-walking.gif")
    assert (figures["matched"], figures["false matches"]) == (2, 0)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_footage_on_its_side_is_searched(people, strangers, turns, tmp_path):
    frame = np.rot90(stage(WALL, (read_image(strangers[0].image), 40, 40, 180)), turns).copy()
    (answer,) = people.identify_all(write_video(tmp_path / "a.mp4", [frame] * 12, fps=8))
    assert answer.match == strangers[0].image.stem


def test_two_cameras_may_see_one_person_at_once(people, strangers, tmp_path):
    tracks = ([stage(WALL, (read_image(strangers[n].image), 40, 40, 180))] * 20 for n in (0, 1, 0))
    answers = people.identify_all(encode(tmp_path / "a.mp4", *tracks))
    assert [each.match for each in answers] == [each.image.stem for each in strangers[:2]]
    assert answers[1].origin.facts()["camera"] == "2"


@pytest.mark.parametrize(("size", "side"), [((4000, 3000), 50), ((12000, 1500), 100)])
def test_small_faces_are_found_in_a_large_photo(strangers, size, side, real_data):
    # They straddle the seams between tiles.
    cast = [(read_image(s.image), 880 * n + 860, 880, side) for n, s in enumerate(strangers[:4])]
    faces = Matcher().model.locator.locate_all(stage(np.full((*size[::-1], 3), 120, "u1"), *cast))
    for _, x, y, _ in cast:
        middle = np.array([x, y]) + side / 2
        assert any(np.hypot(*(f.landmarks.mean(axis=0) - middle)) < side / 6 for f in faces)
