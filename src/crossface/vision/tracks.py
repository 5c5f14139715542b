"""Follow the faces of a video, and pick the frames that are worth embedding.

Detection in a whole frame costs a hundred times as much as in a small window around one face. So
whole frames are searched seldom, and in between each face is followed in its window.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby

import cv2
import numpy as np

from crossface import parallel
from crossface.arrays import Floats, Pixels
from crossface.errors import ImageError, Message
from crossface.vision.alignment import (
    MEAN_FACE,
    eye_distance,
    fit_similarity,
    invert,
    move_points,
    scaling,
    warp,
)
from crossface.vision.detection import SURE, Detection, Detector, turn_image, turn_of
from crossface.vision.faces import Face, Locator, Place
from crossface.vision.video import Frame, Video

PATIENCE = 1.0
"""How many seconds a face may be hidden before its track ends."""

# The least time between two frames that are processed, in seconds.
_INTERVAL = 0.11
# Seconds between whole-frame searches. The fine search finds small faces too, and runs more often
# than this in a small frame.
_FINE_INTERVAL, _COARSE_INTERVAL = 0.95, 0.22
# The fine search scales a frame's longer side into this range, enlarging it twofold at most.
_FINEST_SIDES = (1280, 1920)
# Until a face shows which way is up, one fine search in this many tries the other turns too.
_SEARCHES_A_TURN = 3
# An upside-down face still looks like a face, so a turned one must be clearly surer.
_UPRIGHT_MARGIN = 0.03
# A track is cut into spans, each of which yields its best frame. Later spans are longer, since
# further frames add less.
_SHORTEST_SPAN, _LONGEST_SPAN, _SPAN_PER_AGE = 0.2, 3.0, 0.5
_WINDOW, _WINDOW_EYES = 128, 14
_STILL_A_FACE = 0.65
_MOST_GROWTH = 1.5
# A track continues if its head's patch correlates this well with the previous one.
_SAME_HEAD = 0.55
# A lower correlation will do if the face is where expected and the scene has hardly changed.
_SAME_HEAD_IF_STEADY, _SAME_SCENE, _STEADY_GAP = 0.2, 0.8, 0.3
# A change this much larger than a track's usual one may be a cut between similar shots.
_SUDDEN_FACTOR, _SUDDEN_MARGIN = 2, 0.06
_PATCH, _PATCH_EYES, _PATCH_SLACK = 32, 7, 3


@dataclass(eq=False)
class Track:
    """One face, for as long as it is followed.

    Attributes:
        first: When it was first seen, in seconds.
        last: When it was last seen so far.
    """

    first: float
    last: float


@dataclass(frozen=True, eq=False)
class Sighting:
    """A track's face, placed precisely, in the best frame of the span from `first` to `last`."""

    track: Track
    first: float
    last: float
    frame: Frame
    face: Face


@dataclass(eq=False)
class _Span:
    """A stretch of a track, with its best frame so far."""

    first: float
    last: float
    due: float
    quality: float
    frame: Frame
    face: Detection


@dataclass(eq=False)
class _Follower:
    """A track's state: where the face is, how it looks and moves, and its unreported spans."""

    track: Track
    landmarks: Floats
    patch: Pixels
    velocity: Floats = field(default_factory=lambda: np.zeros(2))
    usual_change: float = 0.05
    spans: list[_Span] = field(default_factory=list)

    def expect(self, time: float) -> Floats:
        return self.landmarks + self.velocity * (time - self.track.last)

    def move(self, frame: Frame, face: Detection, patch: Pixels, change: float) -> None:
        time = frame.time
        if elapsed := time - self.track.last:
            step = (face.landmarks - self.landmarks).mean(axis=0)
            self.velocity = (self.velocity + step / elapsed) / 2
        self.landmarks, self.patch, self.track.last = face.landmarks, patch, time
        length = min(max(_SPAN_PER_AGE * (time - self.track.first), _SHORTEST_SPAN), _LONGEST_SPAN)
        is_sudden = change > _SUDDEN_FACTOR * self.usual_change + _SUDDEN_MARGIN
        if is_sudden or elapsed > _STEADY_GAP:
            length = _SHORTEST_SPAN
            for span in self.spans:
                span.due = time
        self.usual_change += (change - self.usual_change) / 4
        quality = _rough_quality(frame.pixels, face)
        if not self.spans or time >= self.spans[-1].due:
            self.spans.append(_Span(time, time, time + length, quality, frame, face))
        span = self.spans[-1]
        span.last = time
        if quality > span.quality:
            span.quality, span.frame, span.face = quality, frame, face

    def report(self, locator: Locator, time: float) -> Iterator[Sighting]:
        """The best frame of each span that is over, if close-ups agree that it shows a face."""
        while self.spans and self.spans[0].due <= time:
            span = self.spans.pop(0)
            if found := locator.confirm(span.frame.pixels, span.face):
                turn = turn_of(found.landmarks)
                place = Place(found.landmarks, confidence=found.confidence, turn=turn)
                face = Face(span.frame.pixels, place)
                yield Sighting(self.track, span.first, span.last, span.frame, face)


def follow_faces(locator: Locator, video: Video) -> Iterator[Sighting | Track]:
    """Yield each track's chosen sightings as they come, and then the track itself when it ends.

    A track breaks at a cut, or where its face is hidden for long. Only the frames that may yet be
    chosen are held.

    Raises:
        ImageError: The video can't be read, or shows no face.
    """
    if locator.detector == "none":
        raise ImageError("a video needs a detector, and the model has none; give aligned images")
    seen = False
    for _, frames in groupby(_frames(video), lambda frame: frame.camera):
        for event in _events(locator, frames):
            seen |= isinstance(event, Sighting)
            yield event
    if not seen:
        damage = f" ({video.damage})" if video.damage else ""
        raise ImageError(
            Message.of("no-face", f"no face found in the video{damage}; use a clearer one")
        )


def _frames(video: Video) -> Iterator[Frame]:
    """The frames to process, with a progress bar that counts the video's seconds."""
    frames = video.frames(_INTERVAL)
    seconds = groupby(chain([next(frames)], frames), lambda frame: int(frame.time))
    for _, second in parallel.track(seconds, "Reading the video", math.ceil(video.duration)):
        yield from second


def _events(locator: Locator, frames: Iterable[Frame]) -> Iterator[Sighting | Track]:
    followers: list[_Follower] = []
    fine_due = coarse_due = -math.inf
    scene, previous, n_searches, turns = None, 0.0, 0, set[int]()
    for frame in frames:
        # A slide show's frames are far apart, so a track ends only if a frame has missed its face.
        for lost in [f for f in followers if f.track.last < min(previous, frame.time - PATIENCE)]:
            followers.remove(lost)
            yield from lost.report(locator, math.inf)
            yield lost.track
        previous = frame.time
        before, scene = scene, np.asarray(cv2.resize(frame.pixels, (_PATCH, _PATCH)), np.uint8)
        steady = before is not None and _correlation(before, scene) > _SAME_SCENE
        taken = _follow(locator.backend, followers, frame, steady)
        if frame.time >= coarse_due:
            fine = frame.time >= fine_due
            if fine:
                fine_due = frame.time + _FINE_INTERVAL * min(frame.pixels.size / 3 / 480**2, 1)
            coarse_due = frame.time + _COARSE_INTERVAL
            is_unknown = fine and not turns and not n_searches % _SEARCHES_A_TURN
            n_searches += fine
            tried = {90, 180, 270} if is_unknown else turns
            for face in _newcomers(locator.backend, frame.pixels, taken, fine, {0, *tried}):
                patch, track = _patch(frame.pixels, face.landmarks), Track(frame.time, frame.time)
                followers.append(_Follower(track, face.landmarks, patch))
                followers[-1].move(frame, face, patch, 0)
        for follower in followers:
            for sighting in follower.report(locator, frame.time):
                turns = turns or {sighting.face.place.turn}
                yield sighting
    for follower in followers:
        yield from follower.report(locator, math.inf)
        yield follower.track


def _follow(
    detector: Detector, followers: list[_Follower], frame: Frame, steady: bool
) -> list[Detection]:
    """Move each follower to the face that is most like its own, and return the faces taken."""
    offers = []
    for follower in followers:
        expected, gap = follower.expect(frame.time), frame.time - follower.track.last
        for face in _look_around(detector, frame.pixels, expected):
            patch = _patch(frame.pixels, face.landmarks)
            correlation, offset = _correlation(follower.patch, patch), _offset(face, expected)
            is_in_place = steady and gap < _STEADY_GAP and offset < 1
            if correlation >= (_SAME_HEAD_IF_STEADY if is_in_place else _SAME_HEAD):
                offers.append((correlation - 0.05 * offset, follower, face, patch, 1 - correlation))
    taken: dict[_Follower, Detection] = {}
    for _, follower, face, patch, change in sorted(offers, key=lambda offer: -offer[0]):
        if follower not in taken and not any(map(face.overlaps, taken.values())):
            taken[follower] = face
            follower.move(frame, face, patch, change)
    return list(taken.values())


def _newcomers(
    detector: Detector, pixels: Pixels, taken: list[Detection], fine: bool, turns: set[int]
) -> list[Detection]:
    """The confident detections in a whole frame that belong to no track yet."""
    longest = max(pixels.shape[:2])
    side = min(2 * longest, float(np.clip(longest, *_FINEST_SIDES)))
    sides = [side / 3**step for step in range(not fine, 5) if side / 3**step > 48]
    seeds = [
        (face.confidence - _UPRIGHT_MARGIN * bool(turn), face)
        for turn in sorted(turns)
        for face in _glance(detector, pixels, turn, [each / longest for each in sides])
    ]
    found: list[Detection] = []
    for _, seed in sorted(seeds, key=lambda each: -each[0]):
        if any(map(seed.overlaps, taken + found)):
            continue
        for face in filter(seed.overlaps, _look_around(detector, pixels, seed.landmarks)):
            if max(face.confidence, seed.confidence) >= SURE and not any(
                map(face.overlaps, taken + found)
            ):
                found.append(face)
    return found


def _look_around(detector: Detector, pixels: Pixels, landmarks: Floats) -> list[Detection]:
    """The faces of about this one's size, in a window around it."""
    eyes = eye_distance(landmarks)
    to_window = _centring(landmarks, _WINDOW_EYES / eyes, _WINDOW)
    seen = _glance(detector, warp(pixels, to_window, (_WINDOW, _WINDOW)), turn_of(landmarks), [1])
    faces = (face.moved(invert(to_window)) for face in seen if face.confidence >= _STILL_A_FACE)
    return [
        face
        for face in faces
        if 1 / _MOST_GROWTH < eye_distance(face.landmarks) / eyes < _MOST_GROWTH
        and (abs(face.landmarks.mean(axis=0) / pixels.shape[1::-1] - 0.5) < 0.5).all()
    ]


def _glance(detector: Detector, pixels: Pixels, turn: int, zooms: list[float]) -> list[Detection]:
    """The possible faces that are upright once the image is turned."""
    turned, back = turn_image(pixels, turn)
    return [face.moved(back) for zoom in zooms for face in detector.glance(turned, zoom)]


def _centring(landmarks: Floats, zoom: float, side: int) -> Floats:
    transform = scaling(zoom, zoom)
    transform[:, 2] = side / 2 - zoom * landmarks.mean(axis=0)
    return transform


def _offset(face: Detection, expected: Floats) -> float:
    """How far a face is from where it was expected, in eye distances."""
    return float(np.hypot(*(face.landmarks - expected).mean(axis=0))) / eye_distance(expected)


def _patch(pixels: Pixels, landmarks: Floats) -> Pixels:
    """The head, at a size at which only its coarse shape and colours are left."""
    to_patch = _centring(landmarks, _PATCH_EYES / eye_distance(landmarks), _PATCH)
    return warp(pixels, to_patch, (_PATCH, _PATCH))


def _correlation(before: Pixels, now: Pixels) -> float:
    inner = slice(_PATCH_SLACK, -_PATCH_SLACK)
    return float(cv2.matchTemplate(now, before[inner, inner], cv2.TM_CCOEFF_NORMED).max())


def _rough_quality(pixels: Pixels, face: Detection) -> float:
    """Quality without a network, from the detector's confidence, the yaw and the sharpness."""
    to_crop = fit_similarity(face.landmarks, MEAN_FACE / 2)
    turned = abs(move_points(face.landmarks[2], to_crop)[0] - MEAN_FACE[2, 0] / 2) / 9
    gray = cv2.cvtColor(warp(pixels, to_crop, (56, 56))[16:52, 12:44], cv2.COLOR_RGB2GRAY)
    detail = float(cv2.Laplacian(gray, cv2.CV_32F).std()) / (float(gray.std()) + 4)
    return float(face.confidence**4 * math.exp(-(turned**2)) * math.sqrt(detail))
