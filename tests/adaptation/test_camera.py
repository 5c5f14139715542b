from dataclasses import replace

import cv2
import numpy as np
import pytest

from crossface.datasets import make_faces
from crossface.training.adaptation.camera import Camera
from crossface.vision.alignment import eye_distance, move_points, scaling
from crossface.vision.faces import Face, Locator, Place

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def photos():
    samples = make_faces(40, "photo").samples
    return [Face(each.image, Place(np.array(each.landmarks, float))) for each in samples]


def spoilt(face, zoom=1, blur=0, noise=0, jpeg=0, invert=False):
    pixels = cv2.resize(face.decoded, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    pixels = cv2.GaussianBlur(pixels, (0, 0), blur) if blur else pixels
    pixels = pixels + np.random.default_rng(int(pixels.sum())).normal(0, noise, pixels.shape)
    pixels = pixels.round().clip(0, 255).astype(np.uint8)
    if jpeg:
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, jpeg))[1], 1)
    points = move_points(face.place.points, scaling(zoom, zoom))
    return Face(~pixels if invert else pixels, Place(points))


def estimate(photos, **damage):
    """The probes are of other people than the photos."""
    probes = [spoilt(face, **damage) for face in photos[:20]]
    return Camera.estimate(probes, photos[20:], Locator("none")), probes


def test_blur_and_noise_are_told_apart(photos):
    camera, probes = estimate(photos, zoom=0.4, blur=2, noise=8)
    in_crop_pixels = 2 * 35.2 / eye_distance(probes[0].landmarks)
    assert camera.blur == pytest.approx(in_crop_pixels, rel=0.3)
    assert camera.noise == pytest.approx(8, rel=0.4)
    assert "JPEG" not in str(camera)


def test_size_compression_and_polarity_are_read_from_the_probes(photos):
    camera, probes = estimate(photos, zoom=0.3, jpeg=20, invert=True)
    assert "JPEG quality 20" in str(camera)
    assert camera.negative
    shots = [camera.shoot(face, np.random.default_rng(i)) for i, face in enumerate(photos)]
    ours, theirs = ([eye_distance(face.landmarks) for face in each] for each in (shots, probes))
    assert np.median(ours) == pytest.approx(np.median(theirs), rel=0.1)


def test_a_shot_keeps_its_landmarks_on_the_face(photos):
    camera = Camera(np.array([(40, 100, 0)]))
    shot = camera.shoot(photos[0], np.random.default_rng(0))
    lost = replace(camera, errors=np.full((1, 5, 2), 6.0)).shoot(
        photos[0], np.random.default_rng(0)
    )
    kept, moved = (cv2.absdiff(f.thumbnail(), photos[0].thumbnail()).mean() for f in (shot, lost))
    assert kept < moved / 3
