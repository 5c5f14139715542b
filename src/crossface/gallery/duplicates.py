"""Find one person under two names, and merge them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, compress

from crossface.errors import FORCE_ADVICE, InputError, MismatchError
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import provenance_of
from crossface.gallery.stored_model import StoredModel
from crossface.memory import require_memory
from crossface.model.grouping import group, odd_ones
from crossface.model.pooling import pool
from crossface.model.scores import score_pairs
from crossface.training.cohorts import calibrated_on

# The share of subjects who may be listed with a stranger. Each pair must pass this by itself.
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
    model, names, pooled = stored.model, [], []
    with stored.transaction() as db:
        everybody = Catalog(db).everybody(model.gallery)
    for name, templates in sorted(everybody.items()):
        for view in {each.view for each in templates}:
            own = [each for each in templates if each.view == view]
            names.append(name)
            pooled.append(pool(model, own) if own[1:] else own[0])
    model, rows = calibrated_on(model, pooled), defaultdict(list)
    for row, number in enumerate(group(model, pooled).tolist()):
        rows[number].append(row)
    pairs = [
        (i, j) for own in rows.values() for i, j in combinations(own, 2) if names[i] != names[j]
    ]
    views, listed = (model.views[0], model.views[-1]), [(pooled[i], pooled[j]) for i, j in pairs]
    least = model.calibration(*views).threshold(_FALSE_PAIRS / max(len(pooled), 1))
    pairs = list(compress(pairs, score_pairs(model, listed, views)[0] >= least))
    # The scores that are reported are the model's own, as `verify` would give them.
    scores, _ = score_pairs(stored.model, [(pooled[i], pooled[j]) for i, j in pairs], views)
    best: dict[tuple[str, str], float] = {}
    for score, (i, j) in sorted(zip(scores.clip(-1).tolist(), pairs, strict=True), reverse=True):
        best.setdefault((names[i], names[j]), score)
    return [Duplicate(*each) for each in best.items()]


def merge_subjects(stored: StoredModel, keep: str, others: Sequence[str], force: bool) -> int:
    """Give some subjects' images to another, in one transaction, and return how many moved."""
    if keep in others or not others:
        raise InputError(f"name the subjects other than {keep!r} to merge into them")
    model = stored.model
    with stored.transaction(write=True) as db:
        catalog = Catalog(db)
        known = catalog.templates(keep, model.gallery)
        for other in others if known and not force else ():
            # Plain vectors aren't checked, as they aren't when they are enrolled.
            theirs = [each for each in catalog.templates(other, model.gallery) if each.quality]
            if 2 * len(odd_ones(model, theirs, known)) > len(theirs):
                raise MismatchError(
                    f"{other!r} doesn't look like {keep!r}, so nothing was merged; {FORCE_ADVICE}"
                )
        n_moved = catalog.merge(keep, dict.fromkeys(others))
        stored.log.write("merge", provenance_of(db), {"subject": keep, "others": others})
    return n_moved
