"""Descriptors of one 160 × 160 face, beside OpenCV and scikit-image, each on one thread."""

import cv2
import numpy as np
from skimage.feature import local_binary_pattern
from threadpoolctl import threadpool_limits

from benchmarks.harness import faster, race
from crossface.datasets import make_faces
from crossface.vision.alignment import align
from crossface.vision.descriptors import CROPS, gabor, lbp, sift
from crossface.vision.descriptors.intensity import to_gray

CORNERS = [(x, y) for y in range(0, 129, 8) for x in range(0, 129, 8)]


def sift_contenders(gray):
    extractor = cv2.SIFT.create()
    # OpenCV's cells are 1.5 times a keypoint's size, so this gives 32 px patches.
    points = [cv2.KeyPoint(x + 16, y + 16, 16 / 3, 0) for x, y in CORNERS]
    return lambda: sift.sift_grid(sift.sift_planes(gray)), lambda: extractor.compute(gray, points)


def lbp_contenders(gray):
    def peer():
        labels = local_binary_pattern(gray, 8, 2, "nri_uniform").astype(np.intp)
        return [
            np.bincount(labels[y : y + 32, x : x + 32].ravel(), minlength=59) for x, y in CORNERS
        ]

    return lambda: lbp.lbp_histograms(gray), peer


def gabor_contenders(face):
    # The peer is spared work: its kernels stop at 2σ, and ours at 4σ.
    kernels = [
        [
            cv2.getGaborKernel(
                (2 * int(2 * sigma) + 1,) * 2, sigma, angle, sigma, 1, phase, cv2.CV_32F
            )
            for phase in (0, np.pi / 2)
        ]
        for sigma in 2 * np.pi / gabor.FREQUENCIES
        for angle in gabor.ANGLES
    ]

    def peer():
        image = to_gray(face).astype(np.float32)
        magnitudes = (
            cv2.magnitude(*(cv2.filter2D(image, -1, k) for k in pair)) for pair in kernels
        )
        fine = [cv2.resize(m, (16, 16), interpolation=cv2.INTER_AREA) for m in magnitudes]
        return fine, [cv2.resize(m, (8, 8), interpolation=cv2.INTER_AREA) for m in fine]

    return lambda: gabor.gabor(face), peer


def run():
    (sample,) = make_faces(1, ["photo"]).samples
    face = align(sample.image, sample.landmarks, CROPS["face"])
    jobs = [
        ("SIFT, 289 patches", "cv2.SIFT", sift_contenders(to_gray(face))),
        ("LBP histograms, 289 patches", "scikit-image", lbp_contenders(to_gray(face))),
        ("40 Gabor magnitudes, shrunk", "cv2.filter2D", gabor_contenders(face)),
    ]
    n_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        times = [race(*contenders, rounds=30) for _, _, contenders in jobs]
    cv2.setNumThreads(n_threads)
    for (job, peer_name, _), (ours, peer) in zip(jobs, times, strict=True):
        yield faster(job, ours, peer_name, peer, at_least=3)
