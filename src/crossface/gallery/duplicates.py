"""Find one person under two names, and merge them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations, compress

import numpy as np

from crossface.errors import FORCE_ADVICE, InputError, MismatchError
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import StoredModel, provenance_of
from crossface.memory import require_memory
from crossface.model.grouping import group, odd_ones
from crossface.model.pooling import pool
from crossface.model.scoring import score_pairs
from crossface.training.cohorts import calibrated_on

# The share of subjects who may be paired with a stranger. It sets a threshold for every pair.
_FALSE_PAIRS = 0.003


@dataclass(frozen=True)
class Duplicate:
    """Two subjects who seem to be one person, and the score between their pooled templates."""

    subjects: tuple[str, str]
    score: float


def find_duplicates(stored: StoredModel) -> list[Duplicate]:
    """Group the subjects, each pooled view by view, with the gallery as its own cohort."""
    stored.matcher.threshold()  # Refuses a model that can't decide.
    require_memory(6 * stored.path.stat().st_size, "comparing the subjects", "free some memory")
    model, faces = stored.model, defaultdict(list)
    with stored.transaction() as db:
        for each in Catalog(db).templates(model.gallery):
            faces[each.name, each.view].append(each)
    pooled = [pool(model, own) if own[1:] else own[0] for _, own in sorted(faces.items())]
    model, rows = calibrated_on(model, pooled), defaultdict(list)
    for row, number in enumerate(group(model, pooled).tolist()):
        rows[number].append(row)
    every = chain(*(combinations([pooled[row] for row in own], 2) for own in rows.values()))
    pairs, views = [(a, b) for a, b in every if a.name != b.name], model.main_views
    least = model.calibration(*views).threshold(_FALSE_PAIRS / max(len(pooled), 1))
    pairs = list(compress(pairs, score_pairs(model, pairs, views)[0] >= least))
    # The scores that are reported are the model's own, as `verify` would give them.
    scores = score_pairs(stored.model, pairs, views)[0].clip(-1)
    best: dict[tuple[str, str], float] = {}
    for row in np.argsort(-scores).tolist():
        best.setdefault((pairs[row][0].name, pairs[row][1].name), float(scores[row]))
    return [Duplicate(*each) for each in best.items()]


def merge_subjects(stored: StoredModel, keep: str, others: Sequence[str], force: bool) -> int:
    """Give some subjects' images to another, in one transaction, and return how many moved."""
    if keep in others or not others:
        raise InputError(f"name the subjects other than {keep!r} to merge into them")
    model = stored.model
    with stored.transaction(write=True) as db:
        catalog = Catalog(db)
        known = catalog.templates(model.gallery, keep)
        for other in others if known and not force else ():
            # Plain vectors aren't checked, as they aren't when they are enrolled.
            theirs = [each for each in catalog.templates(model.gallery, other) if each.quality]
            if 2 * len(odd_ones(model, theirs, known)) > len(theirs):
                raise MismatchError(
                    f"{other!r} doesn't look like {keep!r}, so nothing was merged; {FORCE_ADVICE}"
                )
        n_moved = catalog.merge(keep, dict.fromkeys(others))
        stored.log.write("merge", provenance_of(db), {"subject": keep, "others": others})
    return n_moved
