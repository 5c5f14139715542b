"""Sets and real clips: `python -m benchmarks.sets [sets] [copies] [caricatures] [clips]`.

The model is trained on lfw-lowres, unless CROSSFACE_BENCHMARK_MODEL names one that was.
"""

import io
import os
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.accuracy import RATES, load
from benchmarks.harness import real_data
from crossface import Gallery, Matcher
from crossface.datasets import load_dataset
from crossface.errors import ImageError
from crossface.features.sources import gather
from crossface.metrics import Verification, rank_rate, split_scores
from crossface.model.embed import embed
from crossface.model.pooling import pool_set
from crossface.model.scoring import score_matrix
from crossface.vision.images import read_image
from crossface.vision.video import Video

CLIPS = {"book.mkv": 1, "classroom.gif": 4, "face-demographics-walking.gif": 2}
N_COPIED = 60
HEADER = "| Probe | Gallery | Rank-1 / TAR | Accepted at 0.1% | FMR ÷ target, at 1% | at 0.1% |"


@cache
def lowres_matcher():
    path = os.environ.get("CROSSFACE_BENCHMARK_MODEL")
    return Matcher.load(path) if path else Matcher().fit(load("lfw-lowres"))


def held_out(name, view):
    """Each test subject's images of a view."""
    images = defaultdict(list)
    for sample in load(name).samples:
        if (sample.view, sample.split) == (view, "test"):
            images[sample.subject].append(sample.image)
    return images


def templates(matcher, images, view):
    """Each subject's templates, so that sets of several sizes can share them."""
    flat = [image for own in images.values() for image in own]
    made = embed(matcher.model, gather(flat, None, view=view), view)
    return {subject: [next(made) for _ in own] for subject, own in images.items()}


@cache
def photos(matcher, name):
    return templates(matcher, held_out(name, "photo"), "photo")


def report(matcher, view, probes, gallery, sizes):
    """A row for sets of these sizes on the two sides. Size 1 takes every image by itself."""

    def pooled(side, size):
        groups = [
            (subject, own[start : start + size])
            for subject, own in side.items()
            for start in range(0, len(own) if size == 1 else 1, size)
        ]
        made = [pool_set(matcher.model, "", own, forced=True) for _, own in groups]
        return made, np.array([subject for subject, _ in groups])

    (first, ours), (second, theirs) = map(pooled, (probes, gallery), sizes)
    compared = score_matrix(matcher.model, first, second, (view, "photo")), ours, theirs
    rates = Verification(*split_scores(*compared))
    at = {fmr: rates.rates(matcher.threshold(fmr, view)) for fmr in RATES}
    ratios = " | ".join(f"{at[fmr][0] / fmr:.2f}" for fmr in RATES)
    figures = f"{100 * rank_rate(*compared):.1f} / {100 * rates.tar(0.001):.1f}"
    accepted = f"{100 - 100 * at[0.001][1]:.1f}"
    print(f"| {sizes[0]} | {sizes[1]} | {figures} | {accepted} | {ratios} |", flush=True)


def sets():
    """lfw-lowres: the test subjects who have three probes, against all 500 photos."""
    matcher = lowres_matcher()
    three = {s: own for s, own in held_out("lfw-lowres", "lowres").items() if len(own) == 3}
    probes = templates(matcher, three, "lowres")
    for size in (1, 2, 3):
        report(matcher, "lowres", probes, photos(matcher, "lfw-lowres"), (size, 1))


def near_copy(pixels, random):
    """The next frame of a still camera: shifted by part of a pixel, with fresh noise."""
    shift = np.column_stack([np.eye(2), random.uniform(-0.5, 0.5, 2)])
    moved = cv2.warpAffine(
        pixels, shift, pixels.shape[1::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
    )
    return (moved + random.normal(0, 3, (*pixels.shape[:2], 1))).clip(0, 255).astype(np.uint8)


def copies():
    """lfw-lowres: near copies of one probe."""
    matcher, random = lowres_matcher(), np.random.default_rng(0)
    some = list(held_out("lfw-lowres", "lowres").items())[:N_COPIED]
    frames = {s: [near_copy(read_image(own[0]), random) for _ in range(30)] for s, own in some}
    probes = templates(matcher, frames, "lowres")
    for size in (1, 3, 30):
        report(matcher, "lowres", probes, photos(matcher, "lfw-lowres"), (size, 1))


def caricatures():
    """caricature: up to eight independent drawings, and three photos."""
    matcher = Matcher().fit(load("caricature"))
    probes = templates(matcher, held_out("caricature", "caricature"), "caricature")
    for sizes in ((1, 1), (1, 3), (8, 1), (8, 3)):
        report(matcher, "caricature", probes, photos(matcher, "caricature"), sizes)


def animation(frames):
    """Frames as an animated PNG file, which loses nothing."""
    first, *rest = (Image.fromarray(frame.pixels) for frame in frames)
    step, stream = 1000 * (frames[-1].time - frames[0].time) / len(rest), io.BytesIO()
    first.save(stream, "PNG", save_all=True, append_images=rest, duration=step, compress_level=1)
    return stream.getvalue()


def clips():
    """Each clip's people; and its first half, against its last frames among 1,000 strangers."""
    strangers = load_dataset(real_data() / "strangers" / "manifest.csv", one_view=True)
    for name, matcher in (("untrained", Matcher()), ("lfw-lowres", lowres_matcher())):
        with tempfile.TemporaryDirectory() as scratch:
            gallery = Gallery(Path(scratch, "people.db"), matcher)
            gallery.enroll(strangers.take(np.arange(1000)))
            for clip, count in CLIPS.items():
                print(f"{name}, {clip}, {count} people: {search_clip(gallery, clip)}", flush=True)


def search_clip(gallery, clip):
    path = real_data() / "clips" / clip
    before, frames = gallery.identify_all(path), list(Video(path).frames())
    last = frames[-1].pixels
    faces = sorted(gallery.matcher.model.locator.locate_all(last), key=lambda face: face.box)
    names = []
    for place, face in enumerate(faces):
        try:
            gallery.enroll(last, f"{clip} {place}", landmarks=face.landmarks)
            names.append(f"{clip} {place}")
        except ImageError:
            pass
    # Nobody in these clips passes anybody else, so their order from the left names them.
    after = gallery.identify_all(animation(frames[: len(frames) // 2]))
    after = {f"{clip} {n}": a for n, a in enumerate(sorted(after, key=lambda a: a.origin.box))}
    gallery.remove(*names)
    first = sum(answer.candidates[0].subject == name for name, answer in after.items())
    right = sum(answer.match == name for name, answer in after.items())
    wrong = sum(map(bool, [*before, *after.values()])) - right
    counts = {"found": len(before), "enrolled": len(names), "ranked first": first}
    return counts | {"matched": right, "false matches": wrong}


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    tables = {table.__name__: table for table in (sets, copies, caricatures, clips)}
    for table in map(tables.get, sys.argv[1:] or tables):
        print(f"\n{table.__doc__}\n" + f"\n{HEADER}\n{'|---' * 6}|" * (table is not clips))
        table()
