"""Where a template came from, when that is more than one portrait."""

from dataclasses import dataclass, field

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
    """

    n_images: int = 1
    box: tuple[int, int, int, int] | None = None
    first_time: float | None = None
    last_time: float | None = None
    best_time: float | None = None
    best_frame: int | None = None
    thumbnails: tuple[bytes, ...] = field(default=(), repr=False)

    def facts(self) -> dict[str, str]:
        """The fields that are set, as labelled text."""
        facts = {}
        if self.first_time is not None and self.last_time is not None:
            facts["seen"] = f"{clock(self.first_time)} to {clock(self.last_time)}"
        if self.best_time is not None:
            facts["best frame"] = f"{self.best_frame} at {clock(self.best_time)}"
        if self.box:
            facts["box"] = ", ".join(map(str, self.box))
        if self.n_images > 1:
            facts["pooled"] = f"{self.n_images:,} {'images' if self.box is None else 'frames'}"
        return facts
