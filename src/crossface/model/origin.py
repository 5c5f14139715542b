"""Where a template came from, when that is more than one portrait."""

from dataclasses import dataclass, field
from itertools import product

from crossface.vision.video import clock


@dataclass(frozen=True)
class Origin:
    """What a probe was made of: a set of images, a face of a scene, or a person in a video.

    Attributes:
        n_images: How many images or frames were pooled.
        box: The face's left, top, right and bottom, in the scene or in the best frame.
        first_time: When the person is first seen, in seconds from the video's start.
        last_time: When they are last seen.
        best_time: The time of their best frame.
        best_frame: Its number, counted from 0.
        thumbnails: The best few faces as JPEG files, best first, if they were asked for.
        scene: The photo or video that the face was picked out of.
        appearances: The first and last time of each stretch in which they are seen.
        camera: In a video of several tracks, that of the best frame, counted from 1.
    """

    n_images: int = 1
    box: tuple[int, int, int, int] | None = None
    first_time: float | None = None
    last_time: float | None = None
    best_time: float | None = None
    best_frame: int | None = None
    thumbnails: tuple[bytes, ...] = field(default=(), repr=False)
    scene: str | None = None
    appearances: tuple[tuple[float, float], ...] | None = None
    camera: int | None = None

    def is_seen_with(self, other: "Origin") -> bool:
        """Whether two faces of one scene show at once."""
        if not (self.appearances and other.appearances):
            return True
        if self.camera != other.camera:
            return False
        pairs = product(self.appearances, other.appearances)
        return any(min(a[1], b[1]) > max(a[0], b[0]) or a == b for a, b in pairs)

    def facts(self) -> dict[str, str]:
        """The fields that are set, as labelled text."""
        facts = {"camera": str(self.camera)} if self.camera else {}
        if self.appearances:
            facts["seen"] = ", ".join(f"{clock(a)} to {clock(b)}" for a, b in self.appearances)
        if self.best_time is not None:
            facts["best frame"] = f"{self.best_frame} at {clock(self.best_time)}"
        if self.box:
            facts["box"] = ", ".join(map(str, self.box))
        if self.n_images > 1:
            facts["pooled"] = f"{self.n_images:,} {'images' if self.box is None else 'frames'}"
        return facts
