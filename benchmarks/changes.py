"""Changes that are made to every image of a collection, as one camera or one habit would.

Each takes pixels, the point between the eyes, and the eyes' distance in units of 50 px.
"""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont


def _odd(size):
    return 2 * round((size - 1) / 2) + 1


def _at(eyes, unit, x, y):
    return round(eyes[0] + unit * x), round(eyes[1] + unit * y)


def unchanged(pixels, eyes, unit):
    return pixels


def glasses(pixels, eyes, unit):
    radii, width = (round(21 * unit), round(15 * unit)), round(5 * unit)
    for x in (-25, 25):
        cv2.ellipse(pixels, _at(eyes, unit, x, 1), radii, 0, 0, 360, (20, 15, 15), width)
    return pixels


def watermark(pixels, eyes, unit):
    mark, font = Image.new("L", pixels.shape[1::-1]), ImageFont.load_default(40 * unit)
    for y in (-35, 15):
        ImageDraw.Draw(mark).text(_at(eyes, unit, -75, y), "SAMPLE", 130, font, stroke_width=1)
    return pixels * (1 - np.asarray(mark)[..., None] / 255)


def lines(pixels, eyes, unit):
    y, x = np.indices(pixels.shape[:2]) / unit
    return pixels + 28 * np.sin(1.1 * x + 0.6 * y)[..., None]


def motion(pixels, eyes, unit):
    return cv2.blur(pixels, (_odd(19 * unit), 1))


def smooth(pixels, eyes, unit):
    return cv2.medianBlur(pixels, _odd(13 * unit))


def blurred(pixels, eyes, unit):
    return cv2.GaussianBlur(pixels, (0, 0), 3.5 * unit)


def tiny(pixels, eyes, unit):
    return cv2.resize(pixels, None, fx=0.15 / unit, fy=0.15 / unit, interpolation=cv2.INTER_AREA)


def mask(pixels, eyes, unit):
    corners = [(-48, 25), (0, 14), (48, 25), (38, 70), (0, 90), (-38, 70)]
    outline = np.array([_at(eyes, unit, *corner) for corner in corners])
    return cv2.fillPoly(pixels, [outline], (170, 200, 230))


def shaken(pixels, eyes, unit):
    side = _odd(13 * unit)
    return cv2.filter2D(pixels, -1, np.eye(side) / side)


def nodding(pixels, eyes, unit):
    return cv2.blur(pixels, (1, _odd(15 * unit)))


def airbrushed(pixels, eyes, unit):
    for _ in range(3):
        pixels = cv2.bilateralFilter(pixels, 0, 50, 4 * unit)
    return pixels


def sunglasses(pixels, eyes, unit):
    for x in (-45, 7):
        corners = _at(eyes, unit, x, -11), _at(eyes, unit, x + 38, 14)
        cv2.rectangle(pixels, *corners, (30, 30, 40), cv2.FILLED)
    return cv2.line(pixels, _at(eyes, unit, -55, -7), _at(eyes, unit, 55, -7), (30, 30, 40), 3)


def stamp(pixels, eyes, unit):
    inked = pixels.copy()
    for radius in (34, 48):
        cv2.circle(inked, _at(eyes, unit, 22, 42), round(radius * unit), (40, 30, 140), 4)
    return cv2.addWeighted(pixels, 0.35, inked, 0.65, 0)


def moustache(pixels, eyes, unit):
    radii = round(28 * unit), round(7 * unit)
    return cv2.ellipse(pixels, _at(eyes, unit, 0, 44), radii, 0, 0, 360, (35, 25, 20), cv2.FILLED)


def faxed(pixels, eyes, unit):
    small = cv2.resize(pixels, None, fx=0.5 / unit, fy=0.5 / unit, interpolation=cv2.INTER_AREA)
    return np.asarray(Image.fromarray(small).convert("1").convert("RGB"))


def streamed(pixels, eyes, unit):
    small = cv2.resize(pixels, None, fx=0.35 / unit, fy=0.35 / unit, interpolation=cv2.INTER_AREA)
    return cv2.imdecode(cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 15))[1], 1)


def swirled(pixels, eyes, unit):
    turns = (
        cv2.getRotationMatrix2D(_at(eyes, unit, -60, 160), a, 1) for a in np.arange(-2, 2.1, 0.5)
    )
    size, border = pixels.shape[1::-1], cv2.BORDER_REPLICATE
    return np.mean(
        [cv2.warpAffine(pixels, each, size, borderMode=border) for each in turns], axis=0
    )


def denoised(pixels, eyes, unit):
    return cv2.fastNlMeansDenoisingColored(pixels, None, 22, 22, 5, 11)


TUNED = (unchanged, glasses, watermark, lines, motion, smooth, blurred, tiny, mask)
TUNED += (shaken, nodding, airbrushed, moustache)
HELD_OUT = (swirled, denoised, sunglasses, stamp, faxed, streamed)
"""These play no part in choosing any rule or constant."""

CHANGES = {change.__name__: change for change in (*TUNED, *HELD_OUT)}
