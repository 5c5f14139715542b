"""Videos among training data, as images of their faces."""

import warnings
from collections import defaultdict
from dataclasses import replace
from functools import partial

from crossface.datasets import Dataset, Sample
from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.parallel import run_jobs
from crossface.vision.alignment import eye_distance, move_points, scaling, warp
from crossface.vision.faces import Locator
from crossface.vision.tracks import Sighting, Track, follow_faces
from crossface.vision.video import Video, clock, is_video

# More frames of one track would add little, and give the longest tracks too much weight.
_FRAMES_PER_TRACK = 4
# A cut-out's side in eye distances, and the largest eye distance that it needs.
_SIDE, _AMPLE_EYE_DISTANCE = 6, 64


def with_video_faces(dataset: Dataset, locator: Locator) -> Dataset:
    """The data, with each video replaced by a few frames of each of its tracks.

    A video keeps its subject if it has just one track. The faces of any other are unlabelled.

    Raises:
        InputError: No video of a view gives a face.
    """
    videos = [sample for sample in dataset.samples if is_video(sample.image)]
    read = run_jobs(partial(_faces_of, locator), videos, "Reading videos")
    found = dict(zip(videos, read, strict=True))
    samples = [face for s in dataset.samples for face in (found[s][0] if s in found else [s])]
    views = {sample.view for sample in samples}
    for video, (_, fault) in found.items():
        if video.view not in views:
            raise InputError(f"{video.name}: {fault}")
        if fault:
            warnings.warn(f"{video.name}: {fault}", CrossfaceWarning, stacklevel=3)
    return replace(dataset, samples=tuple(samples))


def _faces_of(locator: Locator, sample: Sample) -> tuple[list[Sample], str]:
    """A video's faces, and what was wrong with it, if anything."""
    assert is_video(sample.image)
    video = Video(sample.image)
    tracks: dict[Track, list[Sample]] = defaultdict(list)
    try:
        for event in follow_faces(locator, video):
            if isinstance(event, Sighting):
                # Keep a track's last sightings, which are further apart in time than its first.
                kept = tracks[event.track]
                kept[:] = [*kept[1 - _FRAMES_PER_TRACK :], _cut_out(sample, event)]
    except ImageError as error:
        return [], str(error)
    subject = sample.subject if len(tracks) == 1 else ""
    faces = [replace(face, subject=subject) for kept in tracks.values() for face in kept]
    return faces, video.damage


def _cut_out(video: Sample, sighting: Sighting) -> Sample:
    """The face with its surroundings, shrunk if its eyes are further apart than needed."""
    points = sighting.face.landmarks
    zoom = min(_AMPLE_EYE_DISTANCE / eye_distance(points), 1)
    side = round(_SIDE * zoom * eye_distance(points))
    transform = scaling(zoom, zoom)
    transform[:, 2] = (side / 2 - zoom * points.mean(axis=0)).round()
    return replace(
        video,
        name=f"{video.name} at {clock(sighting.frame.time)}, box {sighting.face.box}",
        image=warp(sighting.frame.pixels, transform, (side, side)),
        landmarks=move_points(points, transform),
    )
