"""Made-up footage: portraits that move over a background, written as real video files."""

from fractions import Fraction

import av
import cv2
import numpy as np


def backdrop(size, seed=0):
    """A cloudy wall of (width, height)."""
    random = np.random.default_rng(seed)
    layers = (random.normal(0, 18, (n, n, 3)) for n in (4, 12, 40))
    return (128 + sum(cv2.resize(layer, size) for layer in layers)).clip(0, 255).astype(np.uint8)


def stage(background, *portraits):
    """A frame with each (pixels, x, y, width) on it. What lies past an edge is cut off."""
    frame = background.copy()
    for pixels, x, y, width in portraits:
        size = round(width), round(width * pixels.shape[0] / pixels.shape[1])
        small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        shift = np.array([(1.0, 0, x), (0, 1, y)])
        cv2.warpAffine(small, shift, frame.shape[1::-1], frame, borderMode=cv2.BORDER_TRANSPARENT)
    return frame


def write_video(path, frames, fps=25, codec="libx264", stretch=1, rotation=0, **options):
    """Encode RGB frames. `stretch` and `rotation` are for a player to apply."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, fps, options={"preset": "veryfast"})
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.sample_aspect_ratio = Fraction(stretch)
        stream.bit_rate = 0 if codec == "libx264" else 4_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path
