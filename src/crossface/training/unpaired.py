"""Which images beyond the labelled pairs are learnt from, and what the user is told of them."""

import numpy as np

from crossface.arrays import Floats, Mask
from crossface.features.store import FeatureStore
from crossface.training.folds import Roster

_MOST_UNLABELLED = 2000
# A squared gap between two groups' means, against what chance gives and against their variance.
_BEYOND_CHANCE, _LARGE_GAP = 2.5, 0.2


def limit_unlabelled(store: FeatureStore) -> tuple[FeatureStore, list[str]]:
    """The store with a seeded draw of each view's unlabelled images, and a line if any are left."""
    dataset, kept, notes = store.dataset, np.ones(len(store), bool), []
    for view in dict.fromkeys(dataset.views.tolist()):
        rows = np.flatnonzero((dataset.views == view) & ~dataset.labelled)
        kept[np.random.default_rng(0).permutation(rows)[_MOST_UNLABELLED:]] = False
        if len(rows) > _MOST_UNLABELLED:
            notes.append(f"Drew {_MOST_UNLABELLED:,} of the {len(rows):,} unlabelled {view} images")
    return store.take(kept), notes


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
