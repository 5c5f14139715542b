"""Folders laid out as `<view>/<subject>/*` or `<view>/<subject>.jpg`."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from crossface.datasets.dataset import Dataset, Sample
from crossface.datasets.manifest import SPLITS
from crossface.datasets.views import view_name
from crossface.datasets.walk import Parts
from crossface.errors import InputError
from crossface.files.tables import tidy

# Subject patterns to suggest when names nearly pair. Those that keep most of a name come first.
_PAIRING_PATTERNS = (
    *(rf"^[^-_ .]+(?:[-_ .][^-_ .]+){{{n}}}" for n in (3, 2, 1)),
    r"^[^-_ .]+",
    r"[^-_ .]+$",
    r"^\D*\d+",
    r"0*(\d+)",
)


def read_folder(
    root: Path, images: Sequence[Parts], subject_pattern: str | None, view: str | None = None
) -> Dataset:
    """The `images` below `root`. With a `view`, they are all of it, with no folder for views.

    Everything may lie under `train/` and `test/`, which then give the split.
    """
    nested = [parts for parts in images if len(parts) > 1]
    has_split = bool(nested) and all(view_name(parts[0]) in SPLITS for parts in nested)
    depth = has_split + (view is None)
    base = root.absolute()
    samples = []
    for parts in images:
        if len(parts) <= depth:
            raise InputError(
                f"{root.joinpath(*parts)} is in no view's folder; lay images out as "
                "<view>/<subject>/* or <view>/<subject>.jpg, or list them in a manifest"
            )
        name = "/".join(parts)
        label = parts[depth] if len(parts) > depth + 1 else Path(parts[depth]).stem
        subject = subject_from(label, subject_pattern, f"{root}/{name}")
        split = SPLITS[view_name(parts[0])] if has_split else ""
        its_view = view_name(parts[depth - 1]) if view is None else view
        samples.append(Sample(name, base / name, subject, its_view, split))
    return Dataset(tuple(samples), str(root))


def subject_from(label: str, pattern: str | None, file: str) -> str:
    """The part of a file's or folder's name that `pattern`, or its first group, matches."""
    if pattern is None:
        return tidy(label)
    try:
        subject = _match(pattern, label)
    except re.error as error:
        raise InputError(f"--subject-pattern isn't a regular expression: {error}") from None
    if not subject:
        raise InputError(
            f"{file}: --subject-pattern finds no subject in {label!r}; change one of them"
        )
    return subject


def _match(pattern: str, label: str) -> str:
    found = re.search(pattern, tidy(label))
    return tidy(found[min(found.re.groups, 1)] or "") if found else ""


def check_pairing(dataset: Dataset, views: tuple[str, str]) -> None:
    """Refuse names that would pair across the views if a part of them were left out."""
    first, second = (
        list(dict.fromkeys(s.subject for s in dataset.samples if s.view == view)) for view in views
    )
    n_paired = len(set(first) & set(second))
    if n_paired == min(len(first), len(second)):
        return
    found = {pattern: _near_pairs(first, second, pattern) for pattern in _PAIRING_PATTERNS}
    pattern, pairs = max(found.items(), key=lambda entry: len(entry[1]))
    if len(pairs) >= (1 if n_paired else 2):
        examples = "; ".join(f"{views[0]}/{a} and {views[1]}/{b}" for a, b in pairs[:2])
        raise InputError(
            f"{dataset.source}: names nearly pair ({examples}); to pair them, add "
            f"--subject-pattern {shlex.quote(pattern)}, or list the images in a manifest"
        )


def _near_pairs(first: Sequence[str], second: Sequence[str], pattern: str) -> list[tuple[str, str]]:
    """The names of two views that differ, and that `pattern` would make one subject."""
    ours, theirs = ({_match(pattern, name): name for name in names} for names in (first, second))
    if "" in ours or "" in theirs:
        return []
    pairs = [(name, theirs[key]) for key, name in ours.items() if key in theirs]
    pairs = [(a, b) for a, b in pairs if a.lower() != b.lower()]
    if set(first).isdisjoint(second):
        return pairs
    # Where other names pair as they are, two people may just share a first name. So one name must
    # extend the other, and the pattern must merge nobody within a view.
    merges = len(ours) < len(first) or len(theirs) < len(second)
    return [] if merges else [(a, b) for a, b in pairs if a in b or b in a]
