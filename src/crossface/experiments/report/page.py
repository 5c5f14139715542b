"""The report as one self-contained HTML page, and the sentences that open it."""

import platform
import re
import shlex
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import PurePath

import crossface
from crossface.experiments import labels, text_tables
from crossface.experiments.report.panels import MAX_VIEWS, Panel, described
from crossface.experiments.results import Evaluation, Portrait, Result, worst_pairs
from crossface.html_pages import render
from crossface.metrics.figures import MIN_FALSE_MATCHES, N_DRAWS
from crossface.vision.images import encode_jpeg

_MAX_LISTED = 200
# As many columns of figures as fit a printed page beside their names.
_MAX_FIGURES = 7
# The libraries whose versions can change the figures.
_LIBRARIES = re.compile(
    "numpy|scipy|scikit-learn|numba|pillow|opencv-[\\w-]+|onnxruntime|matplotlib"
)
_MEANINGS = {
    "rank1": "the right person comes first",
    "tar_at_fmr:0.01": "true pairs that match when 1% of false ones do",
    "eer": "the equal error rate",
}


def render_page(
    evaluation: Evaluation, panels: Sequence[Panel], files: Sequence[str], images: bool
) -> str:
    """The page. `files` names the report's other files."""
    headline, figures = evaluation.main_figures, evaluation.figure_names
    differences = text_tables.difference_tables(evaluation, headline)
    if text_tables.is_grid(evaluation):
        main = text_tables.main_tables(evaluation)
        more = [text_tables.list_table(evaluation, figures, intervals=True), *differences]
    else:
        main = [text_tables.list_table(evaluation, headline, intervals=True), *differences]
        others = [name for name in figures if name not in headline]
        more = [text_tables.list_table(evaluation, others, intervals=True)] if others else []
    leaders, failed = described(evaluation), tuple(map(str, evaluation.failures))
    source = "/".join(PurePath(evaluation.source).parts[-2:])
    given = {k: _as_text(v) for k, v in evaluation.settings.items() if v not in (None, [])}
    page = render(
        "report.html",
        evaluation=evaluation,
        printable=lambda shown: [part for each in shown for part in each.parts(_MAX_FIGURES)],
        title="Score files" if evaluation.of_score_files else source,
        leaders=[_leader(result, evaluation, images) for result in leaders],
        caveats=list(caveats(evaluation)),
        train_command=shlex.join(leaders[0].train_command),
        # Failed images have a section of their own.
        warnings=[text for text in evaluation.warnings if not text.endswith(failed)],
        main=main,
        main_notes=text_tables.footnotes(evaluation, main),
        more=more + text_tables.settings_tables(evaluation),
        more_notes=text_tables.footnotes(evaluation, more),
        groups=text_tables.group_tables(evaluation),
        panels=panels,
        max_listed=_MAX_LISTED,
        command=shlex.join(evaluation.command),
        settings={"data": evaluation.source, **given, "intervals": f"{N_DRAWS:,} draws, seed 0"},
        versions=versions(),
        files=files,
    )
    return "".join(page)


def versions() -> dict[str, str]:
    """The software that the figures depend on."""
    names = sorted(set(_LIBRARIES.findall(" ".join(metadata.requires("crossface") or ()))))
    found = {name: each.version for name in names for each in metadata.distributions(name=name)}
    system = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    return {"crossface": crossface.__version__, "Python": system, **found}


def _leader(result: Result, evaluation: Evaluation, images: bool) -> dict[str, object]:
    """What the page says and shows of one of the leading results."""

    def face(portrait: Portrait) -> bytes | None:
        found = result.face(portrait.row) if result.face and portrait.row is not None else None
        return encode_jpeg(found.thumbnail()) if found else None

    genuine, impostor = worst_pairs(result, True), worst_pairs(result, False)
    scores = [pair.score for pair in genuine + impostor]
    scores += [fold.point.threshold for fold in result.folds]
    digits = 6 if evaluation.of_score_files else 4
    texts = labels.score_texts(list(map(evaluation.as_given, scores)), digits)
    return {
        "views": labels.views_text(result.views, evaluation),
        "name": labels.name_of(result, evaluation),
        "overview": overview(result, evaluation),
        "threshold": labels.threshold_text(result.folds),
        "totals": labels.mistakes_text(result),
        "n_folds": len(result.folds),
        "genuine": genuine,
        "impostor": impostor,
        "score_texts": dict(zip(scores, texts, strict=True)),
        "face": face if images else lambda _: None,
    }


def overview(result: Result, evaluation: Evaluation) -> list[str]:
    """A verdict of a few words, a paragraph on accuracy, and one on the threshold."""
    if evaluation.of_score_files:
        verdict = f"The best of {len(evaluation.results)} files:" * bool(evaluation.results[1:])
        return [verdict, _standing(result, evaluation), _file_threshold(result, evaluation)]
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
    if len(leaders) > MAX_VIEWS:
        yield f"They cover the hardest {MAX_VIEWS} of {len(leaders)} pairs of views."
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
            f"{_stated(result, figure)}, against {_value(baseline, figure)} for "
            f"{'' if sentences else 'the best untrained baseline, '}"
            f"{labels.name_of(baseline, evaluation)}: "
            f"{points} points{f' (95% interval {interval}' if bracket else ''}."
        )
    if not (effects := evaluation.effects(result)):
        return "The test subjects are too few to tell whether training helped.", " ".join(sentences)
    verdicts = [words for effect, words in ((1, "helped"), (-1, "did harm")) if effect in effects]
    verdict = " and also ".join(verdicts) or "made no clear difference"
    return f"Training {verdict}.", " ".join(sentences)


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


def _file_threshold(result: Result, evaluation: Evaluation) -> str:
    point = result.folds[0].point
    target = labels.target_text(point.fmr)
    rule = "a distance of at most" if evaluation.distances else "a score of at least"
    if point.fmr and result.folds[0].n_misses == result.folds[0].n_genuine:
        return f"{target} can't be reached: no true pair matches at that rate."
    threshold = repr(evaluation.as_given(point.threshold)).replace("-", "−")
    return f"For {target}, a match is {rule} {threshold}: {labels.mistakes_text(result)}."


def _standing(result: Result, evaluation: Evaluation) -> str:
    rates = (_stated(result, n) for n in evaluation.telling_figures(result))
    return f"With {labels.name_of(result, evaluation)}, {' and '.join(rates)}."


def _value(result: Result, figure: str) -> str:
    estimate = result.figures[figure]
    assert estimate
    return f"{labels.percent(estimate.value, labels.decimals_of(figure))}%"


def _stated(result: Result, figure: str) -> str:
    meaning = f" ({_MEANINGS[figure]})" if figure in _MEANINGS else ""
    return f"{labels.title_of(figure)}{meaning} is {_value(result, figure)}"


def _as_text(setting: object) -> object:
    if isinstance(setting, list):
        return ", ".join(map(str, setting))
    return ("yes" if setting else "no") if isinstance(setting, bool) else setting
