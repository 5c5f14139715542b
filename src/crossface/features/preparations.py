"""Ways to prepare a view's faces, so that they look more like what a network was trained on.

One of them, restoration, is learnt from shrunken copies of sharp faces.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from crossface.arrays import Floats, Pixels
from crossface.runtime.weight_change import WeightChange
from crossface.vision.alignment import (
    MEAN_FACE,
    MIRRORED,
    Crop,
    chain,
    eye_distance,
    fit_similarity,
    invert,
    jitter,
    mirroring,
    move_points,
    scaling,
    warp,
)
from crossface.vision.descriptors.intensity import to_gray
from crossface.vision.faces import Face, Place

N_EXAMPLES = 4000

# Both regressions read the face at a quarter of a 112 px crop's size, with a margin.
_SIDE = 36
_POINTS = move_points(MEAN_FACE, scaling(0.25, 0.25)) + 4
# Detail is predicted at twice that size, in blocks, each from the window round it.
_N_BLOCKS, _BLOCK, _WINDOW = 14, 4, 10
_DETAIL_POINTS = move_points(MEAN_FACE, scaling(0.5, 0.5))
_DETAIL_SIZE = (_N_BLOCKS * _BLOCK,) * 2
_N_ORIENTATIONS, _N_CELLS = 6, 12
_SHAPES = ((_N_ORIENTATIONS * _N_CELLS**2 + 1, 10), (_N_BLOCKS**2, _WINDOW**2 + 1, _BLOCK**2))
RESTORE = "restore"
# The mirror image is also framed a little wider, since two different crops average out more noise.
_MIRROR_ZOOM = 0.94


@dataclass(frozen=True)
class Restorer:
    """What was learnt about faces of one tiny size. Two are equal if their weights are.

    Attributes:
        eyes: The distance between the eyes, in pixels, that it was trained for.
        aligning: From edge orientations to the error in the landmarks.
        sharpening: For each block of the face, from the pixels round it to the lost detail.
    """

    eyes: float
    aligning: Floats = field(compare=False, repr=False)
    sharpening: Floats = field(compare=False, repr=False)
    digest: str = field(default="", init=False)

    def __post_init__(self) -> None:
        weights = self.aligning, self.sharpening
        if tuple(each.shape for each in weights) != _SHAPES:
            raise ValueError("a restorer's weights are damaged")
        digest = hashlib.sha256(b"".join(w.tobytes() for w in weights)).hexdigest()
        object.__setattr__(self, "digest", digest)

    @classmethod
    def fit(cls, sharp: Iterable[Face], n_faces: int, eyes: float) -> Self:
        """Learn from `n_faces` sharp faces, shrunk to `eyes` pixels between the eyes."""
        random = np.random.default_rng(0)
        edges, errors, windows, details = [], [], [], []
        for face in sharp:
            for _ in range(N_EXAMPLES // n_faces + 1):
                large, tiny, shrink = _shrunken(face, eyes, random)
                true = tiny.place.points
                rough = jitter(true, 1.0, random)
                edges.append(_edges(_patch(tiny.decoded, rough)[0]))
                to_patch = fit_similarity(rough, _POINTS)
                errors.append(move_points(true, to_patch) - move_points(rough, to_patch))
                close = jitter(true, 0.5, random)
                patch, contrast = _patch(tiny.decoded, close)
                to_detail = fit_similarity(close, _DETAIL_POINTS)
                lost = warp(large, chain(shrink, to_detail), _DETAIL_SIZE).astype(np.float32)
                lost -= warp(tiny.decoded, to_detail, _DETAIL_SIZE)
                windows.append(patch)
                details.append(lost / contrast)
        blocks = np.reshape(details, (-1, _N_BLOCKS, _BLOCK, _N_BLOCKS, _BLOCK))
        blocks = blocks.transpose(1, 3, 0, 2, 4).reshape(_N_BLOCKS**2, len(details), -1)
        patches = np.array(windows)
        # The copies of one face are hardly independent, so the ridge follows the number of faces.
        aligning = _ridge(np.array(edges), np.reshape(errors, (-1, 10)), 0.03 + 20 / n_faces)
        sharpening = []
        for i, block in enumerate(blocks):
            row, column = divmod(i, _N_BLOCKS)
            around = _windows(patches)[:, row, column].reshape(len(patches), -1)
            sharpening.append(_ridge(around, block, 0.001 + 0.3 / n_faces))
        return cls(eyes, aligning, np.array(sharpening))

    def suits(self, face: Face) -> bool:
        """Whether a face is about as tiny as those that this was trained for."""
        return not face.place.aligned and eye_distance(face.landmarks) < 2 * self.eyes

    def realign(self, face: Face) -> Face:
        """The face with better landmarks."""
        points = face.place.points
        error = np.append(_edges(_patch(to_gray(face.decoded), points)[0]), 1) @ self.aligning
        back = invert(fit_similarity(points, _POINTS))
        corrected = points + error.reshape(5, 2) @ back[:, :2].T
        return replace(face, place=replace(face.place, points=corrected))

    def sharpen(self, face: Face, crop: Crop) -> Pixels:
        """A crop of the face, with the detail that it probably lost."""
        patch, contrast = _patch(to_gray(face.decoded), face.place.points)
        windows = _windows(patch).reshape(_N_BLOCKS**2, 1, -1)
        blocks = windows @ self.sharpening[:, :-1] + self.sharpening[:, -1:]
        detail = blocks.reshape(_N_BLOCKS, _N_BLOCKS, _BLOCK, _BLOCK).swapaxes(1, 2)
        to_image = invert(fit_similarity(face.place.points, _DETAIL_POINTS))
        to_crop = chain(to_image, crop.transform(face.place.points))
        added = cv2.warpAffine(
            contrast * detail.reshape(_DETAIL_SIZE), to_crop, crop.size, flags=cv2.INTER_CUBIC
        )
        return np.asarray((face.crop(crop) + added[..., None]).round().clip(0, 255), np.uint8)


def _shrunken(
    face: Face, eyes: float, random: "np.random.Generator"
) -> tuple[Pixels, Face, Floats]:
    """A grey copy of a face in a random pose, a tiny version of it, and the matrix between them."""
    step, side = max(round(24 / eyes), 2), int(4.6 * eyes)
    shrink = scaling(1 / step, 1 / step)
    upright = (MEAN_FACE - 56) * eyes / eye_distance(MEAN_FACE) + side / 2
    pose = fit_similarity(face.place.points, jitter(upright, 1.5, random) + random.random(2) - 0.5)
    large = to_gray(warp(face.decoded, chain(pose, invert(shrink)), (side * step,) * 2))
    points = move_points(face.place.points, pose)
    if random.random() < 0.5:
        large, points = large[:, ::-1].copy(), move_points(points, mirroring(side))[MIRRORED]
    tiny = np.asarray(cv2.resize(large, (side, side), interpolation=cv2.INTER_AREA), np.uint8)
    return large, Face(tiny, Place(points)), shrink


def _patch(gray: Pixels, points: Floats) -> tuple[Floats, float]:
    """The face at the regressions' size and at unit contrast, and the contrast that it had."""
    patch = warp(gray, fit_similarity(points, _POINTS), (_SIDE, _SIDE)).astype(np.float32)
    middle = patch[8:-8, 8:-8]
    contrast = float(middle.std()) + 2
    return (patch - middle.mean()) / contrast, contrast


def _windows(patches: Floats) -> Floats:
    return sliding_window_view(patches, (_WINDOW, _WINDOW), axis=(-2, -1))[..., ::2, ::2, :, :]


def _edges(patch: Floats) -> Floats:
    """How strongly each cell's edges run in each orientation, whatever the local contrast."""
    dx, dy = cv2.Sobel(patch, cv2.CV_32F, 1, 0), cv2.Sobel(patch, cv2.CV_32F, 0, 1)
    energy = cv2.GaussianBlur(dx * dx + dy * dy, (0, 0), 2.5) + 0.1
    angles = np.linspace(0, 2 * np.pi, _N_ORIENTATIONS, endpoint=False, dtype=np.float32)
    along = np.maximum(dx[..., None] * np.cos(angles) + dy[..., None] * np.sin(angles), 0)
    planes = (along**2 / energy[..., None])[6:-6, 6:-6]
    cells: Floats = planes.reshape(_N_CELLS, 2, _N_CELLS, 2, -1).mean(axis=(1, 3))
    return np.sqrt(cells).ravel()


def _ridge(inputs: Floats, targets: Floats, strength: float) -> Floats:
    """Ridge regression's weights, with the intercept as their last row."""
    mean = inputs.mean(axis=0)
    centred = inputs - mean
    scatter = (centred.T @ centred).astype(np.float64)
    scatter[np.diag_indices_from(scatter)] += strength * scatter.diagonal().mean() + 1e-9
    weights = np.linalg.solve(scatter, centred.T @ targets)
    return np.vstack([weights, targets.mean(axis=0) - mean @ weights]).astype(np.float32)


def _gray(crop: Pixels) -> Pixels:
    return np.dstack([to_gray(crop)] * 3)


def _equalize(crop: Pixels) -> Pixels:
    return np.dstack([cv2.createCLAHE(2.0, (3, 3)).apply(to_gray(crop))] * 3)


def _smooth(crop: Pixels) -> Pixels:
    return np.asarray(cv2.GaussianBlur(crop, (0, 0), len(crop) / 60), np.uint8)


def _sharpen(crop: Pixels) -> Pixels:
    blurred = cv2.GaussianBlur(crop, (0, 0), len(crop) / 32)
    return np.asarray(cv2.addWeighted(crop, 2.5, blurred, -1.5, 0), np.uint8)


def _gamma(crop: Pixels) -> Pixels:
    return np.asarray(cv2.LUT(crop, (255 * np.linspace(0, 1, 256) ** 0.4).round()), np.uint8)


def _relight(crop: Pixels) -> Pixels:
    """Divide out most of the lighting, and smooth the shadows whose noise that magnifies."""
    pixels = crop.astype(np.float32) + 2
    light = np.log(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    light = cv2.GaussianBlur(light, (0, 0), len(crop) / 40)
    gain = np.exp(0.6 * (np.percentile(light, 85) - light))[..., None]
    smooth = cv2.GaussianBlur(pixels, (0, 0), len(crop) / 93)
    lit = gain * (pixels + np.clip((gain - 1.5) / 3, 0, 1) * (smooth - pixels))
    return np.asarray((215 * lit / np.percentile(lit, 97)).clip(0, 255).round(), np.uint8)


PREPARATIONS: dict[str, Callable[[Pixels], Pixels]] = {
    "plain": np.asarray,
    "gray": _gray,
    "invert": np.invert,
    "equalize": _equalize,
    "smooth": _smooth,
    "sharpen": _sharpen,
    "gamma": _gamma,
    "relight": _relight,
}


@dataclass(frozen=True)
class Preparation:
    """One of `PREPARATIONS` by name, or `restore` with the restorer that was learnt.

    Attributes:
        change: What adaptation added to the weights of the network that reads the faces.
    """

    name: str = "plain"
    restorer: Restorer | None = None
    change: WeightChange | None = None

    def crop(self, face: Face, crop: Crop, mirrored: bool = False) -> Pixels:
        """The prepared crop, or its mirror image."""
        restorer = self.restorer if self.restorer and self.restorer.suits(face) else None
        face = restorer.realign(face) if restorer else face
        if mirrored:
            middle = crop.points.mean(axis=0)
            wider = replace(crop, points=middle + _MIRROR_ZOOM * (crop.points - middle))
            # A sharpened face alone does worse than a blurred one, but the two together do better.
            pixels = (restorer.sharpen(face, wider) if restorer else face.crop(wider))[:, ::-1]
        else:
            pixels = face.crop(crop)
        return pixels if self.restorer else PREPARATIONS[self.name](pixels)


PLAIN = Preparation()
