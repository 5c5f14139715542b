"""Templates to scores: each pair is judged on the best evidence, and reported on one scale."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple, Self

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import Failure
from crossface.features.traits import CARTOON, N_TRAITS, are_copies
from crossface.learners.rows import row_blocks
from crossface.memory import require_memory
from crossface.model.calibration import Calibration, Threshold
from crossface.model.impostors import RULES, Cohort, discount
from crossface.model.model import Model
from crossface.model.template import Kind, Template

Outcomes = tuple[Template | Failure, Template | Failure]
Source = Literal["training", "calibration", "gallery", "table", "rules"]

SOURCES: dict[Source, str] = {
    "training": "the training people",
    "calibration": "the people that the model was calibrated on",
    "gallery": "the gallery's other subjects",
    "table": "the table's other rows",
    "rules": "strict rules, with no cohort",
}
"""What each kind of evidence is, in words."""

# The rules hold false matches to any rate up to this one.
_LOOSEST_FMR = 0.1

_UNFAMILIAR = (
    "neither image is like those that the model knows, and its features have no threshold for "
    "others; calibrate it on images like these"
)
_HOPELESS = (
    "both images are too poor to tell people apart; one must be clearer, or the model calibrated "
    "on images like these"
)


class Evidence(NamedTuple):
    """The impostors that a score is judged against."""

    source: Source
    calibration: Calibration

    @classmethod
    def of(cls, calibration: Calibration) -> "Evidence":
        """One of a model's own calibrations."""
        return cls("training" if calibration.n_subjects else "rules", calibration)

    def threshold(self, fmr: float, scale: Calibration) -> Threshold:
        """The threshold on `scale`, with this evidence's basis."""
        own = self.calibration.threshold(fmr)
        if self.source in ("training", "rules"):
            return Threshold(scale.threshold(fmr), **vars(own))
        note = f"the threshold is extrapolated from {SOURCES[self.source]}"
        return Threshold(scale.threshold(fmr), "extrapolated", note)


class Stack(NamedTuple):
    """Templates of one kind as float32 arrays, each (..., n, width)."""

    vectors: Floats
    embeddings: Floats
    traits: Floats

    @classmethod
    def of(cls, templates: Sequence[Template]) -> "Stack":
        parts = zip(*((t.vector, t.embedding, t.traits) for t in templates), strict=True)
        return cls(*(np.array(part, np.float32) for part in parts))

    def take(self, index: object) -> "Stack":
        """Each array, indexed."""
        return Stack(*(part[index] for part in self))  # type: ignore[call-overload]

    def centrable(self, model: Model, plain: bool) -> Floats:
        """The part that a cohort compares. A Euclidean vector's last two values are its length."""
        if plain:
            return self.embeddings
        return self.vectors[..., :-2] if model.gallery.is_euclidean else self.vectors


@dataclass(frozen=True, eq=False)
class Comparator:
    """How two kinds of template are compared.

    Attributes:
        plain: Whether by their plain embeddings, and not in the learnt space.
        calibration: Of the dot products. With none, only a cohort can vouch for a pair.
        usual_loss: For SFace's plain cosine, the loss that `calibration` allows for. A pair must
            then pass the rules too.
    """

    model: Model
    kinds: tuple[Kind, Kind]
    plain: bool
    calibration: Calibration | None
    usual_loss: float | None = None

    @classmethod
    def between(cls, model: Model, first: Kind, second: Kind) -> Self:
        """The way to compare two kinds. It is the same in either order."""
        kinds, views = (first, second), (first.view, second.view)
        if not model.trained:
            is_sface = model.gallery.is_plain_sface
            return cls(model, kinds, False, *((RULES.calibration, 0) if is_sface else (None, None)))
        own = model.plain_calibrations.get(frozenset(views))
        has_rules = model.gallery.embeds_with_sface
        # One unfamiliar image is harmless in the learnt space. Two share their offset from the
        # training means, and an adapted network makes even one look like everybody.
        odd = [each for each in kinds if not each.familiar]
        is_learnt = first.view != second.view and not own
        is_harmless = is_learnt and not any(model.encoder(each.view).is_adapted for each in odd)
        if len(odd) > (is_harmless or not has_rules):
            rules = RULES.calibration if has_rules else None
            return cls(model, kinds, model.gallery.embedding is not None, rules, 0)
        if own:
            usual = min(map(model.usual_damage, views)) if has_rules else None
            return cls(model, kinds, True, own, usual)
        return cls(model, kinds, False, model.calibration(*views))

    @property
    def reason_for_declining(self) -> str:
        return _HOPELESS if self.calibration else _UNFAMILIAR

    @property
    def ceiling(self) -> float:
        """The product of an image with itself."""
        return 0 if self.model.gallery.is_euclidean and not self.plain else 1

    def queries(self, probes: Stack) -> Floats:
        """The probes' rows, whose dot products with the other side's give the scores."""
        return probes.embeddings if self.plain else self.model.as_probes(probes.vectors)

    def products(self, first: Stack, second: Stack) -> Floats:
        """The dot products (..., n, m), before any check."""
        others = second.embeddings if self.plain else second.vectors
        products: Floats = self.queries(first) @ others.mT
        return products

    def shared(self, first: Floats, second: Floats) -> Floats:
        """From their traits, what the rules take each pair to share."""
        if self.usual_loss is not None:
            return RULES.shared(first, second, self.usual_loss)
        strange, encoder = RULES.shared_strangeness(first, second), self.model.gallery
        # With SFace, a pair that is too strange goes to the rules. They don't fit descriptors.
        is_exact = self.model.view_classifier and not self.model.view_classifier.is_rough
        if is_exact and (encoder.embeds_with_sface or not encoder.has_network):
            return strange
        # Training allows for what its own images share, so the rules come in with strangeness.
        weight = np.minimum(strange / RULES.strangeness_weight, 1)
        both: Floats = strange + weight * RULES.shared(
            first * (np.arange(N_TRAITS) != CARTOON), second
        )
        return both

    def judge(
        self, first: Stack, second: Stack, scale: Calibration
    ) -> tuple[Floats, Indices, list[Evidence]]:
        """Each pair's score (..., n, m) on `scale`, or −inf to decline it.

        Returns:
            The scores; for each, the position of its evidence; and the list of evidence.
        """
        is_copy = are_copies(first.traits, second.traits)
        products = np.where(is_copy, self.ceiling, self.products(first, second))
        evidence = [Evidence.of(self.calibration or scale)]
        scores, chosen = np.full_like(products, -np.inf), np.zeros(products.shape, np.intp)
        if self.calibration:
            lowered = discount(products, self.shared(first.traits, second.traits), self.ceiling)
            # Far below any threshold there is nothing to decide, so the products keep their order.
            curve = self.calibration if self.usual_loss is None else RULES.calibration
            floor = curve.threshold(_LOOSEST_FMR) - 0.01 * np.abs(self.ceiling - products)
            lowered = np.maximum(lowered, np.minimum(products, floor))
            if self.usual_loss is None:
                scores = self.calibration.convert(lowered, scale)
            else:
                strict = RULES.calibration.convert(lowered, scale)
                hopeless = RULES.are_hopeless(first.traits, second.traits, self.usual_loss)
                scores = np.minimum(self.calibration.convert(products, scale), strict)
                scores = np.where(hopeless, -np.inf, scores)
        # A cohort can't lower the threshold for images that are like the training ones too.
        most = np.full_like(scores, np.inf)
        if self.model.trained and self.calibration and all(each.familiar for each in self.kinds):
            most = self.calibration.convert(products, scale)
        nearest = {plain: np.zeros_like(scores) for plain in (True, False)}
        for cohort in self._cohorts():
            ours, theirs = (each.centrable(self.model, cohort.plain) for each in (first, second))
            left = cohort.sides[0].nearness(ours, first.traits)
            right = cohort.sides[1].nearness(theirs, second.traits)
            nearness = left[..., :, None] + right[..., None, :]
            if (nearer := nearness > nearest[cohort.plain]).any():
                own = cohort.scores(ours, theirs, (first.traits, second.traits))
                own = cohort.calibration.convert(np.where(is_copy, 1, own), scale)
                scores = np.where(nearer, np.minimum(own, most), scores)
                nearest[cohort.plain] = np.maximum(nearest[cohort.plain], nearness)
                chosen[nearer] = len(evidence)
                evidence.append(Evidence("calibration", cohort.calibration))
        return scores, chosen, evidence

    def _cohorts(self) -> Iterator[Cohort]:
        """The model's cohorts that can judge these views, with their sides in this order.

        Plain ones come first. They replace the learnt space only where both sides look alike, or
        where an image was given another view than most of its population.
        """
        views = [each.view for each in self.kinds]
        for cohort in sorted(self.model.cohorts, key=lambda each: not each.plain):
            for sides in dict.fromkeys([cohort.sides, cohort.sides[::-1]]):
                fits = all(view in side.views for view, side in zip(views, sides, strict=True))
                if cohort.plain:
                    are_alike = sides[0].look.any() and sides[0].distances(sides[1].look) < 1
                    is_odd = bool(are_alike) or [each.views[0] for each in sides] != views
                    fits = self.plain or (fits and is_odd)
                if fits or not self.model.trained:
                    yield replace(cohort, sides=sides)


def score_matrix(
    model: Model,
    probes: Sequence[Template | Failure],
    gallery: Sequence[Template | Failure],
    views: tuple[str, str] | None = None,
) -> Floats:
    """Each probe's score against each gallery image, on the scale of a pair of `views`.

    An image that failed, and a pair that is declined, score −inf. A model that has no threshold
    gives its bare products.
    """
    n_scores = len(probes) * len(gallery)
    require_memory(4 * n_scores, f"a table of {n_scores:,} scores", "pass fewer probes at once")
    scores = np.full((len(probes), len(gallery)), -np.inf, np.float32)
    scale = model.calibration(*views or model.main_views) if model.calibrations else None
    for (first, rows, ours), (second, columns, theirs) in product(
        by_kind(probes), by_kind(gallery)
    ):
        comparator = Comparator.between(model, first, second)
        for block in row_blocks(len(rows), 8 * len(columns)):
            pair = ours.take(block), theirs
            found = comparator.judge(*pair, scale)[0] if scale else comparator.products(*pair)
            scores[np.ix_(rows[block], columns)] = found
    return scores


def score_pairs(
    model: Model, pairs: Sequence[Outcomes], views: tuple[str, str]
) -> tuple[Floats, dict[int, Evidence]]:
    """The diagonal of `score_matrix`, without the rest; and the scores' evidence, by position."""
    groups = defaultdict(list)
    for position, (first, second) in enumerate(pairs):
        if isinstance(first, Template) and isinstance(second, Template):
            groups[first.kind, second.kind].append((position, first, second))
    scores, evidence = np.full(len(pairs), -np.inf, np.float32), dict[int, Evidence]()
    for kinds, group in groups.items():
        comparator = Comparator.between(model, *kinds)
        for block in row_blocks(len(group), 2 * model.gallery.size):
            positions, *sides = zip(*group[block], strict=True)
            ours, theirs = (Stack.of(side).take(np.s_[:, None]) for side in sides)
            if model.calibrations:
                found, chosen, listed = comparator.judge(ours, theirs, model.calibration(*views))
                evidence.update(zip(positions, (listed[i] for i in chosen.flat), strict=True))
            else:
                found = comparator.products(ours, theirs)
            scores[list(positions)] = found.ravel()
    return scores, evidence


def by_kind(outcomes: Sequence[Template | Failure]) -> list[tuple[Kind, Indices, Stack]]:
    """The templates of each kind, with their positions."""
    groups: dict[Kind, dict[int, Template]] = defaultdict(dict)
    for position, outcome in enumerate(outcomes):
        if isinstance(outcome, Template):
            groups[outcome.kind][position] = outcome
    return [(kind, np.array([*own]), Stack.of([*own.values()])) for kind, own in groups.items()]
