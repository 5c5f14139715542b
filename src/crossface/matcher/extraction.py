"""Images to feature vectors, and what to do when they fail."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from crossface.arrays import Floats
from crossface.datasets import Dataset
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


@dataclass(eq=False)
class Ledger:
    """All that has been extracted from a data set's images so far, by row."""

    dataset: Dataset
    places: dict[int, Place] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    vectors: dict[Feature, dict[int, Floats]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, row: int, outcome: Extracted | Failure) -> None:
        if isinstance(outcome, Failure):
            self.failures[row] = outcome
            return
        self.places[row] = outcome.place
        for feature, vector in outcome.vectors.items():
            self.vectors[feature][row] = vector

    def order(self, row: int, features: Iterable[Feature]) -> Order | None:
        """What is still missing of these features."""
        missing = tuple(feature for feature in features if row not in self.vectors[feature])
        sample = self.dataset.samples[row]
        if (row in self.places and not missing) or row in self.failures or sample.image is None:
            return None
        return Order(sample.name, sample.image, missing, sample.landmarks, self.places.get(row))


def extract_all(locator: Locator, orders: Sequence[Order]) -> list[Extracted | Failure]:
    """Fill some orders."""
    return [_extract(locator, order) for order in orders]


def _extract(locator: Locator, order: Order) -> Extracted | Failure:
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
        f"{count} of the first {len(failures)} failed like {example}.{ending}"
    )
