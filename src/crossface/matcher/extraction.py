"""Images to feature vectors, and what to do when they fail."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from crossface.arrays import Floats
from crossface.errors import Failure, ImageError
from crossface.vision.faces import Locator, Place
from crossface.vision.features import Feature, describe
from crossface.vision.images import ImageSource


@dataclass(frozen=True, eq=False)
class Order:
    """What is wanted of one image. `place` is where its face was found before, if it was."""

    name: str
    image: ImageSource
    features: tuple[Feature, ...]
    landmarks: Floats | None = None
    place: Place | None = None


@dataclass(frozen=True, eq=False)
class Extracted:
    """Where an image's face is, and its vectors."""

    place: Place
    vectors: dict[Feature, Floats]


def extract(locator: Locator, order: Order) -> Extracted | Failure:
    """Fill one order."""
    try:
        if order.place is None:
            face = locator.locate(order.image, order.landmarks)
        else:
            face = order.place.revisit(order.image)
        return Extracted(face.place, describe(face, order.features, mirror=not locator.fast))
    except ImageError as error:
        return Failure(order.name, str(error))


def most_fail(failures: Collection[Failure], n_images: int) -> bool:
    """Whether a batch has gone wrong as a whole."""
    return 2 * len(failures) > n_images


def batch_error(
    failures: Collection[Failure], n_images: int, ending: str = "", kind: str = "images"
) -> ImageError:
    """The error that stops a batch, with its commonest reason."""
    ((reason, count),) = Counter(failure.reason for failure in failures).most_common(1)
    example = next(failure for failure in failures if failure.reason == reason)
    if n_images == 1:
        return ImageError(str(example))
    return ImageError(
        f"stopped, because most of the {n_images} {kind} can't be used. "
        f"For {count} of them, such as {example}.{ending}"
    )
