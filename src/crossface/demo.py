"""The demo: train on drawn faces, then match new subjects' sketches, before and after."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from crossface.arrays import Floats
from crossface.datasets import Dataset, make_faces
from crossface.files import atomic_write
from crossface.matcher import Matcher
from crossface.metrics import eer, rank_rate, split_scores, tar_at_fmr
from crossface.parallel import one_blas_thread

N_TRAIN, N_TEST = 70, 60

_N_PROBES_SHOWN, _N_CANDIDATES = 4, 3
_TILE = (128, 160)
_GAP, _GUTTER, _HEADING = 8, 32, 64
_INK, _FAINT, _GREEN = "#1f2328", "#59636e", "#1a7f37"


@dataclass(frozen=True)
class Stage:
    """One matcher's scores of every test sketch against every test photo, and their figures."""

    name: str
    scores: Floats
    rank1: float
    tar: float  # At an FMR of 1%.
    eer: float


def run_demo(picture: Path) -> list[Stage]:
    """Score the test subjects without and with learning, and save a JPEG of the candidates."""
    faces = make_faces(N_TRAIN + N_TEST)
    training = np.isin(faces.subjects, np.unique(faces.subjects)[:N_TRAIN])
    sketches, photos = (faces.take(~training & (faces.views == v)) for v in ("sketch", "photo"))
    # The faces come with landmarks, so no detector runs. Haar is named to avoid a download.
    plain, learnt = (Matcher(features="dsift", detector="haar") for _ in range(2))
    # A job this small gains nothing from BLAS threads, and on a busy machine it loses much.
    with one_blas_thread:
        learnt.fit(faces.take(training))
        stages = [
            _measure("Before learning", plain, sketches, photos),
            _measure("After learning", learnt, sketches, photos),
        ]
    with atomic_write(picture) as stream:
        _draw(stages, sketches, photos).save(stream, "JPEG", quality=84, optimize=True)
    return stages


def _measure(name: str, matcher: Matcher, sketches: Dataset, photos: Dataset) -> Stage:
    probes, gallery = matcher.embed(sketches, "sketch"), matcher.embed(photos, "photo")
    scores = matcher.as_probes(probes.templates) @ gallery.templates.T
    genuine, impostor = split_scores(scores, sketches.subjects, photos.subjects)
    rank1 = rank_rate(scores, sketches.subjects, photos.subjects)
    return Stage(name, scores, rank1, tar_at_fmr(genuine, impostor, 0.01), eer(genuine, impostor))


def _draw(stages: list[Stage], sketches: Dataset, photos: Dataset) -> Image.Image:
    """The first few sketches, each beside its best candidates at each stage."""
    across, down = _TILE[0] + _GAP, _TILE[1] + _GAP
    lefts = [
        2 * _GAP + across + _GUTTER + i * (_N_CANDIDATES * across + _GUTTER)
        for i in range(len(stages))
    ]
    bottom = _HEADING + _N_PROBES_SHOWN * down
    page = Image.new("RGB", (lefts[-1] + _N_CANDIDATES * across + _GAP, bottom + 32), "white")
    pen = ImageDraw.Draw(page)
    large, small = ImageFont.load_default(20), ImageFont.load_default(15)

    def head(left: int, title: str, detail: str) -> None:
        pen.text((left, 10), title, _INK, large)
        pen.text((left, 37), detail, _FAINT, small)

    def paste(faces: Dataset, row: int, left: int, top: int) -> None:
        face = Image.fromarray(np.asarray(faces.samples[row].image))
        page.paste(face.resize(_TILE, Image.Resampling.LANCZOS), (left, top))

    head(2 * _GAP, "Probe", "A new subject")
    for stage, left in zip(stages, lefts, strict=True):
        head(left, stage.name, f"Best of {len(photos)} photos first. Rank-1: {stage.rank1:.0%}")
    for probe in range(_N_PROBES_SHOWN):
        top = _HEADING + probe * down
        paste(sketches, probe, 2 * _GAP, top)
        for stage, first in zip(stages, lefts, strict=True):
            for rank, candidate in enumerate(np.argsort(-stage.scores[probe])[:_N_CANDIDATES]):
                left = first + rank * across
                paste(photos, candidate, left, top)
                if photos.subjects[candidate] == sketches.subjects[probe]:
                    right, foot = left + _TILE[0] - 1, top + _TILE[1] - 1
                    pen.rectangle((left, top, right, foot), outline=_GREEN, width=4)
                    pen.rectangle((left, foot - 21, right, foot), _GREEN)
                    pen.text(((left + right) / 2, foot - 11), "same subject", "white", small, "mm")
    pen.text((2 * _GAP, bottom + 4), "Every face here is drawn by crossface.", _FAINT, small)
    return page
