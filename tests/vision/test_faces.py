import cv2
import numpy as np
import pytest
from PIL import Image

from crossface.datasets import load_dataset, make_faces
from crossface.errors import ImageError
from crossface.vision.alignment import MEAN_FACE, eye_distance, fit_similarity, move_points, warp
from crossface.vision.cleaning import denoise, expose
from crossface.vision.faces import Locator, Place, complete_landmarks
from crossface.vision.images import read_image


@pytest.fixture(scope="module")
def drawn():
    return make_faces(4, ["photo"]).samples


@pytest.fixture(scope="module")
def portraits(real_data):
    samples = load_dataset(real_data / "cufs" / "manifest.csv").samples
    return [read_image(s.image) for s in samples if s.split == "train"][::45]


def error(found, true):
    """The mean distance between landmarks, in units of the distance between the eyes."""
    return np.linalg.norm(found - true, axis=1).mean() / eye_distance(true)


def moved(image, angle=0, zoom=1.0, shift=(0, 0), size=(200, 250)):
    matrix = cv2.getRotationMatrix2D((0, 0), angle, zoom) + np.c_[np.zeros((2, 2)), shift]
    source = cv2.GaussianBlur(image, (0, 0), 0.35 / zoom) if zoom < 1 else image
    return cv2.warpAffine(source, matrix, size, borderValue=(128,) * 3), matrix


@pytest.mark.parametrize("seed", range(5))
def test_a_similarity_is_the_least_squares_one(seed):
    source, target = np.random.default_rng(seed).normal(size=(2, 5, 2))
    x, y = source.T
    design = np.r_[np.c_[x, -y, np.ones(5), np.zeros(5)], np.c_[y, x, np.zeros(5), np.ones(5)]]
    a, b, dx, dy = np.linalg.lstsq(design, target.T.ravel())[0]
    np.testing.assert_allclose(fit_similarity(source, target), [[a, -b, dx], [b, a, dy]])


def test_shrinking_neither_aliases_nor_shifts():
    image = np.zeros((900, 900, 3), np.uint8)
    image[::2] = 100
    cv2.circle(image, (403, 517), 60, (255,) * 3, -1)
    matrix = cv2.getRotationMatrix2D((450, 450), 20, 1 / 7) - [[0, 0, 400], [0, 0, 400]]
    small = warp(image, matrix, (100, 100))[..., 0]
    assert np.ptp(small[20:30, 20:80]) < 20
    centre = np.argwhere(small > 150).mean(axis=0)[::-1]
    np.testing.assert_allclose(centre, move_points(np.array([403, 517]), matrix), atol=0.3)


def test_cleaning_mends_bad_images_and_leaves_good_ones(drawn):
    image = cv2.GaussianBlur(drawn[0].image, (0, 0), 1)
    assert denoise(image) is image
    ramp = np.tile(np.arange(256, dtype=np.uint8)[:, None], (64, 1, 3))
    assert expose(ramp) is ramp
    assert np.median(expose(image // 8)[60:190, 50:150]) > 100
    noisy = (image + np.random.default_rng(0).normal(0, 25, image.shape)).clip(0, 255)
    left = denoise(noisy.astype(np.uint8)) - image.astype(float)
    assert left.std() < 0.5 * (noisy - image).std()


@pytest.mark.parametrize("zoom", [0.25, 1, 6])
def test_haar_needs_no_download(drawn, zoom, monkeypatch, tmp_path):
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path))
    for sample in drawn:
        image, matrix = moved(sample.image, zoom=zoom, size=(int(200 * zoom), int(250 * zoom)))
        found = Locator("haar").locate(image).landmarks
        assert error(found[:2], move_points(sample.landmarks, matrix)[:2]) < 0.5


SCENES = {
    "tiny": {"zoom": 0.14, "size": (28, 35)},
    "huge": {"zoom": 7, "size": (1400, 1750)},
    "tight": {"shift": (-50, -100), "size": (100, 110)},
    "far": {"shift": (1200, 100), "size": (1600, 1200)},
    "tilted": {"angle": 25, "shift": (0, 90), "size": (300, 320)},
}


@pytest.mark.parametrize("scene", SCENES)
def test_yunet_finds_faces_of_any_size(portraits, scene):
    for portrait in portraits:
        image, matrix = moved(portrait, **SCENES[scene])
        true = move_points(Locator().locate(portrait).landmarks, matrix)
        assert error(Locator().locate(image).landmarks, true) < 0.15


@pytest.mark.parametrize(
    "spoil",
    [
        lambda image: image // 14,
        lambda image: 255 - image,
        lambda image: image + np.random.default_rng(0).normal(0, 30, image.shape[:2])[..., None],
    ],
    ids=["dark", "negative", "noisy"],
)
def test_yunet_finds_faces_in_any_light(portraits, spoil):
    for portrait in portraits:
        found = Locator().locate(spoil(portrait).clip(0, 255).astype(np.uint8)).landmarks
        assert error(found, Locator().locate(portrait).landmarks) < 0.15


@pytest.mark.parametrize("detector", ["haar", "yunet"])
def test_a_bystander_is_passed_over_and_an_equal_is_refused(drawn, detector, request):
    if detector == "yunet":
        request.getfixturevalue("real_data")
    first, second = (sample.image for sample in drawn[:2])
    found = Locator(detector).locate(np.hstack([second, first, np.full_like(first, 128)]))
    assert 280 < found.landmarks[:, 0].mean() < 320
    with pytest.raises(ImageError, match="2 faces of like size"):
        Locator(detector).locate(np.hstack([first, second]))
    texture = np.random.default_rng(0).integers(256, size=(120, 120, 3), dtype=np.uint8)
    with pytest.raises(ImageError, match="no face found"):
        Locator(detector).locate(texture)


def test_a_large_jpeg_is_decoded_no_larger_than_its_face_needs(drawn, tmp_path):
    image, matrix = moved(drawn[0].image, zoom=12, size=(2400, 3000))
    Image.fromarray(image).save(tmp_path / "large.jpg", quality=95)
    landmarks = move_points(drawn[0].landmarks, matrix)
    face = Locator(exact=True).locate(tmp_path / "large.jpg", landmarks)
    assert face.decoded.shape == (375, 300, 3)
    np.testing.assert_allclose(face.landmarks, landmarks)
    whole = Locator(exact=True).locate(image, landmarks)
    assert np.abs(face.thumbnail().astype(int) - whole.thumbnail()).mean() < 2


def test_landmarks_fit_the_pixels_of_a_large_jpeg(tmp_path):
    landmarks = MEAN_FACE * 20
    image = np.zeros((2400, 2400, 3), np.uint8)
    for point in landmarks.round().astype(int):
        cv2.circle(image, point, 6, (255,) * 3, -1)
    Image.fromarray(image).save(tmp_path / "large.jpg")
    found = Locator(exact=True).locate(tmp_path / "large.jpg", landmarks)
    for face in (found, found.place.revisit(tmp_path / "large.jpg")):
        x, y = face.landmarks.round().astype(int).T
        assert face.place.reduction == 8
        assert face.pixels[y, x].min() > 200


def test_a_place_survives_as_an_array():
    place = Place(MEAN_FACE, 4, True, 0.625, 3, 270)
    np.testing.assert_equal(vars(Place.from_array(place.to_array())), vars(place))


def test_two_or_three_landmarks_become_five():
    np.testing.assert_allclose(complete_landmarks(MEAN_FACE[:2] * 2, (224, 224)), MEAN_FACE * 2)
    five = complete_landmarks([*MEAN_FACE[:2], (57, 99)], (112, 112))
    np.testing.assert_allclose(five[3:].mean(axis=0), (57, 99))


@pytest.mark.parametrize(
    ("landmarks", "cause"),
    [
        (MEAN_FACE[[1, 0]], "swapped"),
        (MEAN_FACE[[1, 0, 2, 3, 4]], "swapped"),
        (MEAN_FACE / 112, "in pixels"),
        (MEAN_FACE + 200, "outside"),
        (MEAN_FACE[:4], "2, 3 or 5"),
        (MEAN_FACE * np.nan, "2, 3 or 5"),
    ],
)
def test_bad_landmarks_are_named(landmarks, cause):
    with pytest.raises(ImageError, match=cause):
        complete_landmarks(landmarks, (112, 112))
