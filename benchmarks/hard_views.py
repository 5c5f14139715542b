"""Further hard pairs of views: one LFW photograph of a person, against another that is spoilt."""

from collections import defaultdict
from dataclasses import replace

import cv2
import numpy as np

from benchmarks.harness import real_data
from crossface.datasets import Dataset, load_dataset
from crossface.vision.images import read_image

N_SUBJECTS = 200


def dark(pixels, random):
    light = np.linspace(*random.permutation([0.12, 0.3]), pixels.shape[1])
    return 255 * light * (pixels / 255) ** 2.2 + random.normal(0, 1.5, pixels.shape)


def noisy(pixels, random):
    return pixels + random.normal(0, 40, pixels.shape)


def blurred(pixels, random):
    return cv2.GaussianBlur(pixels, (0, 0), 4)


def compressed(pixels, random):
    small = cv2.resize(pixels, (100, 100), interpolation=cv2.INTER_AREA)
    return cv2.imdecode(cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 10))[1], 0)


def inverted(pixels, random):
    return 255 - pixels


def sidelit(pixels, random):
    """One lamp, 60° to 95° to the side, on a model head that casts shadows on itself."""
    azimuth, from_right = np.radians(random.uniform(60, 95)), random.random() < 0.5
    height, across = _head(), np.arange(pixels.shape[1])
    down, right = np.gradient(height)
    facing = (np.cos(azimuth) + np.sin(azimuth) * right) / np.sqrt(1 + down**2 + right**2)
    along_ray = height + across / np.tan(azimuth)
    lit = (along_ray >= np.maximum.accumulate(along_ray, axis=1) - 0.5) * facing.clip(0)
    light = 0.04 + 1.5 * cv2.GaussianBlur(lit, (0, 0), 1.5)
    return pixels * (light[:, ::-1] if from_right else light) + random.normal(0, 1, pixels.shape)


def _head():
    """The height, in pixels, of a head where LFW's alignment puts it."""
    y, x = np.mgrid[:250, :250] - 124.5

    def bump(column, row, width, length):
        return np.exp(-(((x - column) / width) ** 2 + ((y - row) / length) ** 2) / 2)

    skull = 50 * np.sqrt((1 - (x / 58) ** 2 - (y / 95) ** 2).clip(0))
    sockets = bump(-21, -11, 9, 6) + bump(21, -11, 9, 6)
    return skull + 15 * bump(0, 9, 5.5, 12) + 4 * bump(0, 36, 13, 5) - 6 * sockets


SPOILERS = {
    spoil.__name__: spoil for spoil in (dark, sidelit, noisy, blurred, compressed, inverted)
}


def hard_view(name):
    """Half of the subjects train and half test. None is a test subject of lfw-lowres."""
    photos = defaultdict(list)
    for sample in load_dataset(real_data() / "lfw-lowres" / "manifest.csv").samples:
        if sample.view == "photo" and sample.split == "train":
            photos[sample.subject].append(sample)
    pairs = [each[:2] for each in photos.values() if len(each) > 1][:N_SUBJECTS]
    random = np.random.default_rng(0)
    samples = []
    for number, (photo, other) in enumerate(pairs):
        split = ("train", "test")[number % 2]
        pixels = SPOILERS[name](read_image(other.image)[..., 0].copy(), random)
        pixels = np.dstack([np.clip(pixels, 0, 255).round().astype(np.uint8)] * 3)
        samples += [
            replace(photo, split=split),
            replace(other, image=pixels, view=name, split=split),
        ]
    return Dataset(tuple(samples), name)
