"""The one video reader: a local file or its bytes, to upright RGB frames with their times."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, groupby
from typing import IO, TYPE_CHECKING, Any, TypeGuard

import cv2
import numpy as np
from PIL import Image, ImageSequence

from crossface.arrays import Pixels
from crossface.errors import ImageError, missing_extra
from crossface.files import VIDEO_SUFFIXES
from crossface.vision.image_file import MAX_PIXELS, open_image
from crossface.vision.images import open_file, read_image

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

VideoSource = str | os.PathLike[str] | bytes
# A picture's camera, its time, and a function that gives its pixels.
_Picture = tuple[int, float, Callable[[], Pixels]]
_Timed = tuple[float, "VideoFrame"]

_ANIMATIONS = ("GIF", "PNG", "WEBP", "AVIF")
_PLAYLIST_SUFFIXES = ("m3u", "m3u8", "mpd", "ffconcat")
# Still images in the container of MP4.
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
# These store no presentation times, and FFmpeg's guesses are out of order where there are B-frames.
_DECODING_TIMES_ONLY = ("avi", "asf")
_UNSPECIFIED = 2
_TICK = Fraction(1, 1000)


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a video.

    Attributes:
        number: Counted from 0, through one camera after another.
        time: In seconds from its camera's first frame.
        camera: Its track, counted from 1, or 0 in a file that has only one.
    """

    number: int
    time: float
    pixels: Pixels
    camera: int = 0


def is_video(source: object) -> TypeGuard[VideoSource]:
    """Whether `source` is a video's or an animated image's file, by its name or its content."""
    if not isinstance(source, bytes):
        if not isinstance(source, str | os.PathLike):
            return False
        if os.fsdecode(source).rpartition(".")[2].lower() in (*VIDEO_SUFFIXES, *_PLAYLIST_SUFFIXES):
            return not os.path.isdir(source)  # noqa: PTH112 (Path's raises on a long name)
        if not os.path.isfile(source):  # noqa: PTH113
            return False
    with suppress(ImageError, OSError), open_file(source) as stream:
        with suppress(Exception):  # On damaged files, decoders raise nearly every built-in type.
            return _animation(stream) is not None
        stream.seek(0)
        if (start := stream.read(12))[4:8] == b"ftyp":
            return not start[8:].startswith(_IMAGE_BRANDS)
        with _open_container(stream) as container:
            return any(track.codec_context.width for track in _tracks(container))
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
        time, animation = None, None
        with open_file(self._source) as stream:
            with suppress(Exception):  # What Pillow can't open is left to FFmpeg.
                animation = _animation(stream)
            pictures = self._animate(animation) if animation else self._decode(stream)
            for camera, own in groupby(enumerate(pictures), lambda each: each[1][0]):
                shown, passed = -math.inf, None
                for number, (_, time, to_pixels) in own:
                    passed = number, time, to_pixels
                    if time - shown >= interval:
                        shown, passed = time, None
                        yield Frame(number, time, to_pixels(), camera)
                if passed:
                    yield Frame(*passed[:2], passed[2](), camera)
        if time is None:
            raise ImageError("no frame of the video can be read; copy or export it again")
        if not self._is_whole:
            of = f" of {clock(self.duration)}" if self.duration > time else ""
            used = f"what could be read, up to {clock(time)}{of}, was used"
            self.damage = f"the file is cut or damaged; {used}"

    def _animate(self, image: Image.Image) -> Iterator[_Picture]:
        time = 0.0
        with suppress(Exception):
            n_frames = getattr(image, "n_frames", 0)
            self.duration = n_frames * (image.info.get("duration") or 100) / 1000
        try:
            for picture in ImageSequence.Iterator(image):
                yield 0, time, partial(_flatten, picture.copy())
                # Browsers show a frame of no duration for a tenth of a second.
                time += (picture.info.get("duration") or 100) / 1000
        except Exception:  # On damaged files, decoders raise nearly every built-in type.
            self._is_whole = False

    def _decode(self, stream: IO[bytes]) -> Iterator[_Picture]:
        with _open_container(stream) as container:
            n_tracks = len(_tracks(container))
        if not n_tracks:
            raise ImageError("the file has no picture that can be decoded; export it as MP4")
        for place in range(n_tracks):
            with _open_container(stream) as container:
                track, camera = _tracks(container)[place], place + 1 if n_tracks > 1 else 0
                track.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
                self.duration = (container.duration or 0) / 1e6
                stretch = float(track.sample_aspect_ratio or 1)
                frames = _timed(self._decodable_frames(container, track.index), track)
                for time, frame in _deinterlaced(frames):
                    yield camera, time, partial(_upright, frame, stretch)

    def _decodable_frames(self, container: "InputContainer", index: int) -> Iterator["VideoFrame"]:
        """A stream's frames, without those of packets that can't be decoded."""
        import av

        reached = 0.0
        try:
            for packet in container.demux():
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    reached = max(reached, float(end))
                if packet.stream is None or packet.stream.index != index:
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


def _open_container(stream: IO[bytes]) -> "InputContainer":
    # OpenCV's own reader would need no extra, but some damaged files crash it.
    try:
        import av
    except ImportError as error:
        raise ImageError(missing_extra("a video", "video").message) from error

    stream.seek(0)
    # Before version 19, PyAV refused metadata that isn't UTF-8.
    lenient: Any = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
    try:
        container: InputContainer = av.open(stream, "r", container_options=_OPTIONS, **lenient)
    except (av.FFmpegError, OSError) as error:
        raise ImageError(_NOT_A_VIDEO) from error
    return container


def _tracks(container: "InputContainer") -> list["VideoStream"]:
    """Each camera's track. Cover art is stored as a track too."""
    from av.stream import Disposition

    tracks = (each for each in container.streams.video if each.codec_context is not None)
    return [each for each in tracks if not each.disposition & Disposition.attached_pic]


def _timed(frames: Iterable["VideoFrame"], track: "VideoStream") -> Iterator[_Timed]:
    """Each frame, with its time in seconds from the first."""
    step, unit = 1 / float(track.guessed_rate or 25), float(track.time_base or 0)
    time, last = -step, None
    for frame in frames:
        stamp = frame.dts if track.container.format.name in _DECODING_TIMES_ONLY else frame.pts
        # Raw streams have no times, and those of joined recordings start again.
        gap = 0 if stamp is None or last is None else (stamp - last) * unit
        time, last = time + (gap if gap > 0 else step), stamp
        yield time, frame


def _deinterlaced(frames: Iterable[_Timed]) -> Iterator[_Timed]:
    """Deinterlace the frames that need it, since the detector misses an interlaced moving face."""
    from av.filter import Graph

    def layout(timed: _Timed) -> object:
        frame = timed[1]
        return frame.interlaced_frame and (frame.width, frame.height, frame.format.name)

    for is_interlaced, run in groupby(frames, layout):
        if not is_interlaced:
            yield from run
            continue
        graph, times = Graph(), deque[float]()
        # The filter holds a frame back, until None tells it that the run is over.
        for time, frame in chain(run, [(0, None)]):
            if frame and not graph.configured:
                source = graph.add_buffer(
                    None, frame.width, frame.height, frame.format, None, _TICK
                )
                filters = graph.add("yadif", "mode=send_frame"), graph.add("buffersink")
                graph.link_nodes(source, *filters).configure()
            times.append(time)
            graph.vpush(frame)
            with suppress(BlockingIOError, EOFError):
                while made := graph.vpull():
                    yield times.popleft(), made


def _animation(stream: IO[bytes]) -> Image.Image | None:
    """The image in a file if it is animated, or None if it is still. Other files raise an error."""
    image = open_image(stream)
    return image if image.format in _ANIMATIONS and getattr(image, "is_animated", False) else None


def _flatten(picture: Image.Image) -> Pixels:
    try:
        return read_image(picture)
    except ImageError:  # A video may have blank frames.
        return np.zeros((picture.height, picture.width, 3), np.uint8)


def _upright(frame: "VideoFrame", stretch: float) -> Pixels:
    """A frame as a player shows it, with its pixel aspect ratio and its display matrix applied."""
    pixels = _as_rgb(frame)
    if 0.2 < stretch < 5 and abs(stretch - 1) > 0.02:
        stretched = cv2.resize(pixels, None, fx=max(stretch, 1), fy=max(1 / stretch, 1))
        pixels = np.asarray(stretched, np.uint8)
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        # It takes (x, y) to (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)


def _as_rgb(frame: "VideoFrame") -> Pixels:
    import av

    with suppress(av.FFmpegError):
        return np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
    # FFmpeg can't convert some colour spaces. Slightly wrong colours hardly matter to a face.
    frame.colorspace = _UNSPECIFIED
    try:
        return np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
    except av.FFmpegError as error:
        raise ImageError("the video's colours can't be converted; export it as MP4") from error
