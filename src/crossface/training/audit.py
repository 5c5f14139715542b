"""Find the mistakes in a training set's labels that would spoil its fit and its thresholds.

Every score here is the cosine of features centred on their view's mean, so no label affects it.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import CrossfaceWarning, InputError
from crossface.features.extractors import Feature
from crossface.features.store import FeatureStore
from crossface.learners.projection import unit_rows
from crossface.learners.views import averaging
from crossface.model.grouping import beyond_chance, first_of_each, link, standardise
from crossface.model.model import Model
from crossface.training.cross_validation import Roster
from crossface.training.methods import AUTO

_FEWEST_SUBJECTS, _MOST_SUBJECTS, _MOST_IMAGES = 10, 2000, 8
_WIDTH = 2048
# If genuine pairs' typical z-score is below this, a wrong label can't be told from a hard pair.
_WEAKEST_EVIDENCE = 2.5
# The z-score up to which a pair scores as strangers do.
_STRANGERS = 2
# A pair this many times closer than the usual true pair is one picture.
_SAME_PICTURE = 8
_NEAR_COPY = 0.8


@dataclass(frozen=True, eq=False)
class _View:
    """A probe view's images against the gallery's subjects, as z-scores among the impostors."""

    rows: Indices
    columns: Indices
    scores: Floats

    @property
    def own(self) -> Floats:
        return self.scores[np.arange(len(self.rows)), self.columns]

    @property
    def usual(self) -> tuple[float, float]:
        """The middle and spread of true pairs' scores, from the upper half, where few are wrong."""
        middle, high = np.quantile(self.own, (0.55, 0.87))
        return float(middle), max(float(high - middle), 0.8)


def audit(
    store: FeatureStore, roster: Roster, features: Sequence[Mapping[str, Feature]]
) -> tuple[FeatureStore, tuple[str, ...]]:
    """The store with its probable mistakes mended, and a line that names each.

    Args:
        features: Each candidate channel's feature in every view. The first is the plain embedding.
    """
    rows = np.flatnonzero(~roster.guessed)
    if len(roster.labelled.paired) < _FEWEST_SUBJECTS:
        return store, ()
    rows = rows[roster.labelled.sample(_MOST_SUBJECTS, _MOST_IMAGES)]
    part, roster = store.take(rows), roster.take(rows)
    matrices = [part.matrix(each, _WIDTH) for each in features]
    means = averaging(roster.codes, roster.codes.max() + 1)
    vectors = np.hstack([unit_rows(each - (means @ each)[roster.codes]) for each in matrices])
    in_gallery = np.flatnonzero(roster.in_view(roster.views[-1]))
    subjects, firsts, groups = np.unique(
        roster.subjects[in_gallery], return_index=True, return_inverse=True
    )
    people = unit_rows(averaging(groups, len(subjects)) @ vectors[in_gallery])
    names = part.dataset.subjects[in_gallery[firsts]].tolist()

    views = []
    for view in roster.views[:-1]:
        own = np.flatnonzero(roster.in_view(view) & np.isin(roster.subjects, subjects))
        if len(own) >= _FEWEST_SUBJECTS:
            columns = np.searchsorted(subjects, roster.subjects[own])
            views.append(_View(own, columns, standardise(vectors[own] @ people.T)))

    renamed: dict[str, str] = {}
    lines, dropped = [], {}
    for first, second in _duplicates(people @ people.T, views):
        renamed[names[second]] = names[first]
        lines.append(f"{names[first]} and {names[second]} seem to be one person, and were merged")
    for each in views:
        for row, rival in _mislabelled(each):
            likeness = "" if rival is None else f" (it looks like {names[rival]})"
            dropped[row] = f"seems not to show {part.dataset.subjects[row]}{likeness}"
        for row in _copies(matrices[0], roster, each.rows, in_gallery):
            dropped[row] = f"seems to be a copy of its subject's {roster.views[-1]} image"
    lines += [
        f"{part.dataset.samples[row].name} {why}, and was left out" for row, why in dropped.items()
    ]
    records = list(store.records)
    for row, record in enumerate(records):
        if name := renamed.get(record.sample.subject):
            records[row] = replace(record, sample=replace(record.sample, subject=name))
    kept = np.setdiff1d(np.arange(len(store)), rows[list(dropped)])
    return replace(store, records=tuple(records)).take(kept), tuple(lines)


def check_outcome(model: Model, source: str) -> None:
    """Stop if the labels did no better than guessing, or if the default method did harm.

    Harm from a method that the user named gives only a warning.
    """
    assert model.account is not None
    is_auto = model.account.method == AUTO
    # A user's own vectors may simply be weak, so more subjects are needed to blame the labels.
    fewest = 8 if model.locator else 25 if is_auto else math.inf
    for view, (before, after) in model.account.figures.items():
        if after.n_subjects >= fewest and before.is_chance and after.is_chance:
            raise InputError(
                f"the labels of {source} look random: {view} images match their own subjects no "
                f"better than others (EER {after.eer:.0%}); check that a name means one person in "
                "every view, or use --unpaired"
            )
        if after.is_worse_than(before):
            harm = (
                f"training did harm: for {view}, the EER of held-out subjects rose from "
                f"{before.eer:.1%} to {after.eer:.1%}; calibrate the untrained matcher instead, "
                f"or try other {'features' if is_auto else 'methods'}"
            )
            if is_auto:
                raise InputError(harm)
            warnings.warn(harm, CrossfaceWarning, stacklevel=4)


def _duplicates(cosines: Floats, views: Sequence[_View]) -> Iterator[tuple[int, int]]:
    """Pairs of subjects who seem to be one person, with the earlier subject first.

    Merging two look-alikes would lower the thresholds. So their probes must match each other's
    gallery images too, unless those are near copies.
    """
    margins = np.zeros_like(cosines)
    for view in views:
        middle, spread = view.usual
        np.add.at(margins, view.columns, view.scores - middle + 2 * spread)
    agree = (margins + margins.T > 0) | (cosines > _NEAR_COPY)
    deviates = np.where(agree, standardise(cosines), 0)
    people = link(deviates, beyond_chance(len(cosines) ** 2 / 2) + 1)
    firsts = first_of_each(people).tolist()
    return ((first, second) for second, first in enumerate(firsts) if first != second)


def _mislabelled(view: _View) -> Iterator[tuple[int, int | None]]:
    """Images that score as strangers to their subject, with the subject whom each looks like."""
    middle, spread = view.usual
    if middle < _WEAKEST_EVIDENCE:
        return
    own, best, rivals = view.own, view.scores.max(axis=1), view.scores.argmax(axis=1)
    is_strangers = own < min(middle - 2 * spread, _STRANGERS)
    # Hard true pairs score as strangers too. So an image is left out only if it matches another
    # subject beyond chance, or if the set's true pairs all score far above strangers.
    has_rival = best > beyond_chance(is_strangers.sum() * view.scores.shape[1])
    is_clear = middle - beyond_chance(len(own)) * spread > _STRANGERS
    for i in np.flatnonzero(is_strangers & (has_rival | is_clear)).tolist():
        yield int(view.rows[i]), int(rivals[i]) if has_rival[i] else None


def _copies(embeddings: Floats, roster: Roster, probes: Indices, gallery: Indices) -> list[int]:
    same = np.equal.outer(roster.subjects[probes], roster.subjects[gallery])
    distances = np.where(same, 1 - embeddings[probes] @ embeddings[gallery].T, np.inf).min(axis=1)
    # Some features put all faces close together, so a copy must also be closer than strangers get.
    among = 1 - embeddings[gallery] @ embeddings[gallery].T
    strangers = np.not_equal.outer(roster.subjects[gallery], roster.subjects[gallery])
    usual = min(np.median(distances), np.median(among.min(axis=1, where=strangers, initial=2)))
    found: list[int] = probes[_SAME_PICTURE * distances < usual].tolist()
    return found
