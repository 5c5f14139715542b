"""Kinds of image on which a threshold must keep its promise.

The conditions marked `held_out` play no part in choosing any rule or constant.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.hard_views import compressed, dark, inverted, noisy
from benchmarks.harness import real_data
from crossface.datasets import Dataset, Sample, load_dataset, make_faces
from crossface.vision.images import read_image

SPLITS = ("train", "test")
_TRAINING_STRANGERS = 1500


def listed(folder, view, split, people):
    """Up to two images of each person in a data set. Those who have two come first."""
    images = defaultdict(list)
    for sample in load_dataset(real_data() / folder / "manifest.csv").samples:
        if (sample.view, sample.split) == (view, split):
            images[sample.subject].append(sample)
    chosen = sorted(images.values(), key=lambda own: len(own) < 2)[people]
    return [sample for own in chosen for sample in own[:2]]


def strangers(split, people):
    samples = load_dataset(real_data() / "strangers" / "manifest.csv", one_view=True).samples
    half = samples[:_TRAINING_STRANGERS] if split == "train" else samples[_TRAINING_STRANGERS:]
    return half[people]


def orl(split, people):
    """ORL has no split, and is held out whole."""
    names = [Path(f"s{n}", f"{image}.pgm") for n in range(1, 41)[people] for image in (1, 6)]
    return [Sample(str(n), real_data() / "orl" / n, f"orl-{n.parent}", "photo") for n in names]


def drawn(view, split, people):
    faces = make_faces(people.stop, [view], n_images=2, seed=SPLITS.index(split))
    return [replace(s, landmarks=None) for s in faces.samples[2 * (people.start or 0) :]]


lfw = partial(listed, "lfw-lowres", "photo")
studio = partial(listed, "cufs", "photo")
sketches = partial(listed, "cufs", "sketch")


def blur(sigma):
    return lambda pixels, random: cv2.GaussianBlur(pixels, (0, 0), sigma)


def shrink(width):
    def shrunken(pixels, random):
        size = width, round(width * pixels.shape[0] / pixels.shape[1])
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    return shrunken


def turn(quarters):
    return lambda pixels, random: np.rot90(pixels, quarters)


def cut(left, top, side):
    return lambda pixels, random: pixels[top : top + side, left : left + side]


def cover(left, top, right, bottom, colour):
    corners = (left, top), (right, bottom)
    return lambda pixels, random: cv2.rectangle(pixels.copy(), *corners, colour, cv2.FILLED)


def in_gray(spoil):
    def spoilt(pixels, random):
        return np.dstack([spoil(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), random)] * 3)

    return spoilt


def washed_out(pixels, random):
    return 190 + 0.15 * pixels + random.normal(0, 1.5, pixels.shape)


def overexposed(pixels, random):
    return 2.2 * pixels


def posterised(pixels, random):
    return pixels // 86 * 127


def pencil(gray, random):
    return 255 * (gray / (cv2.GaussianBlur(gray, (0, 0), 4) + 1.0)) ** 3


def streaked(pixels, random):
    return cv2.blur(pixels, (17, 1))


def speckled(pixels, random):
    draws = random.random((*pixels.shape[:2], 1))
    return np.where(draws < 0.08, 0, np.where(draws > 0.92, 255, pixels))


def pixelated(pixels, random):
    small = shrink(36)(pixels, random)
    return cv2.resize(small, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)


def photocopied(gray, random):
    return cv2.adaptiveThreshold(gray, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 25, 4)


def false_colour(pixels, random):
    return cv2.applyColorMap(pixels, cv2.COLORMAP_JET)


def painted(pixels, random):
    return cv2.medianBlur(pixels, 9) // 32 * 36


def surveillance(pixels, random):
    small = shrink(56)(pixels, random)
    return 0.5 * small + random.normal(0, 5, small.shape)


def clouds(pixels, random):
    layers = (random.normal(0, 30, (n, n, 3)) for n in (4, 8, 16, 56))
    return 128 + sum(cv2.resize(layer, (112, 112)) for layer in layers)


def discs(pixels, random):
    canvas = np.full((112, 112, 3), random.integers(256, size=3), np.uint8)
    for x, y, radius, *colour in random.integers((112, 112, 30, 256, 256, 256), size=(12, 6)):
        cv2.circle(canvas, (x, y), radius, [int(value) for value in colour], cv2.FILLED)
    return canvas


@dataclass(frozen=True)
class Condition:
    """Whose images, what is done to their pixels, and the detector that they are given to."""

    source: Callable
    spoil: Callable | None = None
    detector: str = "yunet"
    held_out: bool = False


CONDITIONS = {
    "strangers": Condition(strangers),
    "lfw": Condition(lfw),
    "celebrities": Condition(partial(listed, "caricature", "photo")),
    "studio": Condition(studio),
    "sketches": Condition(sketches),
    "caricatures": Condition(partial(listed, "caricature", "caricature")),
    "drawn photos": Condition(partial(drawn, "photo")),
    "drawn sketches": Condition(partial(drawn, "sketch")),
    "blur 2": Condition(lfw, blur(2)),
    "blur 3.5": Condition(lfw, blur(3.5)),
    "blur 5": Condition(lfw, blur(5)),
    "studio, blur 3": Condition(studio, blur(3)),
    "studio, blur 5": Condition(studio, blur(5)),
    "sketches, blur 2": Condition(sketches, blur(2)),
    "48 px": Condition(lfw, shrink(48)),
    "32 px": Condition(lfw, shrink(32)),
    "studio, 32 px": Condition(studio, shrink(32)),
    "noisy": Condition(lfw, in_gray(noisy)),
    "dark": Condition(lfw, in_gray(dark)),
    "washed out": Condition(lfw, washed_out),
    "overexposed": Condition(strangers, overexposed),
    "compressed": Condition(lfw, in_gray(compressed)),
    "posterised": Condition(strangers, posterised),
    "pencil": Condition(lfw, in_gray(pencil)),
    "negative": Condition(lfw, inverted),
    "upside down": Condition(studio, turn(2)),
    "mouth covered": Condition(lfw, cover(85, 135, 165, 190, (170, 200, 230))),
    "wide crops": Condition(strangers, detector="none"),
    "scenery": Condition(strangers, cut(0, 20, 70), "none"),
    "clouds": Condition(strangers, clouds, "none"),
    "orl": Condition(orl, held_out=True),
    "drawn infrared": Condition(partial(drawn, "infrared"), held_out=True),
    "motion blur": Condition(lfw, streaked, held_out=True),
    "speckled": Condition(lfw, speckled, held_out=True),
    "pixelated": Condition(lfw, pixelated, held_out=True),
    "surveillance": Condition(lfw, surveillance, held_out=True),
    "photocopied": Condition(lfw, in_gray(photocopied), held_out=True),
    "false colour": Condition(lfw, false_colour, held_out=True),
    "painted": Condition(strangers, painted, held_out=True),
    "eyes covered": Condition(lfw, cover(88, 102, 162, 124, (15, 15, 15)), held_out=True),
    "studio, dark": Condition(studio, in_gray(dark), held_out=True),
    "sketches, 32 px": Condition(sketches, shrink(32), held_out=True),
    "sideways": Condition(strangers, turn(1), held_out=True),
    "shifted crops": Condition(strangers, cut(95, 95, 120), "none", held_out=True),
    "discs": Condition(strangers, discs, "none", held_out=True),
}


def make_images(name, split, people=slice(100)):
    """A condition's images of some of a split's people: two of each, where there are two.

    A subject has the same label in every condition, and a sample keeps the name of the image that
    it was made from. Two samples with one name are therefore no fair genuine pair.
    """
    condition, random = CONDITIONS[name], np.random.default_rng(0)
    samples = []
    for sample in condition.source(split, people):
        image = sample.image
        if condition.spoil:
            pixels = condition.spoil(read_image(image), random)
            image = np.ascontiguousarray(np.clip(pixels, 0, 255).round(), np.uint8)
        samples.append(replace(sample, image=image, view=name, split=split))
    return Dataset(tuple(samples), name)
