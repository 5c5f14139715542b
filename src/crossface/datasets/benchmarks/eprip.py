"""e-PRIP (Mittal et al., 2014): composites of 123 AR subjects, one set an artist."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from crossface.datasets.benchmarks.listed import read_list, refuse_missing, sample_at
from crossface.datasets.dataset import Sample
from crossface.datasets.views import some, view_name
from crossface.datasets.walk import Parts, find_images
from crossface.errors import InputError

# The sets number their subjects alike and spell them differently: AR-7.png, AR_007_I.png.
_NAME = re.compile(r"AR[-_](\d{1,3})(?:[-_][a-z]+)?\.\w+", re.IGNORECASE)


def read(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """The photos and one artist's set. `root` holds both folders, or is the artist's folder."""
    lists = [read_list(path) for path in sorted(root.glob("list_*.txt"))]
    listed = [name for names in lists for name in names if _NAME.fullmatch(name)]
    present = {Path(parts[-1]).stem for parts in images}
    refuse_missing(root, "e-PRIP", [name for name in listed if Path(name).stem not in present])
    sets = _sets(root, images)
    if len(sets) == 1 and "photo" not in sets:
        for folder in root.resolve().parent.glob("[Pp]hoto*/"):
            photos = [(folder.name, *parts) for parts in find_images(folder)]
            sets = _sets(folder.parent, photos) | sets
    if len(sets) < 2:
        return []
    if len(sets) > 2:
        raise InputError(
            f"{root} holds {len(sets)} sets of e-PRIP ({some(sets)}); name one artist's folder, "
            "and keep the folder called photo beside it"
        )
    subjects = sorted({subject for samples in sets.values() for subject in samples})
    missing = [f"{s} in {view}" for view, found in sets.items() for s in subjects if s not in found]
    refuse_missing(root, "e-PRIP", missing)
    return [samples[subject] for samples in sets.values() for subject in subjects]


def _sets(root: Path, images: Sequence[Parts]) -> dict[str, dict[str, Sample]]:
    """Samples by view and subject. A view is a folder, or in a mixed folder a way of naming."""
    named = [(parts, name) for parts in images if (name := _NAME.fullmatch(parts[-1]))]
    folders = [parts[-2] if len(parts) > 1 else root.resolve().name for parts, _ in named]
    schemes = [re.sub(r"\d+", "n", Path(parts[-1]).stem) for parts, _ in named]
    mixed = len(set(zip(folders, schemes, strict=True))) > len(set(folders))
    sets: dict[str, dict[str, Sample]] = defaultdict(dict)
    for (parts, name), folder, scheme in zip(named, folders, schemes, strict=True):
        is_photo = folder.lower().startswith("photo")
        view = "photo" if is_photo else view_name(scheme if mixed else folder)
        subject = f"AR-{int(name[1]):03}"
        sets[view][subject] = sample_at(root, parts, subject, view)
    # A user's own folder can have such names too, with several images a subject.
    return sets if sum(map(len, sets.values())) == len(named) else {}
