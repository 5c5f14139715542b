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


SPOILERS = {spoil.__name__: spoil for spoil in (dark, noisy, blurred, compressed, inverted)}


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
