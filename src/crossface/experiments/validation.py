"""Measure matchers that are trained already, at their own thresholds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossface.arrays import Pixels
from crossface.datasets import Dataset, Sample
from crossface.datasets.checks import check_leaks
from crossface.datasets.views import choose_gallery_view
from crossface.errors import Failure, InputError
from crossface.experiments.measurement import check_groups, measure_fold
from crossface.experiments.results import (
    Evaluation,
    FoldResult,
    OperatingPoint,
    Result,
    keeps_warnings,
)
from crossface.experiments.setups import distractors_of
from crossface.features.sources import Images, gather
from crossface.features.store import FeatureStore
from crossface.files.atomic import StrPath
from crossface.files.tables import column_name
from crossface.matcher import Matcher
from crossface.model.embed import embed
from crossface.model.scores import score_matrix


@keeps_warnings
def evaluate_model(
    data: StrPath | Dataset,
    matcher: Matcher,
    *,
    fmr: float = 1e-3,
    by: Sequence[str] = (),
    distractors: Images | None = None,
    gallery_view: str | None = None,
    subject_pattern: str | None = None,
) -> Evaluation:
    """Measure a matcher on labelled data: on their test rows, if they have a split.

    With one view, each subject's first image is enrolled and the others are probes. The arguments
    are those of `evaluate`.
    """
    model, by, source = matcher.model, list(map(column_name, by)), getattr(data, "source", data)
    matcher.threshold(fmr)  # Refuses a bad rate before any image is read.
    given = gather(data, model.locator, model.views, labelled=True, subject_pattern=subject_pattern)
    store = FeatureStore(tuple(given), str(source), model.locator, {}, False, {})
    check_leaks(store.dataset)
    is_split = "test" in store.dataset.splits
    store = store.take(store.dataset.labelled & ((store.dataset.splits == "test") == is_split))
    check_groups(store.dataset, by)
    views, subjects = store.dataset.views, store.dataset.subjects
    own = model.views[-1] if model.views[-1] in views else None
    enrolled = choose_gallery_view(views.tolist() or [""], gallery_view or own)
    in_gallery = views == enrolled
    if in_gallery.all():
        in_gallery = np.isin(range(len(store)), np.unique(subjects, return_index=True)[1])
    added = distractors_of(distractors, store, enrolled) if distractors else []
    store = replace(store, records=(*store.records, *added))
    in_gallery, dataset = np.append(in_gallery, [True] * len(added)) == 1, store.dataset
    gallery, sides = np.flatnonzero(in_gallery), {}
    for view in dict.fromkeys(dataset.views[~in_gallery].tolist()) or [enrolled]:
        sides[view] = probes = np.flatnonzero(~in_gallery & (dataset.views == view))
        if len(np.intersect1d(dataset.subjects[probes], dataset.subjects[gallery])) < 2:
            raise InputError(
                f"{source} has under two subjects with both a probe and a gallery image; give "
                "several people, each in two images or more under one name"
            )
    assumed = np.where(in_gallery, model.views[-1], model.views[0]).tolist()
    outcomes, results = np.fromiter(embed(model, store.records, assumed), object), []
    for view, probes in sides.items():
        pair = view or model.views[0], enrolled or model.views[-1]
        scores = score_matrix(model, outcomes[probes].tolist(), outcomes[gallery].tolist(), pair)
        point = OperatingPoint.of(matcher.threshold(fmr, *pair), fmr)
        fold = measure_fold(dataset, probes, gallery, scores, by=by, fmr=fmr, point=point)
        results.append(
            replace(result_of(matcher, fold, dataset.samples), views=pair, baseline=False)
        )
    protocol = f"{len(set(subjects)):,} {'test ' * is_split}subjects"
    protocol += f", and {len(added):,} distractors" * bool(added)
    failures = [each for each in outcomes if isinstance(each, Failure)]
    inputs = [] if isinstance(data, Dataset) else [Path(data)]
    return Evaluation(
        str(source), results, protocol, failures, inputs=inputs, settings={"fmr": fmr}
    )


def result_of(matcher: Matcher, fold: FoldResult, samples: Sequence[Sample]) -> Result:
    """A matcher's row. One that has learnt nothing is a baseline."""

    def thumbnail(row: int) -> Pixels | None:
        image, landmarks = samples[row].image, samples[row].landmarks
        return None if image is None else matcher.locate(image, landmarks).thumbnail()

    model = matcher.model
    is_plain = not (model.trained or model.cohorts)
    names = (str(model.gallery.features[0]), "none") if is_plain else ("model", "calibrated")
    return Result(
        names[0],
        model.account.method if model.account else names[1],
        [fold],
        baseline=is_plain,
        thumbnail=thumbnail,
        fingerprint=matcher.fingerprint,
    )
