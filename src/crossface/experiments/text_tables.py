"""An evaluation as tables of text, shared by the terminal, the page, Markdown and LaTeX."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TypeVar

from crossface.experiments import labels
from crossface.experiments.results import Evaluation, Result
from crossface.metrics.figures import MIN_SUBJECTS, ErrorCount, Estimate, Figures, GroupRates

_MAX_LISTED = 12
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class TextTable:
    """Rows whose first `n_labels` cells are names. `best` holds the (row, column) of winners."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int
    best: set[tuple[int, int]] = field(default_factory=set)

    def marked_up(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """The header and the rows, escaped, with the winners put into the format `bold`."""
        rows = [list(map(escape, row)) for row in self.rows]
        for row, column in self.best:
            rows[row][column] = bold.format(rows[row][column])
        return [list(map(escape, self.header)), *rows]

    def parts(self, n_figures: int, n_rows: int | None = None) -> "list[TextTable]":
        """Split the table evenly into parts that fit a page. Each part repeats the names."""
        names = range(self.n_labels)
        parts: list[TextTable] = []
        for rows in evenly(range(len(self.rows)), n_rows or len(self.rows)):
            for figures in evenly(range(self.n_labels, len(self.header)), n_figures):
                columns = [*names, *figures]
                header, *cells = (
                    [row[c] for c in columns]
                    for row in (self.header, *(self.rows[r] for r in rows))
                )
                best = {
                    (rows.index(r), columns.index(c))
                    for r, c in self.best & {*product(rows, columns)}
                }
                caption = self.caption + (", continued" if parts else "")
                parts.append(TextTable(caption, header, cells, self.n_labels, best))
        return parts


def evenly(items: Sequence[_Item], at_most: int) -> list[Sequence[_Item]]:
    """Split `items` into the fewest runs of up to `at_most`, of nearly equal length."""
    n = max(-(-len(items) // at_most), 1)
    return [items[-(-len(items) * i // n) : -(-len(items) * (i + 1) // n)] for i in range(n)]


def terminal_tables(evaluation: Evaluation) -> list[TextTable]:
    """The tables that are printed at the end of a run."""
    lead, is_short = evaluation.lead_figure, len(evaluation.results) <= _MAX_LISTED
    if is_grid(evaluation):
        shown = [name for name in evaluation.main_figures if name.startswith("verif")]
        tables = [grid_table(evaluation, name) for name in dict.fromkeys([lead, *shown])]
    else:
        tables = main_tables(evaluation) if is_short else main_tables(evaluation)[:1]
    if is_short or evaluation.versus:
        tables += difference_tables(evaluation, [lead])
    return tables + group_tables(evaluation)


def main_tables(evaluation: Evaluation) -> list[TextTable]:
    """The headline figures: a grid for each, or else one list and its intervals."""
    headline = evaluation.main_figures
    if is_grid(evaluation):
        return [grid_table(evaluation, name) for name in headline]
    values = {result: result.figures for result in evaluation.results}
    caption = "95% intervals, from resampling subjects"
    intervals = _filled_only(caption, evaluation, headline, values, labels.interval_text)
    return [list_table(evaluation, headline), *intervals]


def is_grid(evaluation: Evaluation) -> bool:
    """Whether the results are too many to list, and vary in two ways, such as method and view."""
    results = evaluation.results
    crossed = len({r.features for r in results}) > 1 and len({r.method for r in results}) > 1
    return len(results) > _MAX_LISTED and (len(evaluation.by_views) > 1 or crossed)


def list_table(
    evaluation: Evaluation, figures: Sequence[str], intervals: bool = False
) -> TextTable:
    """One row a result and one column a figure, with or without its interval."""

    def cells(result: Result) -> list[str]:
        failed = "" if result.n_failed is None else str(result.n_failed)
        return [*(_cell(result, name, intervals) for name in figures), failed]

    names, rows = labels.labelled_rows(evaluation, lambda result: [cells(result)])
    n_labels = len(names)
    best = {
        (evaluation.results.index(rivals[winner]), column)
        for rivals in evaluation.by_views.values()
        for column, name in enumerate(figures, n_labels)
        for winner in _winners(rivals, name)
    }
    header = [*names, *map(labels.title_of, figures), "Failed"]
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
    # The best method is marked in each row if methods are the columns, else in each column.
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


def difference_tables(evaluation: Evaluation, figures: Sequence[str]) -> list[TextTable]:
    """For each pair of views, every result minus the baseline, and minus the `versus` method."""
    tables, rivals = [], dict.fromkeys(["", evaluation.versus])
    what = "the first file" if evaluation.of_score_files else "the best untrained baseline"
    for (views, results), method in product(evaluation.by_views.items(), rivals):
        gains = {result: evaluation.differences(result, method) for result in results}
        titles: dict[str, list[str]] = {}
        for figure, result in {n: r for r in results for n in figures if n in gains[r]}.items():
            baseline = evaluation.baseline_of(result, figure, method) or result
            titles.setdefault(labels.name_of(baseline, evaluation), []).append(
                labels.title_of(figure)
            )
        named = (f"{k} for {', '.join(v)}" if len(titles) > 1 else k for k, v in titles.items())
        parts = (
            f"Difference from {method or what} ({'; '.join(named)})",
            labels.views_text(views, evaluation),
        )
        caption = f"{', '.join(filter(None, parts))}, in points, with paired 95% intervals"
        tables += _filled_only(caption, evaluation, figures, gains, labels.difference_text)
    return tables


def group_tables(evaluation: Evaluation) -> list[TextTable]:
    """For each group column, the errors of each group under each result."""

    def row(group: GroupRates) -> list[str]:
        misses = _counted(group.fnmr, 1), labels.interval_text(group.fnmr.rate, 1)
        false_matches = _counted(group.fmr, 3), _counted(group.fmr_within, 3)
        return [group.group or "(blank)", str(group.n_subjects), *misses, *false_matches]

    header, tables = ["Subjects", "FNMR", "95% interval", "FMR", "FMR within group"], []
    for result in evaluation.results:
        name = labels.full_name_of(result, evaluation)
        threshold = labels.threshold_text(result.folds)
        for column, groups in result.groups.items():
            caption = f"Errors by {column} for {name}, in %, at {threshold}"
            tables.append(TextTable(caption, [column, *header], list(map(row, groups)), 1))
    return tables


def settings_tables(evaluation: Evaluation) -> list[TextTable]:
    """The settings that each method had in each fold, if there are any."""

    def chosen(result: Result) -> list[list[str]]:
        folds: dict[str, list[str]] = {}
        for number, fold in enumerate(result.folds, 1):
            settings = ", ".join(f"{name}={value}" for name, value in fold.parameters.items())
            folds.setdefault(settings, []).append(str(number))
        return [[", ".join(numbers), settings] for settings, numbers in folds.items() if settings]

    names, rows = labels.labelled_rows(evaluation, chosen)
    header = [*names, "Folds", "Settings"]
    return [TextTable("Each method's settings", header, rows, len(header))] if rows else []


def footnotes(evaluation: Evaluation, tables: Sequence[TextTable]) -> list[str]:
    """Notes that explain the abbreviations and gaps in these tables."""
    words = " ".join(word for table in tables for word in (table.caption, *table.header))
    notes = [note for word, note in _NOTES.items() if word in words]
    if any(r.method and not (r.is_model or r.baseline) for r in evaluation.results):
        bare = dict.fromkeys(r.method for r in evaluation.results if not r.is_model)
        notes.insert(0, f"Bare scores, without a saved model's checks: {', '.join(bare)}.")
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
        which = "" if evaluation.of_score_files else ", training ones included"
        notes.append(f"Failed images{which}: {len(evaluation.failures)}.")
    return notes


_NOTES = {
    "TAR@": "TAR@x: the true accept rate at a false match rate (FMR) of x.",
    "FNIR@": "FNIR@x: the open-set miss rate when x of the searches for strangers find someone.",
    "Accuracy": "Accuracy: right answers in each fold at the other folds' best threshold, ± their "
    "standard deviation.",
    "Cllr": "Cllr: the likelihood ratios' cost, from 0% for faultless to 100% for uninformative.",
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


def _counted(count: ErrorCount, decimals: int) -> str:
    if not count.total:
        return ""
    return f"{labels.value_text(count.rate, decimals)} ({count.errors:,}/{count.total:,})"


def _winners(results: Sequence[Result], figure: str) -> list[int]:
    rates = [result.accuracy(figure) for result in results]
    return [i for i, rate in enumerate(rates) if min(rates) < rate == max(rates)]


def _filled_only(
    caption: str,
    evaluation: Evaluation,
    figures: Sequence[str],
    values: Mapping[Result, Figures],
    as_text: Callable[[Estimate | None, int], str],
) -> list[TextTable]:
    """A table without its empty rows and columns, or none if nothing is left."""
    cells = {
        r: [as_text(own.get(n), labels.decimals_of(n)) for n in figures]
        for r, own in values.items()
    }
    used = [i for i in range(len(figures)) if any(row[i] for row in cells.values())]
    kept = {result: [[row[i] for i in used]] for result, row in cells.items() if any(row)}
    names, rows = labels.labelled_rows(evaluation, lambda result: kept.get(result, []))
    header = [*names, *(labels.title_of(figures[i]) for i in used)]
    return [TextTable(caption, header, rows, len(names))] if rows else []
