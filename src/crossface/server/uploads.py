"""Read uploads, within limits. An upload is passed on as bytes, never as a path or a URL."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastapi import HTTPException, UploadFile
from PIL import Image
from starlette.formparsers import MultiPartParser

from crossface.arrays import Pixels
from crossface.errors import ImageError, InputError
from crossface.features.sources import FaceSet
from crossface.server.access import MAX_BODY_BYTES
from crossface.vision.images import image_size
from crossface.vision.video import Video, is_video

MAX_PIXELS = 65_000_000
MAX_FRAME_PIXELS = 9_000_000
MAX_SECONDS = 300
MAX_FRAMES = 60 * MAX_SECONDS

# Starlette would write an upload of over 1 MB to a temporary file, which erasure would miss.
MultiPartParser.spool_max_size = MAX_BODY_BYTES
# glibc keeps Pillow's 16 MB blocks for each thread when they are freed, but returns 64 MB ones.
Image.core.set_block_size(1 << 26)  # type: ignore[attr-defined]


class PixelBudget:
    """Limits the requests in progress to one a core, and to about `MAX_PIXELS` in total."""

    def __init__(self, n_cores: int) -> None:
        self._n_shares = n_cores
        self._shares = threading.Semaphore(n_cores)
        self._next_in_line = threading.Lock()

    @contextmanager
    def admit(self, *uploads: UploadFile) -> Iterator[list[bytes]]:
        """Wait until there is room to decode these images and videos, and give their bytes."""
        with self._next_in_line:
            files = [upload.file.read() for upload in uploads]
            videos = [each for each in files if is_video(each)]
            n_pixels = _count_pixels([each for each in files if each not in videos])
            # Tracking faces holds several frames at once.
            n_pixels += len(videos) * (MAX_PIXELS // 2)
            n_shares = max(math.ceil(self._n_shares * min(n_pixels / MAX_PIXELS, 1)), 1)
            for _ in range(n_shares):
                self._shares.acquire()
        try:
            _check_videos(videos)
            yield files
        finally:
            self._shares.release(n_shares)


def one_person(files: Sequence[bytes], force: bool) -> bytes | FaceSet:
    """One upload as it is, or several as a set."""
    return FaceSet(files, force=force) if files[1:] else files[0]


def frame_of(video: bytes, number: int) -> Pixels:
    """One frame of a video, counted from 0."""
    if not is_video(video):
        raise InputError("frame is for a video, and this file isn't one; leave it out")
    for frame in Video(video).frames():
        if frame.number == number:
            return frame.pixels
    raise InputError(f"the video has no frame {number}; give a best_frame that a search gave")


def _count_pixels(images: Sequence[bytes]) -> int:
    def count(image: bytes) -> int:
        try:
            return math.prod(image_size(image))
        except ImageError:  # It is reported later, when it is decoded.
            return 0

    counts = list(map(count, images))
    if max(counts, default=0) > MAX_PIXELS or sum(counts) > 2 * MAX_PIXELS:
        raise HTTPException(
            413,
            f"an image can have {MAX_PIXELS // 10**6} million pixels, and a request twice that; "
            "send smaller ones",
        )
    return sum(counts)


def _check_videos(videos: Sequence[bytes]) -> None:
    """A header's duration may be missing or wrong, so the frames themselves are counted."""
    seconds, n_frames = dict[tuple[int, int], float](), 0
    for place, video in enumerate(videos):
        for frame in Video(video).frames(interval=1):
            if math.prod(frame.pixels.shape[:2]) > MAX_FRAME_PIXELS:
                raise HTTPException(413, "a video's frames can be up to 4K; shrink it")
            seconds[place, frame.camera] = frame.time
            if sum(seconds.values()) > MAX_SECONDS or n_frames + frame.number >= MAX_FRAMES:
                most = f"{MAX_SECONDS} s of video, in {MAX_FRAMES:,} frames"
                raise HTTPException(413, f"a request can hold {most}; cut it shorter")
        n_frames += frame.number + 1
