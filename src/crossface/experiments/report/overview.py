"""The sentences that open a report: what training gained, and what threshold to use."""

from collections.abc import Iterator

from crossface.experiments import labels
from crossface.experiments.results import Evaluation, Result
from crossface.metrics.figures import MIN_FALSE_MATCHES

_MAX_VIEWS = 4
_MEANINGS = {
    "rank1": "the right person comes first",
    "tar_at_fmr:0.01": "true pairs that match when 1% of false ones do",
    "eer": "the equal error rate",
}


def described(evaluation: Evaluation) -> list[Result]:
    """The results that the page details: the best method's, for the hardest few pairs of views."""
    leaders = evaluation.leaders
    hardest = sorted(leaders, key=lambda r: (r.accuracy(evaluation.lead_figure), r.accuracy("eer")))
    return [result for result in leaders if result in hardest[:_MAX_VIEWS]]


def overview(result: Result, evaluation: Evaluation) -> list[str]:
    """A verdict of a few words, a paragraph on accuracy, and one on the threshold."""
    if evaluation.of_score_files:
        return [*_best_file(result, evaluation), _file_threshold(result, evaluation)]
    return [*_gain(result, evaluation), " ".join(_model_threshold(result))]


def caveats(evaluation: Evaluation) -> Iterator[str]:
    """The overview's caveats, which apply to every pair of views."""
    leaders = evaluation.leaders
    folds = [fold for result in leaders for fold in result.folds]
    for name, figure in leaders[0].figures.items():
        if name.startswith("tar") and figure is None:
            rate = labels.target_text(float(name.partition(":")[2]))
            yield f"{rate} can't be reached with so few pairs of different people."
    if evaluation.of_score_files:
        yield "That threshold is read off these same scores, so check it on other people first."
        return
    if leaders[0].fingerprint:
        yield "A model keeps no names: check that it wasn't trained or calibrated on these people."
    elif not leaders[0].baseline:
        name = labels.name_of(leaders[0], evaluation)
        yield f"These figures are for {name}, on subjects that it wasn't trained on."
    rivals = evaluation.by_views[leaders[0].views]
    if (n := sum(other.baseline == leaders[0].baseline for other in rivals)) > 1:
        yield f"It is the best of {n} on those same subjects, which flatters it."
    if len(leaders) > _MAX_VIEWS:
        yield f"They cover the hardest {_MAX_VIEWS} of {len(leaders)} pairs of views."
    if folds[0].point.basis == "test":
        yield (
            "This run gives no threshold to use: its rates are taken at thresholds read off the "
            "test subjects, which don't hold for new people. Use a trained model's."
        )
    elif len(leaders[0].folds) > 1:
        yield "A threshold belongs to its model, so use the one that crossface train prints."
    if any(fold.point.basis == "extrapolated" for fold in folds):
        yield "The model saw too few people to measure that FMR, so its threshold is extrapolated."


def _gain(result: Result, evaluation: Evaluation) -> tuple[str, str]:
    if evaluation.baseline_of(result) is None:
        return "Nothing was trained." if result.baseline else "", _standing(result, evaluation)
    sentences: list[str] = []
    for figure in evaluation.telling_figures(result):
        baseline = evaluation.baseline_of(result, figure)
        if not (baseline and (gain := evaluation.differences(result).get(figure))):
            continue
        points = labels.difference_text(gain, labels.decimals_of(figure)).replace("-", "−")
        points, bracket, interval = points.partition(" (")
        sentences.append(
            f"{_title(figure)} is {_value(result, figure)}, against {_value(baseline, figure)} for "
            f"{'' if sentences else 'the best untrained baseline, '}"
            f"{labels.name_of(baseline, evaluation)}: "
            f"{points} points{f' (95% interval {interval}' if bracket else ''}."
        )
    if not (effects := evaluation.effects(result)):
        return "The test subjects are too few to tell whether training helped.", " ".join(sentences)
    verdicts = [words for effect, words in ((1, "helped"), (-1, "did harm")) if effect in effects]
    return f"Training {' and also '.join(verdicts) or 'made no clear difference'}.", " ".join(
        sentences
    )


def _model_threshold(result: Result) -> Iterator[str]:
    points = [fold.point for fold in result.folds]
    fmr, target = points[0].fmr, labels.target_text(points[0].fmr)
    if points[0].basis == "test" or fmr is None:
        return
    low, high = (f"{pick(point.threshold for point in points):.4g}" for pick in (min, max))
    if len(points) == 1:
        source = "" if result.fingerprint else ", set on the training subjects alone"
        yield f"The model's threshold for {target} is {low}{source}."
    else:
        yield (
            f"The {len(points)} folds' models set their thresholds for {target} between {low} and "
            f"{high}, on training subjects alone."
        )
    yield f"On the test subjects, {labels.mistakes_text(result)}."
    false_matches, n_impostor, *_ = labels.error_counts(result)
    if false_matches >= max(2 * fmr * n_impostor, MIN_FALSE_MATCHES):
        yield f"That FMR is {false_matches / n_impostor / fmr:.1f} times the rate asked for."
    elif fmr * n_impostor < 1:
        yield "Those pairs are too few to check so low an FMR."


def _best_file(result: Result, evaluation: Evaluation) -> tuple[str, str]:
    n_files = len(evaluation.results)
    verdict = f"The best of {n_files} files:" if n_files > 1 else ""
    return verdict, _standing(result, evaluation)


def _file_threshold(result: Result, evaluation: Evaluation) -> str:
    point = result.folds[0].point
    rule = "a distance of at most" if evaluation.distances else "a score of at least"
    if point.fmr and result.folds[0].n_misses == result.folds[0].n_genuine:
        return (
            f"{labels.target_text(point.fmr)} can't be reached: no true pair matches at that rate."
        )
    return (
        f"For {labels.target_text(point.fmr)}, a match is {rule} "
        f"{repr(evaluation.as_given(point.threshold)).replace('-', '−')}: "
        f"{labels.mistakes_text(result)}."
    )


def _standing(result: Result, evaluation: Evaluation) -> str:
    rates = (f"{_title(n)} is {_value(result, n)}" for n in evaluation.telling_figures(result))
    return f"With {labels.name_of(result, evaluation)}, {' and '.join(rates)}."


def _title(figure: str) -> str:
    meaning = _MEANINGS.get(figure)
    return labels.title_of(figure) + (f" ({meaning})" if meaning else "")


def _value(result: Result, figure: str) -> str:
    estimate = result.figures[figure]
    assert estimate
    return f"{labels.percent(estimate.value, labels.decimals_of(figure))}%"
