"""What each published network expects: its crop, channel order and scaling."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.vision.alignment import MEAN_FACE, Crop, fit_similarity, move_points, scaling
from crossface.vision.descriptors.crops import five_point_crop
from crossface.vision.descriptors.intensity import to_gray


@dataclass(frozen=True)
class Preset:
    """A network's input: `(pixels − mean) / divisor`, with both in the order of `channels`."""

    crop: Crop
    channels: Literal["rgb", "bgr", "gray"]
    mean: tuple[float, ...] = (0.0,)
    divisor: tuple[float, ...] = (1.0,)

    def blob(self, pixels: Pixels) -> Floats:
        """The crop's RGB pixels as float32 of shape (1, channels, height, width)."""
        planes = to_gray(pixels)[None] if self.channels == "gray" else pixels.transpose(2, 0, 1)
        blob = np.array(planes[::-1] if self.channels == "bgr" else planes, np.float32, order="C")
        blob -= np.array(self.mean, np.float32)[:, None, None]
        blob /= np.array(self.divisor, np.float32)[:, None, None]
        return blob[None]


class _LevelEyesCrop(Crop):
    """The eyes are level, their midpoint on the first point, and the mouth on the second's row."""

    def transform(self, landmarks: Floats) -> Floats:
        eyes, mouth = landmarks[:2].mean(axis=0), landmarks[3:].mean(axis=0)
        across = landmarks[1] - landmarks[0]
        down = np.array([-across[1], across[0]]) / np.hypot(*across)
        return fit_similarity(np.array([eyes, eyes + (mouth - eyes) @ down * down]), self.points)


def face_crop(width: int, height: int) -> Crop:
    """The usual 112 px framing, scaled to this height and centred in this width."""
    points = move_points(MEAN_FACE, scaling(height / 112, height / 112))
    points[:, 0] += (width - height) / 2
    return Crop((width, height), points)


_SQUARE_CROP = Crop((112, 112), MEAN_FACE)
_LIGHTCNN_CROP = _LevelEyesCrop((128, 128), np.array([(64.0, 40.0), (64.0, 88.0)]))

ARCFACE = Preset(_SQUARE_CROP, "rgb", (127.5,), (127.5,))
PRESETS = {
    "sface": Preset(_SQUARE_CROP, "rgb"),
    "auraface": ARCFACE,
    "buffalo_l": ARCFACE,
    "arcface": ARCFACE,
    "adaface": Preset(_SQUARE_CROP, "bgr", (127.5,), (127.5,)),
    "cvlface": ARCFACE,
    "lightcnn": Preset(_LIGHTCNN_CROP, "gray", divisor=(255,)),
    # Its publisher crops a detector's box and gives no template; this one frames a face alike.
    "vggface": Preset(five_point_crop(224, 72, 88), "bgr", (93.5940, 104.7624, 129.1863)),
    "centerloss": Preset(Crop((96, 112), MEAN_FACE - (8, 0)), "bgr", (127.5,), (128,)),
    "imagenet": Preset(
        face_crop(224, 224), "rgb", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    ),
    "onnx": ARCFACE,
}
# These take the size that the file states.
ANY_SIZE = ("imagenet", "onnx")
