"""Make cohorts of unlabelled templates, and calibrate a model with them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations_with_replacement
from statistics import mode
from typing import TypeAlias

import numpy as np

from crossface.arrays import Floats, Mask
from crossface.errors import CrossfaceError, Failure, InputError
from crossface.features.records import Record, split_failures
from crossface.features.traits import LOOK, LOOK_UNITS
from crossface.learners.projection import unit_rows
from crossface.model.calibration import Calibration
from crossface.model.embed import embed_people
from crossface.model.grouping import beyond_chance, first_of_each, link_rows, standardise
from crossface.model.impostors import FEWEST_PEOPLE, RULES, Cohort, Population
from crossface.model.model import Model, untrained, view_pairs
from crossface.model.scoring import Stack, score_matrix
from crossface.model.template import Template

MOST_IMAGES = 2000
MOST_COHORTS = 500

# Images are of two kinds if the kinds lie this many of their own deviations apart, and more where
# they are few. Cutting a normal distribution in two gives 2.7, and a uniform one 3.5.
_APART = 4
_MOST_SPLITS = 2
# The z-score from which two images that are each other's best match are taken for one person.
_LEAST_FOR_BEST = 2.5
_USUAL_SHARE = 0.95
_N_CHECKED = 12


Group: TypeAlias = tuple[Template, ...]
"""One template of each of some people, whose images look alike."""


def calibrate(model: Model, records: Sequence[Record]) -> tuple[Model, list[Failure]]:
    """The model with the cohorts that some images and videos make, and the images that failed.

    Raises:
        InputError: They show too few people, or are in a view that the model doesn't have.
    """
    if len(model.cohorts) > MOST_COHORTS:
        raise InputError(
            f"this model has over {MOST_COHORTS} cohorts; calibrate the one that it was made from"
        )
    records = [each for each in records if each.sample.split != "test"] or records
    drawn = np.sort(np.random.default_rng(0).permutation(len(records))[:MOST_IMAGES])
    records = [records[row] for row in drawn]
    templates, failures = split_failures(embed_people(model, records, model.views[-1]))
    groups = [] if _sface_sees_one_person(model, records) else find_groups(model, templates)
    largest = max(map(len, groups), default=min(len(templates), 1))
    if largest < FEWEST_PEOPLE:
        shown = "one person" if largest == 1 else f"about {largest} people"
        raise InputError(
            f"the images show {shown}{' in one view' * model.trained}; calibrating takes at least "
            f"{FEWEST_PEOPLE} different people, and 20 do better"
        )
    return with_cohorts(model, [cohort for cohort, *_ in fit_cohorts(model, groups)]), failures


def calibrated_on(model: Model, templates: Sequence[Template]) -> Model:
    """The model with the cohorts that some templates make, if they make any."""
    groups = find_groups(model, templates[:: 2 * len(templates) // MOST_IMAGES + 1])
    return with_cohorts(model, [cohort for cohort, *_ in fit_cohorts(model, groups)])


def with_cohorts(model: Model, cohorts: Sequence[Cohort]) -> Model:
    """The model with these cohorts added, apart from any that it has already.

    A model that has no threshold yet reports its scores on the first one's scale.
    """

    def identity(cohort: Cohort) -> tuple[bytes, ...]:
        return tuple(side.mean.tobytes() for side in cohort.sides)

    known = set(map(identity, model.cohorts))
    new = tuple(each for each in cohorts if identity(each) not in known)
    calibrations = model.calibrations
    if new and not calibrations:
        calibrations = dict.fromkeys(view_pairs(model.views), new[0].calibration)
    return replace(model, cohorts=model.cohorts + new, calibrations=calibrations)


def find_groups(model: Model, templates: Sequence[Template]) -> list[Group]:
    """The templates by view and by look, with each person once in a group.

    Odd images may be recognised as any view, so a view with few joins the one that looks nearest.
    """
    by_view: dict[str, list[Template]] = defaultdict(list)
    for each in templates:
        by_view[each.view].append(each)
    pools = sorted(by_view.values(), key=len)
    while pools[1:] and len(pools[0]) < FEWEST_PEOPLE:
        few, *pools = pools
        own, *looks = (np.mean([t.traits[LOOK] for t in each], axis=0) for each in (few, *pools))
        pools[np.square((looks - own) / LOOK_UNITS).sum(axis=1).argmin()].extend(few)
        pools.sort(key=len)
    return [group for pool in pools[::-1] for group in _split(model, pool, _MOST_SPLITS)]


def fit_cohorts(
    model: Model, groups: Sequence[Group]
) -> Iterator[tuple[Cohort, Group, Group, Mask]]:
    """The cohorts of each pair of the groups that have enough people: a plain one, and a learnt.

    Yields:
        A cohort, its two groups, and which pairs of their templates it took for strangers.
    """

    @cache
    def side(group: Group, plain: bool) -> tuple[Population, Floats, Floats]:
        stack = Stack.of(group)
        vectors = stack.centrable(model, plain)
        population = Population.of([each.view for each in group], vectors, stack.traits)
        return population, population.centred(vectors), stack.traits

    large = [each for each in groups if len(each) >= FEWEST_PEOPLE]
    for first, second in combinations_with_replacement(large, 2):
        spaces = [(first, second, True)] * (model.gallery.embedding is not None)
        # A learnt vector depends on the view that its image was taken for.
        ours, theirs = map(_commonest_view, (first, second)) if model.trained else (first, second)
        if not model.judges_plainly(ours[0].view, theirs[0].view):
            spaces += [(ours, theirs, False)] * (min(len(ours), len(theirs)) >= FEWEST_PEOPLE)
        for ours, theirs, plain in spaces:
            left, our_rows, our_traits = side(ours, plain)
            right, their_rows, their_traits = side(theirs, plain)
            calibration, strangers = _calibration(our_rows @ their_rows.T, first is second)
            usual = np.quantile(RULES.shared(our_traits, their_traits)[strangers], _USUAL_SHARE)
            yield Cohort((left, right), plain, calibration, float(usual)), ours, theirs, strangers


def _commonest_view(group: Group) -> Group:
    view = mode(each.view for each in group)
    return tuple(each for each in group if each.view == view)


def _calibration(scores: Floats, is_one_group: bool) -> tuple[Calibration, Mask]:
    """The calibration of centred cosines, and which of them it took for strangers'."""
    deviates = standardise(scores)
    if is_one_group:
        np.fill_diagonal(deviates, -np.inf)
    # Poor images of one person may not stand out, but they are still each other's best match.
    are_best = deviates == np.maximum.outer(deviates.max(axis=1), deviates.max(axis=0))
    strangers = deviates < np.where(are_best, _LEAST_FOR_BEST, beyond_chance(scores.size))
    if is_one_group:
        strangers = np.triu(strangers, 1)
    # Centred scores sum to 0, so true pairs lower the strangers' scores here. They also shift both
    # groups' means, which raises new people's scores by as much. So the mean is removed twice.
    impostors = scores[strangers] - 2 * scores[strangers].mean()
    return Calibration.fit_unlabelled(impostors, min(scores.shape)), strangers


def _split(model: Model, templates: list[Template], n_splits: int) -> list[Group]:
    """Split one view's templates where they are clearly of two kinds, each with enough people."""
    stack = Stack.of(templates)
    vectors = stack.centrable(model, model.gallery.embeds_with_sface)
    if n_splits and len(templates) >= 2 * FEWEST_PEOPLE:
        cuts = _halves(stack.traits[:, LOOK] / LOOK_UNITS), _halves(vectors)
        gap, half = max(cuts, key=lambda cut: cut[0])
        if gap > _APART * (1 + FEWEST_PEOPLE / len(templates)):
            parts = ([templates[row] for row in np.flatnonzero(each)] for each in (half, ~half))
            groups = [group for part in parts for group in _split(model, part, n_splits - 1)]
            if min(map(len, groups)) >= FEWEST_PEOPLE:
                return groups
    if len(templates) < 2 or _are_one_person(model, templates):
        return [tuple(templates[:1])]
    return [tuple(templates[row] for row in np.unique(first_of_each(link_rows(vectors))))]


def _halves(rows: Floats) -> tuple[float, Mask]:
    """The best cut across the rows' principal axis: its gap in deviations, and one side."""
    centred = rows - rows.mean(axis=0)
    # The axis is found on a few rows, which is enough to show two kinds.
    some = centred[:: len(rows) // 200 + 1]
    along = unit_rows((centred @ (np.linalg.eigh(some @ some.T)[1][:, -1] @ some))[None])[0]
    ordered, below = np.sort(along), np.arange(1, len(along))
    # The axis has unit length, so this is the share of its variance that each cut explains.
    explained = np.cumsum(ordered)[:-1] ** 2 * len(along) / (below * below[::-1])
    cut = explained[FEWEST_PEOPLE - 1 : 1 - FEWEST_PEOPLE].argmax() + FEWEST_PEOPLE - 1
    half = along <= ordered[cut]
    if not centred.any() or half.all():
        return 0, half
    deviation = np.sqrt(max(1 - explained[cut], 1e-9) / len(along))
    return float((along[~half].mean() - along[half].mean()) / deviation), half


def _are_one_person(model: Model, templates: Sequence[Template]) -> bool:
    """Whether most pairs match. Once centred, one person's images would pass for many people's."""
    # With a user's own vectors, high scores may be normal between strangers.
    if not model.calibrations or model.locator is None:
        return False
    some, views = templates[:: len(templates) // _N_CHECKED + 1], (templates[0].view,) * 2
    scores = score_matrix(model, some, some, views)[np.triu_indices(len(some), 1)]
    return bool(len(scores) and np.mean(scores >= model.calibration(*views).threshold(1e-3)) > 0.5)


def _sface_sees_one_person(model: Model, records: Sequence[Record]) -> bool:
    """Whether the default network sees only one person, for a model that has no threshold yet."""
    if model.calibrations or model.locator is None or model.locator.detector != "yunet":
        return False
    default = untrained((), "auto", model.locator)
    some = [Record(each.sample) for each in records[:: len(records) // _N_CHECKED + 1]]
    with suppress(CrossfaceError):
        return _are_one_person(default, split_failures(embed_people(default, some, "photo"))[0])
    return False
