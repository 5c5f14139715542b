from dataclasses import replace

import cv2
import numpy as np
import pytest

from crossface.datasets import Dataset, load_dataset, make_faces, write_faces
from crossface.datasets.drawn.canvas import bumps
from crossface.datasets.drawn.head import draw_head
from crossface.datasets.drawn.styles import VIEWS
from crossface.errors import InputError
from crossface.vision.images import read_image


def test_every_subject_has_distinct_images_in_every_view():
    faces = make_faces(2, tuple(VIEWS), n_images=2)
    assert list(faces.subjects) == ["s001"] * 8 + ["s002"] * 8
    assert list(faces.views[:8:2]) == ["photo", "sketch", "infrared", "lowres"]
    assert len({sample.image.tobytes() for sample in faces.samples}) == 16
    for sample in faces.samples:
        assert sample.image.shape == ((50, 40, 3) if sample.view == "lowres" else (250, 200, 3))
        assert sample.image.dtype == np.uint8


def test_an_image_depends_on_the_seed_and_not_on_the_rest_of_the_set():
    alone = make_faces(2, ["sketch"]).samples[1]
    among = {sample.name: sample for sample in make_faces(3, n_images=2).samples}[alone.name]
    assert np.array_equal(alone.image, among.image)
    assert not np.array_equal(alone.image, make_faces(2, ["sketch"], seed=1).samples[1].image)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("point", range(5))
def test_a_spot_painted_on_a_landmark_ends_up_at_that_landmark(view, point):
    head = draw_head(np.random.default_rng(point))
    spot = bumps([(*head.landmarks[point], 0.03, 0.03, 0.7)])
    (plain, _), (marked, landmarks) = (
        VIEWS[view](
            replace(head, layers=np.stack([paint] * 5 + [0 * spot, 1 + 0 * spot])),
            np.random.default_rng(point),
        )
        for paint in (0.1 + 0 * spot, 0.1 + spot)
    )
    mass = cv2.moments(cv2.absdiff(plain, marked)[..., 1])
    centre = np.array([mass["m10"], mass["m01"]]) / mass["m00"]
    assert centre == pytest.approx(landmarks[point], abs=0.5)


def test_haar_finds_the_photos():
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")
    for sample in make_faces(8, ["photo"]).samples:
        boxes = cascade.detectMultiScale(sample.image, minSize=(80, 80))
        x, y, width, height = max(boxes, key=lambda box: box[2])  # They come in no set order.
        assert (abs(sample.landmarks - (x + width / 2, y + height / 2)) < width / 2).all()


def test_written_faces_read_back_the_same(tmp_path):
    first, second, *rest = make_faces(2, ["photo", "lowres"]).samples
    varied = replace(first, landmarks=first.landmarks[:2]), replace(second, landmarks=None), *rest
    faces = Dataset(tuple(replace(s, split="train", groups={"site": "a"}) for s in varied))
    loaded = load_dataset(write_faces(faces, tmp_path))
    for drawn, read in zip(faces.samples, loaded.samples, strict=True):
        assert (read.subject, read.view, read.split) == (drawn.subject, drawn.view, "train")
        assert read.groups == {"site": "a"}
        assert np.array_equal(read.landmarks, drawn.landmarks)
        assert np.array_equal(read_image(read.image), drawn.image)


@pytest.mark.parametrize(
    ("change", "message"),
    [({}, "same name"), ({"name": "../a.png"}, "outside"), ({"image": None}, "no pixels")],
)
def test_nothing_is_written_if_a_sample_cannot_be(tmp_path, change, message):
    (sample,) = make_faces(1, ["photo"]).samples
    with pytest.raises(InputError, match=message):
        write_faces(Dataset((sample, replace(sample, **change))), tmp_path / "faces")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((2, ["thermal"]), "choose from photo"), ((0,), "at least one"), ((10**9,), "lower n_sub")],
)
def test_bad_requests(arguments, message):
    with pytest.raises(InputError, match=message):
        make_faces(*arguments)
