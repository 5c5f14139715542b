"""The self-quotient image (Wang, Li, Wang and Zhang, ICIP 2004). Importing this loads Numba."""

import cv2
import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.jit import compiled

_WINDOWS = (5, 9, 15)
_GAIN = 4.0  # A ratio of 1.28 is halfway from grey to white.


def self_quotient(gray: Pixels) -> Pixels:
    """A grey image divided by edge-preserving blurs of itself, which cancels smooth lighting."""
    image = gray.astype(np.float32) + 1
    total = np.zeros_like(image)
    for window in _WINDOWS:
        padded = np.pad(image, window // 2, mode="reflect")
        # Sums of whole numbers are exact, so that ties with the mean don't depend on rounding.
        means = cv2.boxFilter(image, -1, (window, window), normalize=False) / np.float32(window**2)
        bell = cv2.getGaussianKernel(window, window / 3, cv2.CV_32F)
        smooth = _one_sided_blur(padded, means, np.outer(bell, bell))
        total += np.arctan(_GAIN * np.log(image / smooth))
    return np.asarray(np.rint(255 * (total / (np.pi * len(_WINDOWS)) + 0.5)), np.uint8)


@compiled()
def _one_sided_blur(padded: Floats, means: Floats, kernel: Floats) -> Floats:
    """The weighted mean of each window's larger part: its pixels above its mean, or the rest."""
    height, width = means.shape
    window = len(kernel)
    smooth = np.empty_like(means)
    for y in range(height):
        sums = np.zeros((4, width), np.float32)
        n_bright, bright_weight, bright_sum, whole_sum = sums[0], sums[1], sums[2], sums[3]
        mean = means[y]
        for i in range(window):
            for j in range(window):
                weight, row = kernel[i, j], padded[y + i, j:]
                for x in range(width):
                    bright = np.float32(row[x] >= mean[x])
                    n_bright[x] += bright
                    bright_weight[x] += bright * weight
                    bright_sum[x] += bright * weight * row[x]
                    whole_sum[x] += weight * row[x]
        for x in range(width):
            if 2 * n_bright[x] > window**2:
                smooth[y, x] = bright_sum[x] / bright_weight[x]
            else:
                smooth[y, x] = (whole_sum[x] - bright_sum[x]) / (1 - bright_weight[x])
    return smooth
