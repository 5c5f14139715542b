"""What each published network expects: its crop, channel order and scaling."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from crossface.arrays import Floats, Pixels
from crossface.vision.alignment import MEAN_FACE, Crop
from crossface.vision.descriptors.crops import five_point_crop
from crossface.vision.descriptors.intensity import to_gray


@dataclass(frozen=True)
class Preset:
    """A network's input: `(pixels − mean) / divisor`, with `mean` in the order of `channels`."""

    crop: Crop
    channels: Literal["rgb", "bgr", "gray"]
    mean: tuple[float, ...] = (0.0,)
    divisor: float = 1.0

    def blob(self, pixels: Pixels) -> Floats:
        """The crop's RGB pixels as float32 of shape (1, channels, height, width)."""
        planes = to_gray(pixels)[None] if self.channels == "gray" else pixels.transpose(2, 0, 1)
        blob = np.array(planes[::-1] if self.channels == "bgr" else planes, np.float32, order="C")
        blob -= np.array(self.mean, np.float32)[:, None, None]
        blob /= self.divisor
        return blob[None]


_SQUARE_CROP = Crop((112, 112), MEAN_FACE)
# The eyes' midpoint is at row 40 and the mouth's 48 px below it.
_LIGHTCNN_CROP = Crop(
    (128, 128),
    np.array([(64.0, 40.0), (64.0, 88.0)]),
    anchors=np.array([(0.5, 0.5, 0, 0, 0), (0, 0, 0, 0.5, 0.5)]),
)

PRESETS = {
    "sface": Preset(_SQUARE_CROP, "rgb"),
    "arcface": Preset(_SQUARE_CROP, "rgb", (127.5,), 127.5),
    "lightcnn": Preset(_LIGHTCNN_CROP, "gray", divisor=255),
    # Its publisher crops a detector's box and gives no template; this one frames a face alike.
    "vggface": Preset(five_point_crop(224, 72, 88), "bgr", (93.5940, 104.7624, 129.1863)),
    "centerloss": Preset(Crop((96, 112), MEAN_FACE - (8, 0)), "bgr", (127.5,), 128),
}
