"""Read score files in bob's and pyeer's formats, and write bob's CSV."""

import warnings
from collections.abc import Sequence
from itertools import chain, product
from pathlib import Path

import numpy as np

from crossface.arrays import Floats, Indices, Labels
from crossface.errors import CrossfaceWarning, Failure, InputError, unknown
from crossface.experiments.measurement import measure_comparisons, measure_scores, merged_groups
from crossface.experiments.results import Evaluation, FoldResult, Result, keeps_warnings
from crossface.metrics import Comparisons, Side, Verification
from crossface.metrics.figures import FMRS
from crossface.odds import check_fmr
from crossface.tables import Table, column_name, read_table, write_table

_BOB = ("probe_subject_id", "bio_ref_subject_id", "score")
# The columns of the probe's subject and image, then those of the gallery's. Older versions of bob
# call a template a reference.
_NAMED_LAYOUTS = (
    ("probe_subject_id", "probe_template_id", "bio_ref_subject_id", "bio_ref_template_id"),
    ("probe_subject_id", "probe_reference_id", "bio_ref_subject_id", "bio_ref_reference_id"),
    ("real_id", "test_label", "claimed_id", "model_label"),
)
_BARE_LAYOUTS = {4: ("2", "3", "1", ""), 5: ("3", "4", "1", "2")}


@keeps_warnings
def evaluate_score_files(
    files: Sequence[Path] = (),
    *,
    genuine: Path | None = None,
    impostor: Path | None = None,
    fmrs: Sequence[float] = FMRS,
    by: Sequence[str] = (),
    distances: bool = False,
) -> Evaluation:
    """Measure bob's score files, each against the first, and a pair of pyeer's.

    Args:
        files: Score files in any of bob's formats.
        genuine: pyeer's list of genuine scores.
        impostor: pyeer's list of impostor scores.
        fmrs: The false match rates at which to give the TAR.
        by: Group columns.
        distances: Lower values are more alike.
    """
    if (genuine is None) != (impostor is None) or not (files or genuine):
        raise InputError("give a score file, or both --genuine and --impostor")
    if genuine and by:
        raise InputError("lists of scores name no groups; leave out --by")
    for fmr in fmrs:
        check_fmr(fmr)
    by = [column_name(name) for name in by]
    folds: dict[str, FoldResult] = {}
    for path in files:
        scores = read_scores(path, by, distances)
        if isinstance(scores, Verification):
            folds[str(path)] = measure_scores(scores, fmrs)
        else:
            folds[str(path)] = measure_comparisons(scores, by, fmrs)
    if genuine and impostor:
        tables = (read_table(path, ("score",), headerless=True) for path in (genuine, impostor))
        lists = Verification(*(_scores(table, distances) for table in tables))
        folds[f"{genuine}, {impostor}"] = measure_scores(lists, fmrs)
    failed: dict[str, list[str]] = {}
    for name, fold in folds.items():
        if (auc := fold.figures["auc"]) and auc.value < 0.4:
            cure = "leave out --distances" if distances else "for distances, add --distances"
            _warn(f"{name}: impostors score above genuine pairs; check which is which, or {cure}")
        for image in sorted({image for _, image in fold.failed or ()}):
            failed.setdefault(image, []).append(name)
    compared = len(folds) > 1
    results = [
        Result(name, "", [fold], baseline=compared and i == 0)
        for i, (name, fold) in enumerate(folds.items())
    ]
    return Evaluation(
        ", ".join(folds),
        results,
        failures=[Failure(image, f"no score in {', '.join(at)}") for image, at in failed.items()],
        distances=distances,
        inputs=[*files, *filter(None, (genuine, impostor))],
        settings={"fmr": list(fmrs), "by": by, "distances": distances},
    )


def read_scores(
    path: Path, by: Sequence[str] = (), distances: bool = False
) -> Comparisons | Verification:
    """Read one of bob's score files. One that names no subjects gives a `Verification`.

    Args:
        path: CSV with bob's column names, or its two, four or five bare columns.
        by: Group columns to keep; `sex` finds `probe_sex` and `bio_ref_sex`.
        distances: Lower values are more alike, so they are negated.
    """
    table = _open(path)
    layout = _layout(table)
    scores = _scores(table, distances)
    if layout is None:
        if by:
            raise InputError(f"{path} names no subjects or groups; leave out --by")
        genuine = _labelled_genuine(table)
        _check_both_kinds(table, int(genuine.sum()), "label")
        return Verification(scores[genuine], scores[~genuine])
    probe_subject, probe_image, gallery_subject, gallery_image = layout
    of_probe = {name: _group_column(table, name) for name in by}
    of_gallery = {name: f"bio_ref_{name}" for name in by if f"bio_ref_{name}" in table.columns}
    if table.has_header and probe_image not in table.columns:
        _warn(f"{path} has no column {probe_image!r} to tell searches apart, so it gets no ranks")
    group_of = {}
    for name in by:
        columns = of_probe[name], of_gallery.get(name, of_probe[name])
        spellings = (typed for column in columns for typed in table.labels(column)[1])
        group_of[name] = merged_groups(spellings, f"{table.source}: in {name}")
    probes, probe_of = _side(
        table, probe_subject, probe_image, of_probe, group_of, merge_unnamed=False
    )
    gallery, gallery_of = _side(table, gallery_subject, gallery_image, of_gallery, group_of)
    comparisons = Comparisons(scores, probes, gallery, (probe_of, gallery_of))
    if twins := [
        (a, b)
        for a, b in merged_groups(np.union1d(probes.subjects, gallery.subjects).tolist()).items()
        if a != b
    ]:
        _warn(f"{path}: {twins[0][1]!r} and {twins[0][0]!r} are taken as two different subjects")
    _check_both_kinds(table, int(comparisons.genuine().sum()), "subject")
    n_repeats = np.count_nonzero(np.diff(np.sort(probe_of * len(gallery) + gallery_of)) == 0)
    if n_repeats and gallery_image in table.columns:
        _warn(f"{path}: {n_repeats:,} rows repeat an earlier pair, and count each time")
    return comparisons


def write_scores(path: Path, comparisons: Comparisons) -> None:
    """Write scores as bob's CSV. A failed comparison is `-inf`, so it stays a miss."""

    def described(side: Side) -> list[list[object]]:
        columns = side.names, side.subjects, *side.groups.values()
        return [list(cells) for cells in zip(*(c.tolist() for c in columns), strict=True)]

    probes, gallery = described(comparisons.probes), described(comparisons.gallery)
    listed = comparisons.pairs and zip(*comparisons.pairs, strict=True)
    pairs = ((probes[i], gallery[j]) for i, j in listed) if listed else product(probes, gallery)
    scores = chain.from_iterable(row.tolist() for row in np.atleast_2d(comparisons.scores))
    rows = ([*probe, *image, score] for (probe, image), score in zip(pairs, scores, strict=True))
    header = [
        f"{prefix}_{name}"
        for prefix, side in (("probe", comparisons.probes), ("bio_ref", comparisons.gallery))
        for name in ("template_id", "subject_id", *side.groups)
    ]
    write_table(path, [*header, "score"], rows)


def _open(path: Path) -> Table:
    # Ask for all of bob's columns first. Otherwise a header with a misnamed score column would be
    # skipped as a title.
    try:
        return read_table(path, _BOB, headerless=True)
    except InputError as error:
        try:
            return read_table(path, ("score",))
        except InputError:
            raise error from None


def _layout(table: Table) -> tuple[str, str, str, str] | None:
    """Which columns say who was compared, or None where a label says what kind of pair it is."""
    width = len(table.columns)
    if table.has_header:
        names = set(table.columns)
        if layouts := [layout for layout in _NAMED_LAYOUTS if {layout[0], layout[2]} <= names]:
            return max(layouts, key=lambda layout: (layout[1] in names, layout[3] in names))
        if "label" in table.columns:
            return None
        missing = " or ".join(repr(name) for name in _BOB if name not in table.columns)
        raise InputError(
            f"{table.source} has no column {missing}; add it, or a column 'label' of 1 and -1, or "
            "give two lists of scores with --genuine and --impostor"
        )
    if width not in (2, *_BARE_LAYOUTS):
        raise InputError(
            f"{table.source} has no header and {width} column{'s' * (width > 1)}, where bob's "
            "files have 2, 4 or 5; give two lists of scores with --genuine and --impostor"
        )
    return _BARE_LAYOUTS.get(width)


def _scores(table: Table, distances: bool) -> Floats:
    scores = table.numbers("score" if table.has_header else table.columns[-1])
    if distances:
        scores = -scores
    if len(endless := np.flatnonzero(scores == np.inf)):
        raise InputError(
            f"{table.where(int(endless[0]))}: the score is infinite; write a number, or nan for a "
            "comparison that failed"
        )
    if len(missing := np.flatnonzero(np.isnan(scores))):
        if len(missing) == len(scores):
            raise InputError(f"{table.source} has no score in any row; fill in the scores")
        # pandas saves NaN as an empty cell, but in a file with no header that is a truncated row.
        if not table.has_header and "" in (cells := table.text(table.columns[-1])):
            raise InputError(
                f"{table.where(cells.index(''))}: too few columns; complete the row, with nan for "
                "a comparison that failed"
            )
        _warn(
            f"{table.where(int(missing[0]))}: no score ({len(missing):,} such in all); each is "
            "counted as a failed comparison, and so as a non-match"
        )
        scores[missing] = -np.inf
    return scores


def _labelled_genuine(table: Table) -> Labels:
    labels = table.numbers("label" if table.has_header else "1")
    impostor = -1 if (labels == -1).any() else 0
    if len(others := np.flatnonzero((labels != 1) & (labels != impostor))):
        raise InputError(
            f"{table.where(int(others[0]))}: the label is {labels[others[0]]:g}; write 1 for a "
            "genuine pair and -1 for an impostor, and then the score"
        )
    genuine: Labels = labels == 1
    return genuine


def _group_column(table: Table, name: str) -> str:
    for column in (f"probe_{name}", name):
        if column in table.columns and table.has_header:
            return column
    known = [column.removeprefix("probe_") for column in table.columns if "probe_" in column]
    raise unknown("group column", name, known or ["the columns of a CSV file with a header"])


def _side(
    table: Table,
    subject: str,
    image: str,
    columns: dict[str, str],
    group_of: dict[str, dict[str, str]],
    merge_unnamed: bool = True,
) -> tuple[Side, Indices]:
    """The distinct images of one side, and which of them each row holds."""
    subject_of, subjects = table.labels(subject)
    if "" in subjects:
        row = int(np.argmax(subject_of == subjects.index("")))
        raise InputError(f"{table.where(row)}: a subject is blank; fill it in, or remove the row")
    if image in table.columns:
        name_of, names = table.labels(image)
        keys = name_of.astype(np.int64) * len(subjects) + subject_of
    else:
        name_of, names = subject_of, subjects
        keys = subject_of.astype(np.int64) if merge_unnamed else np.arange(len(table))
    _, first_row, image_of = np.unique(keys, return_index=True, return_inverse=True)
    values = {}
    for name, column in columns.items():
        spelling_of, spellings = table.labels(column)
        groups, codes = np.unique([group_of[name][s] for s in spellings], return_inverse=True)
        codes = codes[spelling_of]
        if len(clashes := np.flatnonzero(codes[first_row][image_of] != codes)):
            raise InputError(
                f"{table.where(int(clashes[0]))}: {column!r} differs from an earlier row of the "
                "same image; group by a column that describes the image"
            )
        values[name] = groups[codes[first_row]]
    whose, called = np.array(subjects)[subject_of[first_row]], np.array(names)[name_of[first_row]]
    return Side(whose, called, values), image_of


def _check_both_kinds(table: Table, n_genuine: int, told_by: str) -> None:
    if n_genuine in (0, len(table)):
        raise InputError(
            f"{table.source} has no {'impostor' if n_genuine else 'genuine'} comparison, and error "
            f"rates need both kinds; check the {told_by}s"
        )


def _warn(message: str) -> None:
    warnings.warn(message, CrossfaceWarning, stacklevel=2)
