"""An evaluation as tables of text, shared by the terminal, the page, Markdown and LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from crossface.experiments import labels
from crossface.experiments.results import Evaluation, Result
from crossface.metrics.groups import ErrorCount
from crossface.metrics.intervals import MIN_SUBJECTS

_MAX_LISTED = 12


@dataclass(frozen=True)
class TextTable:
    """Rows whose first `n_labels` cells are names. `best` holds the (row, column) of winners."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int
    best: set[tuple[int, int]] = field(default_factory=set)


def terminal_tables(evaluation: Evaluation) -> list[TextTable]:
    """The few tables that a person wants at the end of a run."""
    lead = labels.lead_of(evaluation)
    if is_grid(evaluation):
        shown = [name for name in labels.headline_of(evaluation) if name.startswith("verif")]
        tables = [grid_table(evaluation, name) for name in dict.fromkeys([lead, *shown])]
    else:
        headline = labels.headline_of(evaluation)
        tables = [list_table(evaluation, headline)]
        if len(evaluation.results) <= _MAX_LISTED:
            tables += interval_tables(evaluation, headline) + difference_tables(evaluation, [lead])
    return tables + group_tables(evaluation)


def main_tables(evaluation: Evaluation) -> list[TextTable]:
    """The headline figures: one list, or a grid for each."""
    headline = labels.headline_of(evaluation)
    if is_grid(evaluation):
        return [grid_table(evaluation, name) for name in headline]
    return [list_table(evaluation, headline)]


def is_grid(evaluation: Evaluation) -> bool:
    """Whether the results are too many to list, and cross two things that a grid can show."""
    results = evaluation.results
    several_views = len({result.views for result in results}) > 1
    crossed = len({r.features for r in results}) > 1 and len({r.method for r in results}) > 1
    return len(results) > _MAX_LISTED and (several_views or crossed)


def list_table(
    evaluation: Evaluation, figures: Sequence[str], intervals: bool = False
) -> TextTable:
    """One row a result and one column a figure, with or without its interval."""
    results, names = evaluation.results, labels.labels_of(evaluation)
    n_labels = len(names[0])
    rows = [
        [*label.values(), *(_cell(result, name, intervals) for name in figures), _failed(result)]
        for label, result in zip(names, results, strict=True)
    ]
    best: set[tuple[int, int]] = set()
    if len({result.views for result in results}) == 1:
        for column, name in enumerate(figures, n_labels):
            best |= {(row, column) for row in _winners(results, name)}
    header = [*names[0], *map(labels.title_of, figures), "Failed"]
    caption = f"Results, {_units(evaluation)}"
    if any("(" in cell for row in rows for cell in row[n_labels:]):
        caption += ", with 95% intervals from resampling subjects"
    return TextTable(caption, header, rows, n_labels, best)


def grid_table(evaluation: Evaluation, figure: str) -> TextTable:
    """One figure, as the papers lay it out: view pairs by methods, or methods by features."""
    names = labels.labels_of(evaluation)
    across = "Method" if "Probe" in names[0] else "Features"
    down = [name for name in names[0] if name != across]
    columns = list(dict.fromkeys(label[across] for label in names))
    cells: dict[tuple[str, ...], dict[str, Result]] = {}
    for label, result in zip(names, evaluation.results, strict=True):
        cells.setdefault(tuple(label[name] for name in down), {})[label[across]] = result
    rows = [
        [*key, *(_cell(found[name], figure) if name in found else "" for name in columns)]
        for key, found in cells.items()
    ]
    # Methods compete with one another: along a row where they are the columns, else down one.
    contests: dict[object, dict[tuple[int, int], Result]] = {}
    for row, found in enumerate(cells.values()):
        for name, result in found.items():
            contest = contests.setdefault(row if across == "Method" else name, {})
            contest[row, len(down) + columns.index(name)] = result
    best = {
        list(contest)[winner]
        for contest in contests.values()
        for winner in _winners(list(contest.values()), figure)
    }
    caption = f"{labels.title_of(figure)}, {_units(evaluation)}"
    return TextTable(caption, [*down, *columns], rows, len(down), best)


def interval_tables(evaluation: Evaluation, figures: Sequence[str]) -> list[TextTable]:
    """The 95% intervals, if there are any."""
    cells = [
        [labels.interval_text(result.figures.get(n), labels.decimals_of(n)) for n in figures]
        for result in evaluation.results
    ]
    return _filled_only("95% intervals, from resampling subjects", evaluation, figures, cells)


def difference_tables(evaluation: Evaluation, figures: Sequence[str]) -> list[TextTable]:
    """Each result less its baseline, if there are any."""
    cells = []
    for result in evaluation.results:
        gains = evaluation.differences(result)
        cells.append(
            [labels.difference_text(gains.get(name), labels.decimals_of(name)) for name in figures]
        )
    baseline = "the baseline" if evaluation.results[0].method else "the first file"
    caption = f"Difference from {baseline}, in points (paired 95% interval)"
    return _filled_only(caption, evaluation, figures, cells)


def group_tables(evaluation: Evaluation) -> list[TextTable]:
    """For each group column, the errors of each group under the featured results."""
    header = ["Subjects", "FNMR", "95% interval", "FMR", "FMR within group"]
    return [
        TextTable(
            f"Errors by {column} for {labels.name_of(result, evaluation)}, in %, "
            f"at {labels.threshold_text(result.folds)}",
            [column, *header],
            [
                [
                    group.group or "(blank)",
                    str(group.n_subjects),
                    _counted(group.fnmr, 1),
                    labels.interval_text(group.fnmr.rate, 1),
                    _counted(group.fmr, 3),
                    _counted(group.fmr_within, 3),
                ]
                for group in groups
            ],
            n_labels=1,
        )
        for result in featured(evaluation, 4)
        for column, groups in result.groups.items()
    ]


def featured(evaluation: Evaluation, at_most: int) -> list[Result]:
    """All the results if they are few, else the best and its baseline and the runners-up."""
    if len(evaluation.results) <= at_most:
        return list(evaluation.results)
    first, *others = ranking(evaluation)
    chosen = [*dict.fromkeys([first, evaluation.baseline_of(first) or first, *others])][:at_most]
    return [result for result in evaluation.results if result in chosen]


def ranking(evaluation: Evaluation) -> list[Result]:
    """The results for the hardest pair of views, best first, with baselines last."""
    lead = labels.lead_of(evaluation)
    by_views: dict[object, list[Result]] = {}
    for result in evaluation.results:
        by_views.setdefault(result.views, []).append(result)
    return sorted(
        min(by_views.values(), key=lambda results: fmean(_merit(r, lead) for r in results)),
        key=lambda result: (result.baseline, -_merit(result, lead), -_merit(result, "eer")),
    )


def footnotes(evaluation: Evaluation, tables: Sequence[TextTable]) -> list[str]:
    """What a reader needs in order to understand these tables."""
    words = " ".join(word for table in tables for word in (table.caption, *table.header))
    notes = [note for word, note in _NOTES.items() if word in words]
    if any(result.method == "none" for result in evaluation.results):
        notes.insert(0, "none: the baseline, which compares the features without learning.")
    if any(labels.UNRESOLVED in cell for t in tables for row in t.rows for cell in row):
        notes.append(
            f"{labels.UNRESOLVED}: the data can't resolve this rate. FMR 0.1% takes 1,000 "
            f"impostor scores a fold, rank-10 a gallery of 11, and a group {MIN_SUBJECTS} subjects."
        )
    if any(fold.failure_to_acquire for result in evaluation.results for fold in result.folds):
        notes.append("Comparisons with an image that gave no template are counted as non-matches.")
    if evaluation.failures:
        notes.append(f"Failed images, training ones included: {len(evaluation.failures)}.")
    return notes


_NOTES = {
    "TAR@": "TAR@x: the true accept rate at a false match rate (FMR) of x.",
    "FNIR@": "FNIR@x: the open-set miss rate when x of the searches for strangers find someone.",
    "VR (": "VR: accuracy on balanced pairs. The best threshold is chosen on the test pairs, which "
    "flatters; the training threshold comes from out-of-fold training scores.",
}


def _units(evaluation: Evaluation) -> str:
    n_folds = max(len(result.folds) for result in evaluation.results)
    return "in %" + (f" (mean ± standard deviation of {n_folds} folds)" if n_folds > 1 else "")


def _cell(result: Result, figure: str, with_interval: bool = False) -> str:
    if figure not in result.figures:
        return ""
    estimate, decimals = result.figures[figure], labels.decimals_of(figure)
    interval = with_interval and labels.interval_text(estimate, decimals)
    return labels.value_text(estimate, decimals) + (f" ({interval})" if interval else "")


def _failed(result: Result) -> str:
    return "" if result.n_failed is None else str(result.n_failed)


def _counted(count: ErrorCount, decimals: int) -> str:
    if not count.total:
        return ""
    return f"{labels.value_text(count.rate, decimals)} ({count.errors:,}/{count.total:,})"


def _merit(result: Result, figure: str) -> float:
    estimate = result.figures.get(figure)
    if estimate is None:
        return -1
    return round(1 - estimate.value if labels.is_error_rate(figure) else estimate.value, 9)


def _winners(results: Sequence[Result], figure: str) -> list[int]:
    merits = [_merit(result, figure) for result in results]
    return [i for i, merit in enumerate(merits) if min(merits) < merit == max(merits)]


def _filled_only(
    caption: str, evaluation: Evaluation, figures: Sequence[str], cells: Sequence[Sequence[str]]
) -> list[TextTable]:
    """A table of `cells` without its empty rows and columns, or none if nothing is left."""
    names = labels.labels_of(evaluation)
    used = [i for i in range(len(figures)) if any(row[i] for row in cells)]
    rows = [
        [*label.values(), *(row[i] for i in used)]
        for label, row in zip(names, cells, strict=True)
        if any(row)
    ]
    header = [*names[0], *(labels.title_of(figures[i]) for i in used)]
    return [TextTable(caption, header, rows, len(names[0]))] if rows else []
