"""The student part of CUFS (Wang and Tang, 2009): the `CUHK_*` archives, unpacked anyhow."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crossface.datasets.benchmarks.listed import refuse_missing, sample_at
from crossface.datasets.dataset import Sample
from crossface.datasets.walk import Parts

# The photo f-005-01 has the sketch F2-005-01-sz1. Only training sketches are renamed so.
_NAME = re.compile(r"(?P<sex>[fm]1?)(?P<train>2)?(?P<number>-\d{3}-01)(?P<sketch>-sz1)?\.\w+")


def read(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """One photo and one sketch a subject, in the owners' 88/100 split."""
    named = [(parts, name) for parts in images if (name := _NAME.fullmatch(parts[-1].lower()))]
    if not any(name["train"] or parts[0].startswith("CUHK_") for parts, name in named):
        return []
    found: dict[tuple[str, str], Parts] = {}
    training = set()
    # Where the full frames are there too, the crops come last and win.
    for parts, name in sorted(named, key=lambda pair: "cropped" in "/".join(pair[0]).lower()):
        subject = name["sex"] + name["number"]
        found["sketch" if name["sketch"] else "photo", subject] = parts
        if name["train"]:
            training.add(subject)
    subjects = sorted({subject for _, subject in found})
    wanted = [(view, subject) for view in ("photo", "sketch") for subject in subjects]
    refuse_missing(root, "CUFS", [f"the {v} of {s}" for v, s in wanted if (v, s) not in found])
    samples = [sample_at(root, found[view, subject], subject, view) for view, subject in wanted]
    if len(training) in (0, len(subjects)):
        return samples
    return [replace(s, split="train" if s.subject in training else "test") for s in samples]
