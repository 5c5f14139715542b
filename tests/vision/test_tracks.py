import weakref
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from benchmarks.footage import backdrop, stage
from crossface.datasets import make_faces
from crossface.errors import ImageError
from crossface.vision.faces import Locator
from crossface.vision.tracks import Sighting, Track, follow_faces
from crossface.vision.video import Frame, Video

WALL = backdrop((480, 270))


@pytest.fixture(scope="module")
def drawn():
    return make_faces(2, ["photo"]).samples


@pytest.fixture(params=["haar", "yunet"])
def locator(request):
    if request.param == "yunet":
        request.getfixturevalue("real_networks")
    return Locator(request.param)


class Film:
    """A video of eight frames a second, which knows the frames that are still held."""

    def __init__(self, scene, seconds):
        self.scene, self.duration, self.held = scene, seconds, weakref.WeakSet()

    def frames(self, interval):
        for number, time in enumerate(np.arange(0, self.duration, 0.125)):
            frame = Frame(number, time, stage(WALL, *self.scene(time)))
            self.held.add(frame)
            yield frame


def tracks_of(locator, video):
    sightings, ended = defaultdict(list), []
    for event in follow_faces(locator, video):
        if isinstance(event, Track):
            ended.append(event)
        else:
            assert event.track not in ended
            sightings[event.track].append(event)
    return {track: sightings[track] for track in ended if sightings[track]}


def test_two_faces_that_pass_each_other_keep_their_tracks(locator, drawn):
    def scene(time):
        return (drawn[0].image, 20 + 150 * time, 5, 100), (
            drawn[1].image,
            360 - 150 * time,
            140,
            100,
        )

    tracks = tracks_of(locator, Film(scene, 2))
    assert [(track.first, track.last) for track in tracks] == [(0, 1.875)] * 2
    for sightings in tracks.values():
        who = int(sightings[0].face.box[1] > 135)
        assert 3 <= len(sightings) <= 8
        for each in sightings:
            truth = drawn[who].landmarks / 2 + scene(each.frame.time)[who][1:3]
            assert np.abs(each.face.landmarks - truth)[:2].max() < 6
            assert each.first <= each.frame.time <= each.last


def test_a_face_is_waited_for_a_moment_and_no_longer(real_data, drawn):
    def scene(time):
        return [] if 0.5 < time < 1 or 1.5 < time < 3 else [(drawn[0].image, 100, 50, 120)]

    first, second = tracks_of(Locator(), Film(scene, 4.5))
    assert (first.first, first.last) == (0, 1.5)
    assert 3 <= second.first <= 3.6


def test_a_long_empty_frame_ends_a_track_and_a_long_slide_does_not(real_data, drawn, tmp_path):
    face, empty = (
        Image.fromarray(stage(WALL, (drawn[0].image, 100, 50, 120))),
        Image.fromarray(WALL),
    )
    moved = Image.fromarray(stage(WALL, (drawn[0].image, 103, 50, 120)))
    face.save(
        tmp_path / "slides.png", save_all=True, append_images=[moved, empty, face], duration=2000
    )
    tracks = tracks_of(Locator(), Video(tmp_path / "slides.png"))
    assert [(track.first, track.last) for track in tracks] == [(0, 2), (6, 6)]


def test_a_long_track_yields_few_frames_and_holds_fewer(real_data, drawn):
    film, most, n_sightings = Film(lambda _: [(drawn[0].image, 100, 50, 120)], 20), 0, 0
    for event in follow_faces(Locator(), film):
        most, n_sightings = max(most, len(film.held)), n_sightings + isinstance(event, Sighting)
    assert 8 <= n_sightings <= 14
    assert most <= 5


def test_the_sharp_frame_of_a_span_is_chosen(real_data, drawn):
    blurred = stage(np.zeros((50, 40, 3), np.uint8), (drawn[0].image, 0, 0, 40))

    def scene(time):
        return [(drawn[0].image if time == 4 else blurred, 100, 20, 160)]

    (sightings,) = tracks_of(Locator(), Film(scene, 6)).values()
    assert 4 in [each.frame.time for each in sightings]


@pytest.mark.parametrize(
    ("name", "count"), [("book.mkv", 1), ("classroom.gif", 4), ("face-demographics-walking.gif", 2)]
)
def test_real_clips_give_a_track_for_each_person(real_data, name, count):
    assert len(tracks_of(Locator(), Video(real_data / "clips" / name))) == count


def test_a_video_needs_a_detector():
    with pytest.raises(ImageError, match="needs a detector"):
        next(follow_faces(Locator("none"), []))
