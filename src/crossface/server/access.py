"""What a request must pass: checks of its host, origin and token, and limits on its uploads."""

import asyncio
import ipaddress
import math
import re
import secrets
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from fastapi import UploadFile
from PIL import Image
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crossface.arrays import Pixels
from crossface.errors import ImageError, InputError
from crossface.features.sources import FaceSet
from crossface.vision.images import image_size
from crossface.vision.video import Video, is_video

MAX_BODY_BYTES = 32 * 10**6
MAX_HELD_BYTES = 8 * MAX_BODY_BYTES
STALL_SECONDS = 60
_TOO_LARGE = f"a request can take {MAX_BODY_BYTES // 10**6} MB; send a smaller file"
_TOKEN = re.compile(r"[!-~]{16,}")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_SEARCHES = re.compile("/api/(identify(-all)?|verify(-subject|-pairs)?|faces|preview)")
_CODES = {
    401: "unauthorised",
    403: "forbidden",
    404: "not-found",
    408: "stalled",
    413: "too-large",
    503: "busy",
}
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
MAX_PIXELS = 65_000_000
MAX_FRAME_PIXELS = 9_000_000
MAX_SECONDS = 300
MAX_FRAMES = 60 * MAX_SECONDS

# Starlette would write an upload of over 1 MB to a temporary file, which erasure would miss.
MultiPartParser.spool_max_size = MAX_BODY_BYTES
# glibc keeps Pillow's 16 MB blocks for each thread when they are freed, but returns 64 MB ones.
Image.core.set_block_size(1 << 26)  # type: ignore[attr-defined]


class Access:
    """The rules for a server that listens on `host`.

    Args:
        host: The address listened on. Any but a loopback address needs a token.
        token: What clients must send as `Authorization: Bearer TOKEN`.
        names: Other names by which clients reach the server, a proxy's say. They need a token.
        search_token: A second token, which can change nothing.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        token: str | None = None,
        names: Iterable[str] = (),
        search_token: str | None = None,
    ) -> None:
        self.token = token
        self._tokens = [each for each in (token, search_token) if each is not None]
        self._names = {name.lower() for name in (host, *names)}
        self._open = not all(map(_is_loopback, self._names))
        if self._open:
            self._names.add(socket.gethostname().lower())
        if not self._tokens and self._open:
            raise InputError(
                "serving beyond loopback needs a token; set CROSSFACE_TOKEN to a long random one"
            )
        if not all(map(_TOKEN.fullmatch, self._tokens)):
            raise InputError("a token needs 16 or more ASCII characters, without spaces")
        if token and token == search_token:
            raise InputError("the two tokens are the same; give the search token another value")

    def check(self, method: str, path: str, headers: Headers) -> None:
        """Raise the HTTP error for a request that breaks a rule."""
        host = headers.get("host", "").lower()
        if not self._answers_to(host):
            raise HTTPException(400, "unknown Host; name it with --allow-host")
        origin = headers.get("origin")
        is_api = path.startswith(("/api/", "/metrics"))
        own_origins = f"http://{host}", f"https://{host}"
        is_foreign = origin is not None and origin.lower() not in own_origins
        if is_foreign or (is_api and headers.get("sec-fetch-site") in ("cross-site", "same-site")):
            raise HTTPException(403, "requests from other sites' pages are refused")
        if is_api:
            if self._tokens and not any(_bears(headers, each) for each in self._tokens):
                advice = "send the server's token as 'Authorization: Bearer TOKEN'"
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
            is_search = method == "GET" or (method == "POST" and _SEARCHES.fullmatch(path))
            if not (is_search or self.may_change(headers)):
                raise HTTPException(403, "this token can only search; use the server's other one")
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)

    def _answers_to(self, host: str) -> bool:
        # This stops DNS rebinding, which needs a domain name. A bare IP address is safe.
        found = _HOST.fullmatch(host)
        if not found:
            return False
        name = found[1] or found[2]
        return name in self._names or _is_loopback(name) or (self._open and bool(_address(name)))

    def may_change(self, headers: Headers) -> bool:
        """Whether a request's sender may enrol, rename, merge and erase."""
        return not self._tokens or bool(self.token and _bears(headers, self.token))


class Guard:
    """Middleware that applies `Access`, caps the bodies held, and sets protective headers."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        n_bytes = 0

        async def receive_capped() -> Message:
            nonlocal n_bytes
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await receive()
            except (TimeoutError, asyncio.CancelledError):  # It is cancelled at shutdown.
                raise HTTPException(408, "the upload stalled; send it again") from None
            n_bytes += (size := len(message.get("body", b"")))
            self._held_bytes += size
            if n_bytes > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            if self._held_bytes > MAX_HELD_BYTES:
                raise HTTPException(
                    503, "too many uploads at once; try again", {"Retry-After": "1"}
                )
            return message

        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        try:
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            self._access.check(scope["method"], path, headers := Headers(scope=scope))
        except HTTPException as error:
            return await refusal(error)(scope, receive, send_protected)
        scope.setdefault("state", {})["may_change"] = self._access.may_change(headers)
        try:
            return await self._app(scope, receive_capped, send_protected)
        finally:
            self._held_bytes -= n_bytes


def refusal(error: HTTPException) -> JSONResponse:
    """An HTTP error as a JSON reply, with its code."""
    body = {"detail": error.detail, "code": _CODES.get(error.status_code, "bad-input")}
    return JSONResponse(body, error.status_code, error.headers)


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, sent = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(sent.encode(), token.encode())


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"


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
