"""Images outside the labelled pairs: choose those to learn from, and guess their subjects."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from crossface.arrays import Floats, Indices, Mask
from crossface.features.extractors import first_feature
from crossface.features.store import FeatureStore
from crossface.features.traits import Tone
from crossface.learners.projection import unit_rows
from crossface.learners.views import averaging
from crossface.model.grouping import first_of_each, link_rows, pair_up
from crossface.training.cross_validation import Roster

_MOST_UNLABELLED = _MOST_LABELLED = 2000
# A stray lies this many times nearer another view's images than its own view's.
_STRAY = 2
# A squared gap between two groups' means, against what chance gives and against their variance.
_BEYOND_CHANCE, _LARGE_GAP = 2.5, 0.2


def limit_unlabelled(store: FeatureStore) -> tuple[FeatureStore, list[str]]:
    """The store with a seeded draw of each view's unlabelled images, and a note on each draw."""
    dataset, kept, notes = store.dataset, np.ones(len(store), bool), []
    for view in dict.fromkeys(dataset.views.tolist()):
        rows = np.flatnonzero((dataset.views == view) & ~dataset.labelled)
        kept[np.random.default_rng(0).permutation(rows)[_MOST_UNLABELLED:]] = False
        if len(rows) > _MOST_UNLABELLED:
            notes.append(f"Drew {_MOST_UNLABELLED:,} of the {len(rows):,} unlabelled {view} images")
    return store.take(kept), notes


def without_strays(store: FeatureStore) -> tuple[FeatureStore, tuple[str, ...]]:
    """The store without unlabelled images that are plainly of another view, and a note on each."""
    if store.dataset.labelled.all():
        return store, ()
    drawn = limit_unlabelled(store)[0]
    dataset = drawn.dataset
    rows, usable = drawn.vectors(first_feature(store.saved) if store.saved else Tone())
    views, codes = np.unique(dataset.views, return_inverse=True)
    # Medians, since up to half of a folder may be strays.
    middles = np.array([np.median(rows[usable & (codes == c)], axis=0) for c in range(len(views))])
    spreads = np.median(np.abs(rows - middles[codes])[usable], axis=0)
    spreads += 0.2 * spreads.mean() + 1e-9
    distances = np.array([np.linalg.norm((rows - each) / spreads, axis=1) for each in middles]).T
    own, nearest = distances[np.arange(len(rows)), codes], distances.argmin(axis=1)
    are_strays = usable & ~dataset.labelled & (own > _STRAY * distances.min(axis=1))
    # Where views merely overlap, as many images lie between them.
    if np.sum(usable & (nearest != codes)) > 1.5 * are_strays.sum():
        return store, ()
    lines = (
        f"{dataset.samples[row].name} looks like {views[nearest[row]]}, not {views[codes[row]]}, "
        "and was left out"
        for row in np.flatnonzero(are_strays)
    )
    strays = set(drawn.take(are_strays).records)
    return store.take(np.array([each not in strays for each in store.records])), tuple(lines)


def guess_subjects(
    roster: Roster, embeddings: Floats, learn: Callable[[Roster], Floats], copies: Indices
) -> Roster:
    """The roster with its unlabelled samples grouped, first within views and then across them.

    Left as strangers, repeated people would pass for impostors and push every threshold up.

    Args:
        embeddings: The samples' plain vectors.
        learn: Gives their vectors in the space that is learnt from a roster.
        copies: Pairs of rows that are known to show one person, as two rows of indices.
    """
    rows = np.union1d(np.flatnonzero(roster.guessed), roster.sample(_MOST_LABELLED, 1))
    in_views = [rows[roster.codes[rows] == code] for code in range(len(roster.views))]
    links = [copies]
    for own in filter(len, in_views):
        people = link_rows(embeddings[own])
        links.append(np.array([own, own[first_of_each(people)]]))
    roster = _merged(roster, links)

    vectors, means = learn(roster), []
    for own in in_views:
        _, firsts, groups = np.unique(roster.subjects[own], return_index=True, return_inverse=True)
        means.append((own[firsts], unit_rows(averaging(groups, len(firsts)) @ vectors[own])))
    links = []
    for (probes, first), (gallery, second) in combinations(means, 2):
        i, j = pair_up(first @ second.T)
        links.append(np.array([probes[i], gallery[j]]))
    return _merged(roster, links)


def _merged(roster: Roster, links: list[Indices]) -> Roster:
    """The roster with the subjects of linked rows made one. A label is never changed."""
    first, second = roster.subjects[np.hstack(links)]
    named = roster.labelled.subjects
    kept = ~(np.isin(first, named) & np.isin(second, named))
    size = int(roster.subjects.max()) + 1
    graph = sparse.coo_array((np.ones(kept.sum()), (first[kept], second[kept])), (size, size))
    components = connected_components(graph, directed=False)[1]
    # Labelled subjects have the lowest numbers, so a group takes its label if it has one.
    lowest = first_of_each(components)
    lowest[named] = named
    return replace(roster, subjects=lowest[roster.subjects])


def unlike_the_pairs(roster: Roster, embeddings: Floats) -> Mask:
    """The samples outside the labelled pairs, in each view where they are clearly another kind.

    Such images are easy impostors beside the pairs, and would make their threshold too low.
    """
    unlike, pairs = np.zeros(len(roster), bool), np.isin(roster.subjects, roster.labelled.paired)
    views = list(roster.measurable)
    # A view without pairs needs every gallery image that there is.
    for view in [*views, roster.views[-1]] if len(views) == len(roster.views) - 1 else views:
        firsts = roster.in_view(view) & (roster.places == 0)
        ours, others = embeddings[firsts & pairs], embeddings[firsts & ~pairs]
        if len(others):
            squares = sum(len(rows) * rows.var(axis=0).sum() for rows in (ours, others))
            variance = squares / (len(ours) + len(others) - 2)
            chance = 1 / len(ours) + 1 / len(others)
            gap = np.square(ours.mean(axis=0) - others.mean(axis=0)).sum()
            if gap > variance * max(_BEYOND_CHANCE * chance, chance + _LARGE_GAP):
                unlike |= roster.in_view(view) & ~pairs
    return unlike


def describe_unpaired(roster: Roster, unlike: Mask) -> list[str]:
    """A line for each view that has images outside the labelled pairs."""
    lines = []
    for view in roster.views:
        own = roster.in_view(view)
        if n_unlike := (own & unlike).sum():
            lines.append(
                f"{n_unlike:,} unpaired {view} images are unlike the paired ones, so they only "
                "set the thresholds for images like them"
            )
        elif (guessed := own & roster.guessed).any():
            people = np.unique(roster.subjects[guessed])
            n_shared = np.isin(people, roster.subjects[~own]).sum()
            lines.append(
                f"{guessed.sum():,} unlabelled {view} images: at most about {len(people):,} "
                f"people, of whom {n_shared or 'none'} were found in another view"
            )
    return lines
