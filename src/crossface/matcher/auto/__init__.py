"""The default method: several channels, each whitened by HDA, fused into one template."""

from collections.abc import Sequence

import numpy as np

from crossface.arrays import Floats
from crossface.matcher.account import CrossValidated
from crossface.matcher.auto.fusion import Candidate, choose_fusion, fuse
from crossface.matcher.auto.preparing import PLAIN, Choice, choose_preparations, prepared
from crossface.matcher.channels import default_channels
from crossface.matcher.heldout import Cohort, Fold
from crossface.matcher.model import Channel, condition
from crossface.matcher.store import FeatureStore
from crossface.matcher.training import Trained, cohort_of, plain_folds
from crossface.vision.features import parse_features

MAX_TEMPLATE_VALUES = 8192

# Choices are made on a sample this large; the channels are then fitted on everything.
_CHOOSING_SUBJECTS = 1000
_CHOOSING_IMAGES = 2400
_SUBJECTS_IN_ACCOUNT = 240


def train_auto(store: FeatureStore, views: tuple[str, str], features: Sequence[str]) -> Trained:
    """Choose preparations, shrinkages and weights on a store's samples, and fit the channels."""
    if store.saved:
        names, choice = list(features or store.saved.vectors), PLAIN
    else:
        names = default_channels(features)
        choice = choose_preparations(store, views, _judges(names))
    pairs = [
        (n, n) if choice == PLAIN else (prepared(n, choice[0]), prepared(n, choice[1]))
        for n in names
    ]
    store.extract({view: [pair[side] for pair in pairs] for side, view in enumerate(views)})
    store = store.take(~np.isin(np.arange(len(store.dataset)), list(store.failures)))
    cohort = cohort_of(store, views)
    raw = [_two_view_vectors(store, cohort, pair) for pair in pairs]
    width = _widest_that_fits([raw[0].shape[1], *(vectors.shape[1] for vectors in raw)])
    vectors = [condition(each, width) for each in raw]

    n_subjects = min(len(cohort.paired), _CHOOSING_SUBJECTS)
    n_images = (
        len(cohort.sides)
        if len(cohort.sides) <= _CHOOSING_IMAGES
        else _CHOOSING_IMAGES // 2 // n_subjects
    )
    rows = cohort.sample(n_subjects, n_images)
    sample = cohort.take(rows)
    weighted = choose_fusion([each[rows] for each in vectors], sample)
    channels = tuple(
        Channel(pairs[c.source], c.fit(vectors[c.source], cohort, views), weight, width)
        for c, weight in weighted
    )
    folds = fuse(weighted)
    before, after = _before_and_after(store.take(rows), sample, folds, names[0])
    choices = _choices(views, choice, names, weighted)
    return Trained(channels, sample, folds, names[0], choices, before, after)


def _judges(names: Sequence[str]) -> list[str]:
    """The features that preparations are judged on: those of the first network's single pass."""
    first = parse_features(names)[0]
    same_pass = [
        name
        for name in names
        if all((f.name, f.weights) == (first.name, first.weights) for f in parse_features([name]))
    ]
    return same_pass or list(names[:1])


def _two_view_vectors(store: FeatureStore, cohort: Cohort, features: tuple[str, str]) -> Floats:
    parts = [store.take(cohort.sides == side).vectors(features[side])[0] for side in (0, 1)]
    return np.concatenate(parts)[np.argsort(np.argsort(cohort.sides, kind="stable"))]


def _widest_that_fits(widths: Sequence[int]) -> int:
    """The largest cap on each channel's width that keeps a template within its limit."""
    caps = np.arange(1, MAX_TEMPLATE_VALUES + 1)
    return int(caps[np.minimum.outer(caps, widths).sum(axis=1) <= MAX_TEMPLATE_VALUES][-1])


def _before_and_after(
    store: FeatureStore, cohort: Cohort, folds: Sequence[Fold], plain: str
) -> tuple[CrossValidated, CrossValidated]:
    """Figures on the same held-out images. Few are used, as plain ones may need extracting."""
    rows = cohort.sample(_SUBJECTS_IN_ACCOUNT, 1)
    vectors = store.take(rows).vectors(plain)[0]
    narrowed = []
    for fold in folds:
        kept = np.isin(fold.rows, rows)
        narrowed.append(
            Fold(np.searchsorted(rows, fold.rows[kept]), fold.scores[np.ix_(kept, kept)])
        )
    shown = cohort.take(rows)
    return CrossValidated.of(shown, plain_folds(vectors, narrowed)), CrossValidated.of(
        shown, narrowed
    )


def _choices(
    views: tuple[str, str],
    choice: Choice,
    names: Sequence[str],
    weighted: Sequence[tuple[Candidate, float]],
) -> tuple[str, ...]:
    lines = [
        f"Preparation of {v}: {name}"
        for v, name in zip(views, choice, strict=True)
        if name != "plain"
    ]
    if all(candidate.shrinkage is None for candidate, _ in weighted):
        return (*lines, f"Learning didn't help, so the plain {names[0]} embedding is kept.")
    for candidate, weight in sorted(weighted, key=lambda pair: -pair[1]):
        how = "as it is" if candidate.shrinkage is None else f"shrinkage {candidate.shrinkage:.3g}"
        lines.append(f"Channel {names[candidate.source]}: weight {weight:.2f}, {how}")
    kept = {candidate.source for candidate, _ in weighted}
    if dropped := [name for source, name in enumerate(names) if source not in kept]:
        lines.append(f"Dropped, as they didn't help: {', '.join(dropped)}")
    return tuple(lines)
