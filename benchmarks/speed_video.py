"""A 720p video of three people, searched beside OpenCV detecting and embedding every frame.

The footage is made up: three enrolled people's other photographs walk across a wall.
"""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks import opencv_recipe
from benchmarks.footage import backdrop, stage, write_video
from benchmarks.harness import Row, duration, faster, real_data, run_apart
from benchmarks.peers import networks
from crossface import Gallery, Matcher
from crossface.datasets import load_dataset
from crossface.vision.images import read_image

FPS, SECONDS, N_STRANGERS = 25, 8, 100
# The least cosine of a match, from OpenCV's tutorial.
PEER_THRESHOLD = 0.363

SEARCH = """
import json, time
from crossface import Gallery
gallery = Gallery({gallery!r})
gallery.identify({photo!r})
wall, cpu = time.perf_counter(), time.process_time()
answers = gallery.identify_all({video!r})
found = [answer.match for answer in answers]
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, found]))
"""


def cast():
    """Three test subjects' two photographs, and some strangers' one."""
    photos = defaultdict(list)
    for sample in load_dataset(real_data() / "caricature" / "manifest.csv").samples:
        if (sample.view, sample.split) == ("photo", "test"):
            photos[sample.subject].append(sample.image)
    strangers = load_dataset(real_data() / "strangers" / "manifest.csv", one_view=True)
    people = dict(list(photos.items())[:3])
    enrolled = {sample.subject: sample.image for sample in strangers.samples[-N_STRANGERS:]}
    return people, enrolled | {name: images[0] for name, images in people.items()}


def footage(portraits):
    """They come in one after another, cross at a walking pace, and grow as they come nearer."""
    wall, random = backdrop((1280, 720)), np.random.default_rng(0)
    grain = [random.integers(8, size=wall.shape, dtype=np.uint8) for _ in range(7)]
    for number in range(FPS * SECONDS):
        share = number / (FPS * SECONDS)
        places = (
            (pixels, 1150 * (1 - share if i % 2 else share) - 90 * i, 10 + 235 * i, 90 + 70 * share)
            for i, pixels in enumerate(portraits)
        )
        yield cv2.add(stage(wall, *places), grain[number % 7])


def every_frame(video, enrolled):
    """OpenCV's seconds, and the subjects that any frame's face matches."""
    recipe = opencv_recipe.Recipe(*networks())
    known = {
        name: row for name, path in enrolled.items() if (row := recipe.embed(path)) is not None
    }
    gallery = np.array([row / np.linalg.norm(row) for row in known.values()])
    capture, found = cv2.VideoCapture(str(video)), set()
    wall, cpu = time.perf_counter(), time.process_time()
    while (frame := capture.read()[1]) is not None:
        faces = recipe.faces(frame)
        for face in () if faces is None else faces:
            row = recipe.recognizer.feature(recipe.recognizer.alignCrop(frame, face)).ravel()
            scores = gallery @ row / np.linalg.norm(row)
            found |= {list(known)[scores.argmax()]} if scores.max() >= PEER_THRESHOLD else set()
    return time.perf_counter() - wall, time.process_time() - cpu, found


def run():
    people, enrolled = cast()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        gallery = Gallery(folder / "people.db", Matcher())
        for name, path in enrolled.items():
            gallery.enroll(path, name)
        portraits = [read_image(images[1]) for images in people.values()]
        # A transport stream can be joined to itself, which saves encoding the long video.
        short = write_video(folder / "short.ts", footage(portraits), FPS)
        (folder / "long.ts").write_bytes(10 * short.read_bytes())

        def search(video):
            paths = {
                "gallery": gallery.path,
                "photo": next(iter(enrolled.values())),
                "video": video,
            }
            return run_apart(SEARCH.format(**{name: str(path) for name, path in paths.items()}))

        (wall, cpu, found), memory = search(short)
        (long_wall, long_cpu, long_found), long_memory = search(folder / "long.ts")
        peer_wall, peer_cpu, peer_found = every_frame(short, enrolled)

    job = f"{SECONDS} s of 720p video, three people"
    yield faster(job, wall, "playing it", SECONDS, 1)
    yield faster(job, wall, "OpenCV on every frame", peer_wall, 5)
    yield faster("The same, in CPU time", cpu, "OpenCV on every frame", peer_cpu, 5)
    ours, peers = (
        (len(set(s) & set(people)), len(set(s) - {*people, None})) for s in (found, peer_found)
    )
    said = "{} of 3, {} wrong".format
    met = ours[0] >= peers[0] and ours[1] <= peers[1] and len(found) == 3
    yield Row("People found", said(*ours), f"OpenCV: {said(*peers)}", "", "no worse", met)
    yield Row(
        f"Ten times the length ({len(long_found)} people)",
        f"{duration(long_wall)}, {long_memory:.2f} GB",
        f"Once: {duration(wall)}, {memory:.2f} GB",
        f"{long_wall / wall:.1f}× ({long_cpu / cpu:.1f}× in CPU time)",
        "≤ 11×, and 1.1× the memory",
        long_wall <= 11 * wall and long_memory <= 1.1 * memory,
    )
