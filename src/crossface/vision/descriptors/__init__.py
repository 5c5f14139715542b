"""Features that need no network: each is a crop, and a function of the cropped pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from crossface.arrays import Floats, Pixels
from crossface.vision.alignment import MEAN_FACE, Crop, move_points
from crossface.vision.descriptors import gabor, intensity, lbp, sift
from crossface.vision.descriptors.intensity import CROPS, N_PATCHES

__all__ = ["CROPS", "DESCRIPTORS", "N_PATCHES", "Descriptor"]


@dataclass(frozen=True)
class Descriptor:
    """A feature. `describe` takes the RGB pixels of `crop` to a float32 vector."""

    crop: Crop
    describe: Callable[[Pixels], Floats]

    def on(self, crop: Crop) -> "Descriptor":
        """The same feature on another crop."""
        return replace(self, crop=crop)

    def describe_face(self, pixels: Pixels, landmarks: Floats) -> Floats:
        """`describe`, for a crop that was made from these landmarks."""
        return self.describe(pixels)


class _LandmarkSift(Descriptor):
    """SIFT at the points where the crop puts the mean face's landmarks."""

    @classmethod
    def on(cls, crop: Crop) -> Descriptor:
        points = move_points(MEAN_FACE, crop.transform(MEAN_FACE))
        return cls(crop, partial(sift.dsift_landmarks, points=points))


class _DetectedSift(_LandmarkSift):
    """SIFT at the points where each face's own landmarks fall in the crop."""

    def describe_face(self, pixels: Pixels, landmarks: Floats) -> Floats:
        return sift.dsift_landmarks(pixels, move_points(landmarks, self.crop.transform(landmarks)))


DESCRIPTORS = {
    "dsift": Descriptor(CROPS["face"], sift.dsift),
    "dsift-landmarks": _LandmarkSift.on(CROPS["face"]),
    "dsift-detected": _DetectedSift.on(CROPS["face"]),
    "lbp": Descriptor(CROPS["face"], lbp.lbp),
    "gabor": Descriptor(CROPS["face"], gabor.gabor),
    "hog": Descriptor(CROPS["face"], sift.hog),
    "sqi": Descriptor(CROPS["face"], intensity.self_quotient_pixels),
    "gray": Descriptor(CROPS["huo2017"], intensity.gray_pyramid),
    "pixels": Descriptor(CROPS["dhamecha2021"], intensity.raw_pixels),
    "patches": Descriptor(CROPS["dhamecha2021"], intensity.patches),
}
