"""Sets, scenes, videos and pairs, over the API."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from crossface import FaceSet
from crossface.server import access
from tests.server.test_api import connect, encoded, post


def side_by_side(world, *subjects):
    return Image.fromarray(np.hstack([Image.open(world.photo(each)) for each in subjects]))


def animation(*pictures, milliseconds=200):
    """An animated PNG. Pillow would merge frames that are the same, so each is shifted."""
    frames = [Image.fromarray(np.roll(each, i, axis=1)) for i, each in enumerate(pictures)]
    return encoded(frames[0], "PNG", save_all=True, append_images=frames[1:], duration=milliseconds)


def several(field, *paths):
    return [(field, path if isinstance(path, bytes) else path.read_bytes()) for path in paths]


def scores(candidates):
    return [each["score"] if isinstance(each, dict) else each.score for each in candidates]


def test_several_images_are_one_probe(gallery, world):
    client, images = connect(gallery), [world.photo("s021"), world.photo("s022"), b"words"]
    pooled, force = FaceSet(images, force=True), {"force": True}
    reply = client.post("/api/identify", files=several("image", *images), data=force).json()
    assert scores(reply["candidates"]) == scores(gallery.identify(pooled).candidates)
    assert any("left out 1" in note for note in reply["notes"])
    other = world.sketch("s021")
    files = several("probe", other) + several("gallery_image", *images)
    reply = client.post("/api/verify", files=files, data=force).json()
    assert reply["score"] == pytest.approx(world.matcher.verify(other, pooled).score)


def test_several_images_are_enrolled_and_a_bad_one_is_named(gallery, world):
    files = several("image", world.photo("s021"), b"words", world.sketch("s021"))
    reply = connect(gallery).post("/api/enroll", files=files, data={"subject": "s"}).json()
    assert (reply["added"], [each["name"] for each in reply["failures"]]) == (2, ["image 2"])


def test_a_note_on_the_first_of_several_images_names_it(gallery, world):
    turned = encoded(Image.open(world.photo("s021")).rotate(180), "PNG")
    files = several("image", turned, world.photo("s021"))
    reply = connect(gallery).post("/api/enroll", files=files, data={"subject": "s"}).json()
    assert any(note.startswith("image 1: ") for note in reply["notes"])


def test_a_blank_frame_has_a_preview(gallery, world):
    photo = Image.open(world.photo("s021"))
    video = animation(Image.new(photo.mode, photo.size), photo)
    assert post(connect(gallery), "preview", video).json()["width"] == photo.width


def test_each_face_of_a_scene_is_searched(gallery, world):
    scene = encoded(side_by_side(world, "s021", "s022"), "PNG")
    results = post(connect(gallery), "identify-all", scene, pupils=True).json()["results"]
    answers = gallery.identify_all(scene, all_faces=True)
    assert len(results) == 2
    for reply, answer in zip(results, answers, strict=True):
        assert scores(reply["candidates"]) == scores(answer.candidates)
        left, top, right, bottom = reply["origin"]["box"]
        assert all(left < x < right and top < y < bottom for x, y in reply["pupils"])


def test_a_person_of_a_video_is_searched_and_enrolled_off_the_disk(gallery, world, monkeypatch):
    made = []
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: made.append(1) or io.BytesIO())
    client, video = connect(gallery), animation(*[side_by_side(world, "s021", "s022")] * 3)
    _, person = post(client, "identify-all", video).json()["results"]
    face = {
        "frame": person["origin"]["best_frame"],
        "eyes": ",".join(map(str, np.ravel(person["landmarks"]))),
    }
    assert post(client, "preview", video, frame=face["frame"]).json()["video"]
    assert post(client, "enroll", video, subject="seen", **face).json()["added"] == 1
    results = post(client, "identify-all", video).json()["results"]
    seen = [{c["subject"]: c["score"] for c in each["candidates"]}["seen"] for each in results]
    assert seen[1] > seen[0]
    assert "no frame 99" in post(client, "enroll", video, subject="s", frame=99).json()["detail"]
    assert not made


@pytest.mark.parametrize("limit", ["MAX_SECONDS", "MAX_FRAMES", "MAX_FRAME_PIXELS"])
def test_videos_are_capped(gallery, monkeypatch, limit):
    client, video = (
        connect(gallery),
        animation(*[Image.linear_gradient("L").rotate(90)] * 4, milliseconds=1000),
    )
    assert post(client, "preview", video).status_code == 200
    monkeypatch.setattr(access, limit, 2)
    for route in ("preview", "identify", "identify-all"):
        assert post(client, route, video).status_code == 413


def test_pairs_are_verified_in_order(gallery, world):
    client = connect(gallery)
    images = [world.sketch("s021"), world.photo("s021"), world.photo("s022"), b"words"]

    def verify(pairs):
        data = {"pairs": json.dumps(pairs)}
        return client.post("/api/verify-pairs", files=several("image", *images), data=data)

    *judged, declined = verify([[0, 2], [0, 1], [0, 3]]).json()["results"]
    expected = [world.matcher.verify(images[0], images[i]) for i in (2, 1)]
    assert scores(judged) == pytest.approx(scores(expected), abs=1e-4)
    assert (declined["match"], "isn't an image" in declined["reason"]) == (False, True)
    for pairs in ([], [[0, 4]], [[0, -1]], [[0]], [["a.png", "b.png"]], {}):
        assert verify(pairs).status_code == 422
