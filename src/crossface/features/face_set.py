"""Several images that stand for one person."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crossface.features.sources import Images


class FaceSet:
    """Images of one person, which are pooled into one template. It goes wherever an image does.

    Better images weigh more, and those that can't be used are left out. A threshold holds for a
    set as it does for one image, whether its images are near copies or independent.

    Args:
        images: Any number of images, or a folder of them. A video counts if it shows one person.
        name: What results call the set. By default, its first image and their number.
        force: Pool them even if some clearly show someone else. Without it, such a set is refused.

    Example:
        ```py
        matcher.compare([FaceSet(frames), FaceSet("visitor/")], "photos")
        ```
    """

    def __init__(self, images: "Images", name: str = "", force: bool = False) -> None:
        # An iterator can be read only once, and a set may be used many times.
        is_iterator = hasattr(images, "__next__") and not hasattr(images, "read")
        self.images: Images = list(images) if is_iterator else images  # type: ignore[arg-type]
        self.name = name
        self.force = force
