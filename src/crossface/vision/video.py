"""The one video reader: a local file or its bytes, to upright RGB frames with their times."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING, TypeGuard

import cv2
import numpy as np
from PIL import Image, ImageSequence

from crossface.arrays import Pixels
from crossface.errors import ImageError, missing_extra
from crossface.files import VIDEO_SUFFIXES
from crossface.vision.image_file import MAX_PIXELS
from crossface.vision.images import open_file, read_image

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VideoSource = str | os.PathLike[str] | bytes

_ANIMATIONS = ("GIF", "PNG", "WEBP", "AVIF")
_PLAYLIST_SUFFIXES = ("m3u", "m3u8", "mpd", "ffconcat")
# Signatures of Matroska, ASF, FLV, MPEG, Ogg, MXF and Y4M. MP4 and MOV start with one of `_BOXES`.
_MARKS = (b"\x1aE\xdf\xa3", b"0&\xb2u", b"FLV\1", b"\0\0\1\xba", b"OggS", b"\6\x0e+4", b"YUV4MPEG")
_BOXES = (b"ftyp", b"moov", b"mdat", b"wide")
_IMAGE_BRANDS = (b"avi", b"hei", b"hev", b"mif", b"msf", b"crx", b"jp2")
# Playlist formats and all protocols are off, so that a file can't make FFmpeg open anything else.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,mxf,yuv4mpegpipe,"
    "h264,hevc,m4v,mjpeg,dhav",
    "protocol_whitelist": "none",
}
_NOT_A_VIDEO = (
    "the file isn't a video in a known format, or was cut before its index; export it again as "
    "MP4 or MKV. Playlists aren't followed"
)
# A header's duration is often a frame or two longer than the picture.
_SLACK_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a video.

    Attributes:
        number: Counted from 0.
        time: In seconds from the first frame.
    """

    number: int
    time: float
    pixels: Pixels


def is_video(source: object) -> TypeGuard[VideoSource]:
    """Whether `source` is a video's or an animated image's file, by its name or its first bytes."""
    if not isinstance(source, bytes):
        if not isinstance(source, str | os.PathLike):
            return False
        if os.fsdecode(source).rpartition(".")[2].lower() in (*VIDEO_SUFFIXES, *_PLAYLIST_SUFFIXES):
            return not os.path.isdir(source)  # noqa: PTH112 (Path's raises on a long name)
        if not os.path.isfile(source):  # noqa: PTH113
            return False
    try:
        with open_file(source) as stream:
            return _starts_as_video(stream.read(377)) or _animation(stream) is not None
    except (ImageError, OSError):
        return False


def clock(seconds: float) -> str:
    """A time as a player shows it: 0:07.5, or 1:02:07.5."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{start}:{tenths / 10:04.1f}"


class Video:
    """A video, read as a stream.

    Attributes:
        duration: In seconds, once reading has begun, or 0 if the file doesn't say. An
            animated image's is estimated from its first frame's.
        damage: Once it has been read, a note of what was missing or unreadable, or "".
    """

    def __init__(self, source: VideoSource) -> None:
        self._source = source
        self._is_whole = True
        self.duration = 0.0
        self.damage = ""

    def frames(self, interval: float = 0) -> Iterator[Frame]:
        """The frames that can be read, at least `interval` seconds apart, and the last one.

        Raises:
            ImageError: No frame can be read.
        """
        shown, time, passed = -math.inf, None, None
        with open_file(self._source) as stream:
            animation = _animation(stream)
            pictures = self._animate(animation) if animation else self._decode(stream)
            for number, (time, to_pixels) in enumerate(pictures):
                passed = number, time, to_pixels
                if time - shown >= interval:
                    shown, passed = time, None
                    yield Frame(number, time, to_pixels())
            if passed:
                yield Frame(*passed[:2], passed[2]())
        if time is None:
            raise ImageError("no frame of the video can be read; copy or export it again")
        if not self._is_whole:
            of = f" of {clock(self.duration)}" if self.duration > time else ""
            used = f"what could be read, up to {clock(time)}{of}, was used"
            self.damage = f"the file is cut or damaged; {used}"

    def _animate(self, image: Image.Image) -> Iterator[tuple[float, Callable[[], Pixels]]]:
        time = 0.0
        with suppress(Exception):
            n_frames = getattr(image, "n_frames", 0)
            self.duration = n_frames * (image.info.get("duration") or 100) / 1000
        try:
            for picture in ImageSequence.Iterator(image):
                yield time, partial(_flatten, picture.copy())
                # Browsers show a frame of no duration for a tenth of a second.
                time += (picture.info.get("duration") or 100) / 1000
        except Exception:  # On damaged files, decoders raise nearly every built-in type.
            self._is_whole = False

    def _decode(self, stream: IO[bytes]) -> Iterator[tuple[float, Callable[[], Pixels]]]:
        # OpenCV's own reader would need no extra, but some damaged files crash it.
        try:
            import av
        except ImportError as error:
            raise ImageError(missing_extra("a video", "video").message) from error

        stream.seek(0)
        try:
            container = av.open(stream, "r", container_options=_OPTIONS, metadata_errors="ignore")
        except (av.FFmpegError, OSError) as error:
            raise ImageError(_NOT_A_VIDEO) from error
        with container:
            track = container.streams.best("video")
            if not isinstance(track, av.VideoStream) or track.codec_context is None:
                raise ImageError("the file has no picture that can be decoded; export it as MP4")
            track.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            self.duration = (container.duration or 0) / av.time_base
            stretch, step = float(track.sample_aspect_ratio or 1), 1 / (track.guessed_rate or 25)
            time, stamp = -float(step), None
            for frame in self._decodable_frames(container, track.index):
                # Raw streams have no times, and those of joined recordings start again.
                gap = 0 if stamp is None or frame.time is None else frame.time - stamp
                time, stamp = time + (gap if gap > 0 else step), frame.time
                yield time, partial(_upright, frame, stretch)

    def _decodable_frames(self, container: "InputContainer", index: int) -> Iterator["VideoFrame"]:
        """A stream's frames, without those of packets that can't be decoded."""
        import av

        reached = 0.0
        try:
            for packet in container.demux():
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    reached = max(reached, float(end))
                if packet.stream.index != index:
                    continue
                try:
                    frames = [each for each in packet.decode() if isinstance(each, av.VideoFrame)]
                except av.FFmpegError:
                    self._is_whole = False
                    continue
                self._is_whole &= not (packet.is_corrupt or any(f.is_corrupt for f in frames))
                yield from frames
        except (av.FFmpegError, OSError):
            self._is_whole = False
        if 0 < reached < self.duration - _SLACK_SECONDS:
            self._is_whole = False


def _starts_as_video(start: bytes) -> bool:
    if start[4:8] in _BOXES:
        return not start[8:].startswith(_IMAGE_BRANDS)
    is_transport_stream = start[::188] == b"GGG" and not start.startswith(b"GIF")
    return start.startswith(_MARKS) or start[8:12] == b"AVI " or is_transport_stream


def _animation(stream: IO[bytes]) -> Image.Image | None:
    """The file as an image of several frames, if it is one."""
    stream.seek(0)
    start = stream.read(12)
    if not (start.startswith((b"GIF", b"\x89PNG")) or start[8:] in (b"WEBP", b"avis")):
        return None
    try:
        image = Image.open(stream, formats=_ANIMATIONS)
        return image if getattr(image, "is_animated", False) else None
    except Exception:  # The image reader says what is wrong with it.
        return None


def _flatten(picture: Image.Image) -> Pixels:
    try:
        return read_image(picture)
    except ImageError:  # A blank frame is no fault in a video.
        return np.zeros((picture.height, picture.width, 3), np.uint8)


def _upright(frame: "VideoFrame", stretch: float) -> Pixels:
    """A frame as a player shows it, with its pixel aspect ratio and its rotation applied."""
    pixels = np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
    if 0.2 < stretch < 5 and abs(stretch - 1) > 0.02:
        stretched = cv2.resize(pixels, None, fx=max(stretch, 1), fy=max(1 / stretch, 1))
        pixels = np.asarray(stretched, np.uint8)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
