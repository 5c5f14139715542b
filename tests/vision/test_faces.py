import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from crossface.datasets import load_dataset, make_faces
from crossface.errors import ImageError
from crossface.vision.alignment import MEAN_FACE, eye_distance, fit_similarity, move_points, warp
from crossface.vision.detection import complete_landmarks, turn_image, turn_of
from crossface.vision.enhancement import denoise, expose
from crossface.vision.faces import Locator, Place
from crossface.vision.images import read_image


@pytest.fixture(scope="module")
def drawn():
    return make_faces(4, ["photo"]).samples


@pytest.fixture(scope="module")
def portraits(real_data):
    samples = load_dataset(real_data / "cufs" / "manifest.csv").samples
    return [read_image(s.image) for s in samples if s.split == "train"][::45]


@pytest.fixture(params=["haar", "yunet"])
def detector(request):
    if request.param == "yunet":
        request.getfixturevalue("real_networks")
    return request.param


def turned(image, points, turn):
    """An image and points in it, turned anticlockwise."""
    for _ in range(turn // 90):
        image, points = np.rot90(image), np.c_[points[:, 1], image.shape[1] - 1 - points[:, 0]]
    return np.ascontiguousarray(image), points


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
        lambda image: cv2.GaussianBlur(image, (0, 0), 3),
        lambda image: image + np.random.default_rng(0).normal(0, 30, image.shape[:2])[..., None],
    ],
    ids=["dark", "negative", "blurred", "noisy"],
)
def test_yunet_finds_faces_in_any_light(portraits, spoil):
    for portrait in portraits:
        spoilt = spoil(portrait).clip(0, 255).astype(np.uint8)
        for turn in (0, 180):
            image, true = turned(spoilt, Locator().locate(portrait).landmarks, turn)
            assert error(Locator().locate(image).landmarks, true) < 0.15


def test_a_bystander_is_passed_over_and_an_equal_is_refused(drawn, detector):
    first, second = (sample.image for sample in drawn[:2])
    found = Locator(detector).locate(np.hstack([second, first, np.full_like(first, 128)]))
    assert 280 < found.landmarks[:, 0].mean() < 320
    assert found.place.n_others == 1
    assert Locator(detector).locate(first).place.n_others == 0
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
    np.testing.assert_allclose(complete_landmarks(MEAN_FACE[:2] * 2), MEAN_FACE * 2)
    five = complete_landmarks(np.array([*MEAN_FACE[:2], (57, 99)]))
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
        Locator(exact=True).locate(np.zeros((112, 112)), landmarks)


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_turning_an_image_back_restores_it(turn):
    image = np.random.default_rng(turn).integers(256, size=(5, 8, 3), dtype=np.uint8)
    lying, points = turned(image, MEAN_FACE, turn)
    upright, back = turn_image(lying, turn_of(points))
    assert turn_of(points) == turn
    np.testing.assert_array_equal(upright, image)
    np.testing.assert_allclose(move_points(MEAN_FACE, back), points)


@pytest.mark.parametrize("fast", [False, True])
def test_a_turned_image_gives_the_upright_crop(drawn, detector, fast):
    locator = Locator(detector, fast)
    upright = locator.locate(drawn[0].image)
    assert upright.place.turn == 0
    assert 0.8 < upright.place.confidence < 1
    for turn in (90, 180, 270):
        image, true = turned(drawn[0].image, upright.landmarks, turn)
        face = locator.locate(image)
        assert face.place.turn == turn
        assert error(face.landmarks, true) < 0.03
        assert np.abs(face.thumbnail().astype(int) - upright.thumbnail()).mean() < 3


@pytest.mark.parametrize("scene", ["tiny", "far"])
def test_a_small_face_is_turned_upright(portraits, scene):
    for portrait, turn in zip(portraits, (90, 180, 270), strict=False):
        image, matrix = moved(portrait, **SCENES[scene])
        image, true = turned(image, move_points(Locator().locate(portrait).landmarks, matrix), turn)
        assert error(Locator().locate(image).landmarks, true) < 0.15


@pytest.mark.parametrize("ground", [12, 252], ids=["desk", "page"])
def test_a_portrait_is_found_in_the_corner_of_a_plain_ground(drawn, detector, ground):
    page = np.full((1400, 1000, 3), ground, np.uint8)
    page[700:] += 3
    page[40:290, 60:260] = drawn[0].image
    true = Locator(detector).locate(drawn[0].image).landmarks + np.array((60, 40))
    assert error(Locator(detector).locate(page).landmarks, true) < 0.1


def test_line_drawings_are_found_by_tinting(real_data):
    samples = load_dataset(real_data / "caricature" / "manifest.csv").samples
    caricatures = [s for s in samples if s.split == "train" and s.view == "caricature"]
    for row in (217, 310, 584):
        place = Locator().locate(caricatures[row].image).place
        assert place.turn == 0
        assert place.confidence > 0.6


@pytest.mark.parametrize("name", ["gravel", "coins", "hubble_deep_field"])
def test_scenery_has_no_face(real_data, name):
    image = getattr(skimage.data, name)()
    assert Locator().locate_all(image) == []


@pytest.mark.parametrize("turn", [0, 90, 180])
def test_given_landmarks_lead_to_the_detected_ones(drawn, detector, turn):
    locator = Locator(detector)
    image, true = turned(drawn[0].image, locator.locate(drawn[0].image).landmarks, turn)
    clicked = true + np.random.default_rng(turn).normal(0, 2, true.shape)
    three = np.array([*clicked[:2], clicked[3:].mean(axis=0)])
    for given in (true[:2], clicked[:2], clicked[1::-1], three, three[[1, 0, 2]], clicked):
        face = locator.locate(image, given)
        assert face.place.turn == turn
        assert error(face.landmarks, true) < 0.07
        assert face.place.confidence < 1


def test_given_landmarks_stand_where_no_face_is_seen(detector):
    ramp = np.tile(np.arange(112, dtype=np.uint8), (112, 1))
    for given in (MEAN_FACE, MEAN_FACE[:2], 111 - MEAN_FACE):
        face = Locator(detector).locate(ramp, given)
        np.testing.assert_allclose(face.landmarks[: len(given)], given)
    with pytest.raises(ImageError, match="give its mouth too"):
        Locator(detector).locate(ramp, MEAN_FACE[1::-1])


def test_exact_landmarks_need_no_detector(drawn, monkeypatch, tmp_path):
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path))
    face = Locator(exact=True).locate(drawn[0].image, drawn[0].landmarks + 2)
    np.testing.assert_allclose(face.landmarks[:2], drawn[0].landmarks[:2] + 2)
    assert face.place.confidence == 1


@pytest.mark.parametrize("turn", [0, 90])
def test_every_face_of_a_scene_is_found_once_largest_first(drawn, detector, turn):
    scene, truths = np.full((260, 400, 3), 128, np.uint8), []
    for sample, zoom, left in zip(drawn, (1, 0.5, 0.24), (0, 210, 330), strict=False):
        small = cv2.resize(sample.image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        scene[: len(small), left : left + small.shape[1]] = small
        truths.append(sample.landmarks[:2] * zoom + (left, 0))
    image, eyes = turned(scene, np.vstack(truths), turn)
    faces = Locator(detector).locate_all(image, thorough=bool(turn))
    for face, true in zip(faces, eyes.reshape(3, 2, 2), strict=True):
        assert error(face.landmarks[:2], true) < 0.5
        start, end = np.reshape(face.box, (2, 2))
        assert ((start < face.landmarks) & (face.landmarks < end)).all()
        assert (end - start < 3.5 * eye_distance(face.landmarks)).all()


def test_a_box_stays_inside_the_image(drawn):
    image = drawn[0].image[:100, :90]
    assert Locator(exact=True).locate(image, MEAN_FACE - (20, 12)).box == (0, 0, 76, 100)
    assert Locator("none").locate_all(image)[0].box == (0, 0, 90, 100)


def test_pupils_are_nearer_the_true_ones_than_the_eye_landmarks_are(portraits):
    for portrait in portraits:
        image, true = turned(portrait, np.array([(75.0, 125), (125, 125)]), 90)
        face = Locator().locate(image)
        assert error(face.pupils, true) < 0.7 * error(face.landmarks[:2], true)
