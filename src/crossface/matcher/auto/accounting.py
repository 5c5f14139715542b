"""What the default method tells the user: its choices, and what they gained."""

from collections.abc import Sequence

import numpy as np

from crossface.matcher.account import CrossValidated
from crossface.matcher.auto.fusion import Contender
from crossface.matcher.auto.preparing import Choice
from crossface.matcher.heldout import Cohort, ScoredFold
from crossface.matcher.store import FeatureStore
from crossface.matcher.training import plain_folds

_SUBJECTS_IN_ACCOUNT = 200


def before_and_after(
    store: FeatureStore, cohort: Cohort, folds: Sequence[ScoredFold], plain: str
) -> tuple[CrossValidated, CrossValidated]:
    """Figures on the same held-out images. Few are used, as plain ones may need extracting."""
    n_folds = _SUBJECTS_IN_ACCOUNT // len(cohort.take(folds[0].rows).paired) or 1
    folds = folds if len(cohort.paired) <= _SUBJECTS_IN_ACCOUNT else folds[:n_folds]
    rows = np.unique(np.concatenate([fold.rows for fold in folds]))
    rows = rows[cohort.take(rows).sample(len(rows), 1)]
    vectors = store.take(rows).vectors(plain)[0]
    narrowed = []
    for fold in folds:
        kept = np.isin(fold.rows, rows)
        narrowed.append(
            ScoredFold(np.searchsorted(rows, fold.rows[kept]), fold.scores[np.ix_(kept, kept)])
        )
    shown = cohort.take(rows)
    before = CrossValidated.of(shown, plain_folds(vectors, narrowed))
    return before, CrossValidated.of(shown, narrowed)


def describe_choices(
    views: tuple[str, str],
    choice: Choice,
    names: Sequence[str],
    weighted: Sequence[tuple[Contender, float]],
) -> tuple[str, ...]:
    """A line for each preparation and each channel."""
    lines = [
        f"Preparation of {v}: {name}"
        for v, name in zip(views, choice, strict=True)
        if name != "plain"
    ]
    if all(contender.shrinkage is None for contender, _ in weighted):
        return (*lines, f"Learning didn't help, so the plain {names[0]} embedding is kept.")
    for contender, weight in sorted(weighted, key=lambda pair: -pair[1]):
        how = "as it is" if contender.shrinkage is None else f"shrinkage {contender.shrinkage:.3g}"
        lines.append(f"Channel {names[contender.source]}: weight {weight:.2f}, {how}")
    kept = {contender.source for contender, _ in weighted}
    if dropped := [name for source, name in enumerate(names) if source not in kept]:
        lines.append(f"Dropped, as they didn't help: {', '.join(dropped)}")
    return tuple(lines)
