"""All that a matcher is: its encoders and calibrations, and the account of its training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.datasets import resolve_view
from crossface.datasets.dataset import view_name
from crossface.errors import Failure, InputError, Message
from crossface.features.extractors import Feature, join
from crossface.features.networks import NetworkFunction, trial_faces
from crossface.features.records import describe_crop, vectors_of
from crossface.features.traits import DAMAGE, LOOK, SFACE_OUTPUT
from crossface.learners.projection import Center, Projection
from crossface.model.calibration import Calibration, LikelihoodRatio, fitted_ratio
from crossface.model.encoder import Channel, Encoder
from crossface.model.impostors import RULES, Cohort, Population
from crossface.model.template import Kind
from crossface.model.view_classifier import ViewClassifier
from crossface.vision.faces import Locator

_FAILURES_LISTED = 20
ViewPair: TypeAlias = frozenset[str]
_VIEWS = ("probe", "gallery")
SFACE_WIDTH = 128


@dataclass(frozen=True)
class CrossValidated:
    """Figures on `n_subjects` held-out subjects. Rank-1 is among the `n_rivals` of a fold."""

    rank1: float
    tar: float
    eer: float
    n_rivals: int
    n_subjects: int

    @property
    def is_chance(self) -> bool:
        """Whether this is no better than guessing, given how many subjects were measured."""
        margin = min(max(0.6 / max(self.n_subjects, 1) ** 0.5, 0.07), 0.17)
        return self.eer > 0.5 - margin

    def is_worse_than(self, other: "CrossValidated") -> bool:
        """Whether its EER is higher by two standard errors, with each subject as one trial."""
        variance = sum(each.eer * (1 - each.eer) for each in (self, other)) / self.n_subjects
        return bool(self.eer - other.eer > 2 * variance**0.5)

    def __str__(self) -> str:
        """Rank-1 among so few would flatter, and so would a rate without its interval."""
        z2, n = 1.96**2, max(self.n_subjects, 1)
        middle = (self.tar * n + z2 / 2) / (n + z2)
        half = (z2 * (abs(self.tar * (1 - self.tar)) * n + z2 / 4)) ** 0.5 / (n + z2)
        interval = f"95% interval {max(middle - half, 0):.0%} to {middle + half:.0%}"
        return f"TAR {self.tar:.1%} at FMR 1% ({interval}), EER {self.eer:.1%}"


@dataclass(frozen=True)
class Account:
    """The outcome of training.

    Attributes:
        plain_features: The feature whose plain cosine is the unlearnt baseline.
        choices: A line for each thing that was chosen.
        figures: For each probe view against the gallery's, the baseline's figures and the model's.
        failures: The images that couldn't be used. They aren't saved with the model.
        n_unlabelled: How many of the images have no subject. `n_subjects` counts those of the rest.
        unmeasured: The probe views that lack figures, for want of labelled pairs.
        mistakes: The probable mistakes in the labels, and what was done. They aren't saved either.
    """

    method: str
    n_subjects: int
    n_images: int
    plain_features: str
    choices: tuple[str, ...]
    figures: Mapping[str, tuple[CrossValidated, CrossValidated]]
    failures: tuple[Failure, ...] = ()
    n_unlabelled: int = 0
    unmeasured: tuple[str, ...] = ()
    mistakes: tuple[str, ...] = ()

    @property
    def before(self) -> CrossValidated:
        """The baseline's figures for the first probe view."""
        return self._main_figures[0]

    @property
    def after(self) -> CrossValidated:
        """The model's figures for the first probe view."""
        return self._main_figures[1]

    @property
    def _main_figures(self) -> tuple[CrossValidated, CrossValidated]:
        if not self.figures:
            raise InputError("no accuracy was measured; that takes people labelled in both views")
        return next(iter(self.figures.values()))

    def lines(self) -> list[str]:
        """The account as text."""
        images = f"{self.n_images - self.n_unlabelled:,} images of {self.n_subjects:,} subjects"
        if self.n_unlabelled:
            unlabelled = f"{self.n_unlabelled:,} unlabelled images"
            images = f"{images} and {unlabelled}" if self.n_subjects else unlabelled
        lines = [f"Trained {self.method} on {images}.", *(f"  {each}" for each in self.choices)]
        for view, (before, after) in self.figures.items():
            lines += [
                f"Cross-validated for {view}, on {after.n_subjects:,} held-out subjects:",
                f"  before  {before}",
                f"  after   {after}",
            ]
        lines += [
            *(
                f"Not measured for {view}: accuracy and miss rates, which take people labelled in "
                "both views. Its thresholds come from images that seem to show different people."
                for view in self.unmeasured
            ),
            f"Images that couldn't be used: {len(self.failures) or 'none'}",
            *(f"  {failure}" for failure in self.failures[:_FAILURES_LISTED]),
        ]
        if len(self.failures) > _FAILURES_LISTED:
            lines.append(f"  and {len(self.failures) - _FAILURES_LISTED} more; --json lists all")
        return lines


@dataclass(frozen=True)
class Parameters:
    """What training was asked for. No features means the method's own choice.

    Attributes:
        adapt: The effort and the seed, if the network was to be adapted.
    """

    features: tuple[Feature, ...] = ()
    method: str = "auto"
    unpaired: bool = False
    degrade: str | None = None
    adapt: tuple[float, int] | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """What is saved of a matcher.

    Attributes:
        encoders: By view: the probes' views, then the gallery's.
        locator: None for a model of vectors that crossface didn't extract.
        calibrations: Of the learnt scores, for every pair of views.
        plain_calibrations: Of the plain embeddings' scores, for the pairs that are judged by those.
        account: None for an untrained model.
        view_classifier: None where there are no training images to compare an image with.
        cohorts: What calibrating has added.
    """

    encoders: Mapping[str, Encoder]
    locator: Locator | None = None
    calibrations: Mapping[ViewPair, Calibration] = field(default_factory=dict)
    plain_calibrations: Mapping[ViewPair, Calibration] = field(default_factory=dict)
    account: Account | None = None
    parameters: Parameters = field(default_factory=Parameters)
    view_classifier: ViewClassifier | None = None
    cohorts: tuple[Cohort, ...] = ()

    @property
    def trained(self) -> bool:
        return self.account is not None

    @property
    def views(self) -> tuple[str, ...]:
        """The probes' views, then the gallery's."""
        return tuple(self.encoders)

    @property
    def main_views(self) -> tuple[str, str]:
        """The views that a probe and a gallery image are taken to be in, if nothing tells."""
        return self.views[0], self.views[-1]

    @property
    def gallery(self) -> Encoder:
        """The gallery view's encoder. Every view's templates have its size and type."""
        return self.encoders[self.views[-1]]

    @property
    def functions(self) -> list[NetworkFunction]:
        """The Python functions that it was trained with, and has been given."""
        return [f for each in self.parameters.features for f in each.functions if f.function]

    def resolve(self, view: str) -> str:
        """A view's name as this model spells it. An untrained model takes any."""
        if self.trained:
            return resolve_view(view, self.views)
        if not view_name(view) or not view.isprintable():
            raise InputError(f"{view!a} is no name for a view; give one such as photo")
        return view_name(view)

    def encoder(self, view: str) -> Encoder:
        """The encoder of a view, in any spelling."""
        view = self.resolve(view)
        return self.encoders.get(view) or replace(self.gallery, view=view)

    def features(self, view: str) -> list[Feature]:
        """All that is extracted from an image of a view: to encode it, and to judge it."""
        encoder = self.encoder(view)
        checks = self.view_classifier.features(encoder.view) if self.view_classifier else []
        return [*encoder.features, encoder.traits, *checks]

    def usual_damage(self, view: str) -> float:
        """The damage that few of a view's training images exceeded.

        An adapted network has learnt to overlook that much, so any that it sees is unusual.
        """
        usual = self.view_classifier and self.view_classifier.usual_traits.get(view)
        return usual[DAMAGE] if usual and not self.encoder(view).is_adapted else 0

    def calibration(self, first: str, second: str) -> Calibration:
        """The calibration of a pair of views, in either order."""
        views = (self.resolve(first), self.resolve(second)) if self.trained else self.views
        if not self.calibrations:
            cause = f"{self.gallery.features[0]} has no threshold yet"
            cure = "run 'crossface calibrate' or 'crossface train'"
            raise InputError(Message.of("no-threshold", f"{cause}; {cure}"))
        return self.calibrations[frozenset(views)]

    def likelihood_ratio(self, calibration: Calibration, *kinds: Kind) -> LikelihoodRatio | None:
        """The ratio for some kinds of template, or None if their calibration had no true pairs."""
        # An image and its own degraded copy are far more alike than two pictures of one person.
        if self.parameters.degrade or not calibration.genuine:
            return None
        one_sided = not all(each.familiar for each in kinds)
        return replace(fitted_ratio(calibration), one_sided=one_sided)

    def judges_plainly(self, first: str, second: str) -> bool:
        """Whether familiar images of two views are compared by their plain embeddings."""
        return frozenset((first, second)) in self.plain_calibrations

    def population_of(self, traits: Floats) -> Population | None:
        """The calibrated population that an image looks most like, if it looks like any."""
        sides = (side for cohort in self.cohorts for side in cohort.sides if side.admits(traits))
        return min(sides, key=lambda side: float(side.distances(traits[LOOK])), default=None)

    def as_probes(self, vectors: Floats) -> Floats:
        """The rows whose dot products with gallery templates' vectors are the learnt scores."""
        probes = np.array(vectors, np.float32)
        if self.gallery.is_euclidean:
            probes[..., [-2, -1]] = probes[..., [-1, -2]]
        return probes

    def image_locator(self) -> Locator:
        """The locator, for a model that is about to read images."""
        if self.locator is None:
            raise InputError(
                "this model was trained on vectors from elsewhere, so it can't read images; "
                "give it vectors, or train on images"
            )
        return self.locator


def untrained(features: Sequence[Feature], method: str, locator: Locator) -> Model:
    """The plain cosine of some features, joined. Only SFace's comes with a rough threshold."""
    feature = join(features or [SFACE_OUTPUT])
    width = SFACE_WIDTH
    if feature != SFACE_OUTPUT:
        width = vectors_of([describe_crop(trial_faces()[0], [feature])], feature).shape[1]
    channel = Channel(feature, Projection((Center(np.zeros(width, np.float32)),)))
    return Model(
        {view: Encoder(view, (channel,)) for view in _VIEWS},
        locator,
        dict.fromkeys(view_pairs(_VIEWS), RULES.calibration) if feature == SFACE_OUTPUT else {},
        parameters=Parameters(tuple(features), method),
    )


def view_pairs(views: Sequence[str]) -> list[ViewPair]:
    """Every pair of some views, each view with itself among them."""
    return list(map(frozenset, combinations_with_replacement(views, 2)))
