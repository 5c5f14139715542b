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

# Ways in which one view's names usually extend the other's, from the fewest cuts to the most.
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
        samples.append(
            Sample(name, base / name, subject, view or view_name(parts[depth - 1]), split)
        )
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
    paired = set(first) & set(second)
    if len(paired) == min(len(first), len(second)):
        return
    best: tuple[str, list[tuple[str, str]]] = ("", [])
    for pattern in _PAIRING_PATTERNS:
        keys = [{name: _match(pattern, name) for name in names} for names in (first, second)]
        if not all(all(key.values()) for key in keys):
            continue
        # A pattern must keep apart the subjects that pair already.
        if len({keys[0][name] for name in paired}) < len(paired):
            continue
        owners = [{key: name for name, key in reversed(found.items())} for found in keys]
        if paired and any(len(o) < len(k) for o, k in zip(owners, keys, strict=True)):
            continue
        pairs = [
            (owners[0][key], owners[1][key])
            for key in reversed(owners[0])
            if key in owners[1] and owners[0][key].lower() != owners[1][key].lower()
        ]
        if len(pairs) > len(best[1]):
            best = pattern, pairs
    pattern, pairs = best
    if len(pairs) >= (1 if paired else 2):
        examples = "; ".join(f"{views[0]}/{a} and {views[1]}/{b}" for a, b in pairs[:2])
        raise InputError(
            f"{dataset.source}: {len(pairs)} names nearly pair ({examples}); to pair them, add "
            f"--subject-pattern {shlex.quote(pattern)}, or list the images in a manifest"
        )
