import subprocess
import sys

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage import feature, filters

from crossface.datasets import make_faces
from crossface.vision.alignment import MEAN_FACE, align, move_points
from crossface.vision.descriptors import CROPS, DESCRIPTORS, N_PATCHES, gabor, lbp, sift
from crossface.vision.descriptors.intensity import PATCH_SIZE, to_gray
from crossface.vision.descriptors.quotient import self_quotient


@pytest.fixture(scope="module")
def sample():
    return make_faces(1, ["photo"]).samples[0]


@pytest.fixture(scope="module")
def face(sample):
    return align(sample.image, sample.landmarks, CROPS["face"])


@pytest.fixture(scope="module")
def gray(face):
    return to_gray(face)


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def literal_histogram(image, x, y, cell, n_cells, n_bins, period):
    """Each pixel votes for the cells and the orientations nearest to it."""
    padded = np.pad(image, 1, mode="reflect")
    right, up = padded[1:-1, 2:] - padded[1:-1, :-2], padded[:-2, 1:-1] - padded[2:, 1:-1]
    position = np.arctan2(up, right) % period / period * n_bins
    rows, columns = np.indices(image.shape)
    histogram = np.zeros((n_cells, n_cells, n_bins))
    for i, j, k in np.ndindex(histogram.shape):
        down = np.maximum(0, 1 - abs(rows - y - (i - (n_cells - 1) / 2) * cell) / cell)
        across = np.maximum(0, 1 - abs(columns - x - (j - (n_cells - 1) / 2) * cell) / cell)
        turn = np.maximum(0, 1 - np.minimum(abs(position - k), n_bins - abs(position - k)))
        histogram[i, j, k] = (np.hypot(right, up) * down * across * turn).sum()
    return histogram


def literal_normalise(histogram):
    clipped = np.minimum(histogram / np.linalg.norm(histogram), 0.2)
    return clipped.ravel() / np.linalg.norm(clipped)


def literal_sift(gray, x, y, patch):
    smooth = gaussian_filter(gray.astype(float), 1.5, mode="mirror")
    histogram = literal_histogram(smooth, x, y, patch / 4, 4, 8, 2 * np.pi)
    for i, j in np.ndindex(4, 4):
        histogram[i, j] *= np.exp(-((i - 1.5) ** 2 + (j - 1.5) ** 2) / (2 * 2**2))
    return literal_normalise(histogram)


@pytest.mark.parametrize(("patch", "step"), [(32, 8), (32, 16), (24, 4), (16, 5)])
def test_sift_grid_equals_the_literal_votes(gray, patch, step):
    part = gray[20:70, 30:94]
    corners = [(x, y) for y in range(0, 51 - patch, step) for x in range(0, 65 - patch, step)]
    described = sift.sift_grid(sift.sift_planes(part), patch, step)
    assert len(described) == len(corners)
    for i in (0, 1, len(corners) // 2, -1):
        x, y = np.add(corners[i], (patch - 1) / 2)
        assert described[i] == pytest.approx(literal_sift(part, x, y, patch), abs=1e-3)


def test_sift_agrees_with_opencv(gray):
    centres = range(16, 145, 8)
    points = [cv2.KeyPoint(x, y, 16 / 3, 0) for y in centres for x in centres]
    theirs = cv2.SIFT.create().compute(gray, points)[1]
    assert np.median(cosines(sift.sift_grid(sift.sift_planes(gray)), theirs)) > 0.99


def test_dsift_is_the_three_sizes_in_turn(face, gray):
    rows = sift.dsift(face).reshape(-1, 128)
    assert len(rows) == 17**2 + 9**2 + 1
    smallest = cv2.resize(gray, (32, 32), interpolation=cv2.INTER_AREA)
    assert rows[-1] == pytest.approx(literal_sift(smallest, 15.5, 15.5, 32), abs=1e-3)
    assert len(sift.dsift(face, patch=48, step=16)) == (8**2 + 4**2) * 128


def test_detected_sift_is_taken_at_the_faces_own_landmarks(sample):
    crop, landmarks = CROPS["dhamecha2021"], sample.landmarks + np.outer(np.eye(5)[2], [9, 5])
    pixels = align(sample.image, landmarks, crop)
    nose = crop.transform(landmarks) @ (*landmarks[2], 1)
    assert np.linalg.norm(nose - crop.points[2]) > 3
    described = DESCRIPTORS["dsift-detected"].on(crop).describe_face(pixels, landmarks)
    expected = literal_sift(to_gray(pixels), *nose, 32)
    assert described.reshape(3, 5, 128)[1, 2] == pytest.approx(expected, abs=1e-3)


def test_landmark_sift_follows_the_crop(sample):
    crop = CROPS["dhamecha2021"]
    pixels = align(sample.image, sample.landmarks, crop)
    described = DESCRIPTORS["dsift-landmarks"].on(crop).describe(pixels).reshape(3, 5, 128)
    expected = literal_sift(to_gray(pixels), *crop.points[2], 32)
    assert described[1, 2] == pytest.approx(expected, abs=1e-3)


def test_hog_equals_the_literal_votes(face, gray):
    blocks = DESCRIPTORS["hog"].describe(face).reshape(19, 19, 36)
    for row, column in [(0, 0), (4, 6), (18, 11)]:
        votes = literal_histogram(gray * 1.0, 8 * column + 7.5, 8 * row + 7.5, 8, 2, 9, np.pi)
        assert blocks[row, column] == pytest.approx(literal_normalise(votes), abs=2e-3)


def test_lbp_labels_are_those_of_scikit_image():
    noise = np.random.default_rng(0).integers(256, size=(90, 120), dtype=np.uint8)
    ours = lbp.lbp_labels(noise)[2:-2, 2:-2]
    theirs = feature.local_binary_pattern(noise, 8, 2, "nri_uniform").astype(int)[2:-2, 2:-2]
    # The labels are numbered differently, and our diagonal weights are rounded.
    table = np.zeros((59, 59))
    np.add.at(table, (ours, theirs), 1)
    assert len(set(table.argmax(axis=1))) == 59
    assert table.max(axis=1).sum() / table.sum() > 0.995


def test_lbp_histograms_count_each_patch(gray):
    part = gray[:50, :67]
    labels = lbp.lbp_labels(part)
    counts = [
        np.bincount(labels[y : y + 32, x : x + 32].ravel(), minlength=59)
        for y in range(0, 50 - 31, 8)
        for x in range(0, 67 - 31, 8)
    ]
    assert np.array_equal(lbp.lbp_histograms(part) * 32**2, counts)


def test_gabor_matches_scikit_image_kernels_applied_everywhere(face, gray):
    sampled, described = gabor.gabor_magnitudes(gray), gabor.gabor(face)
    shrunk = np.split(described, [40 * 16 * 16])
    for i, (scale, turn) in enumerate(np.ndindex(5, 8)):
        frequency = 0.25 / np.sqrt(2) ** scale
        sigma = 1 / frequency
        kernel = filters.gabor_kernel(
            frequency, np.pi * turn / 8, sigma_x=sigma, sigma_y=sigma, n_stds=6
        )
        parts = [
            cv2.filter2D(gray * 1.0, -1, part.copy(), borderType=cv2.BORDER_REFLECT)
            for part in (kernel.real, kernel.imag)
        ]
        full = np.hypot(*parts)
        assert np.abs(sampled[i] - full[2::5, 2::5]).max() < 0.01 * full.max()
        for side, values in zip((16, 8), shrunk, strict=True):
            means = cv2.resize(full, (side, side), interpolation=cv2.INTER_AREA).ravel()
            assert cosines(values.reshape(40, -1)[i], means) > 0.995


def test_self_quotient_equals_the_literal_filter(gray):
    part = gray[30:50, 35:59]
    image, total = part + 1.0, np.zeros(part.shape)
    for size in (5, 9, 15):
        padded = np.pad(image, size // 2, mode="reflect")
        bell = np.exp(-((np.indices((size, size)) - size // 2) ** 2).sum(0) / (2 * (size / 3) ** 2))
        for y, x in np.ndindex(part.shape):
            window = padded[y : y + size, x : x + size]
            bright = window >= window.mean()
            kept = bright if bright.mean() > 0.5 else ~bright
            total[y, x] += np.arctan(
                4 * np.log(image[y, x] / np.average(window, weights=bell * kept))
            )
    assert np.abs(self_quotient(part) - 255 * (total / (3 * np.pi) + 0.5)).max() < 0.6


def test_self_quotient_cancels_a_side_light(gray):
    lit = (gray * np.linspace(0.4, 1, 160)).round().astype(np.uint8)
    change = (self_quotient(lit) - self_quotient(gray).astype(int)).reshape(160, 4, 40)
    assert np.abs(change.mean(axis=(0, 2))).max() < 4
    assert self_quotient(gray).std() > 10


def test_grey_levels(face, gray):
    luma = face @ (0.299, 0.587, 0.114) / 255
    assert np.abs(DESCRIPTORS["pixels"].describe(face) - luma.ravel()).max() < 0.003
    large, _, small = np.split(DESCRIPTORS["gray"].describe(face), [160**2, 160**2 + 96**2])
    assert np.abs(large - luma.ravel()).max() < 0.003
    assert np.abs(small - luma.reshape(32, 5, 32, 5).mean(axis=(1, 3)).ravel()).max() < 0.005


def test_patches_are_standardised_tiles_in_reading_order():
    noise = np.random.default_rng(0).integers(256, size=(96, 96), dtype=np.uint8)
    tiles = DESCRIPTORS["patches"].describe(np.dstack([noise] * 3)).reshape(N_PATCHES, PATCH_SIZE)
    tile = noise[12:24, 24:36].ravel()
    assert tiles[10] == pytest.approx((tile - tile.mean()) / tile.std(), abs=1e-5)


def test_first_papers_crop_levels_the_eyes_75_px_apart(sample):
    eyes = move_points(sample.landmarks, CROPS["huo2017"].transform(sample.landmarks))[:2]
    assert eyes.mean(axis=0) == pytest.approx((80, 35))
    assert eyes[1] - eyes[0] == pytest.approx((75, 0))


def test_default_crop_is_15_percent_wider_than_the_first_papers():
    paper, ours = (CROPS[name].transform(MEAN_FACE)[0, 0] for name in ("huo2017", "face"))
    assert paper / ours == pytest.approx(1.15, abs=0.01)


@pytest.mark.parametrize("crop", CROPS)
@pytest.mark.parametrize("name", DESCRIPTORS)
def test_every_descriptor_works_on_every_crop(sample, name, crop):
    descriptor = DESCRIPTORS[name].on(CROPS[crop])
    pixels = align(sample.image, sample.landmarks, descriptor.crop)
    vector, flat = descriptor.describe(pixels), descriptor.describe(0 * pixels)
    assert (vector.dtype, vector.shape) == (np.float32, (flat.size,))
    assert np.isfinite([vector, flat]).all()
    assert not np.array_equal(vector, flat)


def test_dsift_imports_nothing_heavy():
    code = """
import sys, numpy
from crossface.vision import descriptors, images
descriptors.DESCRIPTORS["dsift"].describe(images.read_image(numpy.eye(160)))
assert not {"numba", "scipy", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
