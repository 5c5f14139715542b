"""Small image files for tests of layouts, where what they show doesn't matter."""

import zlib

import numpy as np
from PIL import Image


def put_images(root, *names):
    """Write a different image under each name, as PNG whatever the extension."""
    for name in names:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        Image.fromarray(rng.integers(256, size=(4, 4), dtype=np.uint8)).save(path, "PNG")
    return root


def labels(dataset):
    return [(sample.view, sample.subject) for sample in dataset.samples]
