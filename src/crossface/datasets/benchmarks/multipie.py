"""CMU Multi-PIE (Gross et al., 2010): `session01/multiview/001/01/05_1/001_01_01_051_07.png`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from crossface.datasets.benchmarks.listed import refuse_missing, sample_at
from crossface.datasets.dataset import Sample
from crossface.datasets.walk import Parts

_NAME = re.compile(r"(\d{3})_(\d\d)_(\d\d)_(\d{3})_(\d\d)\.\w+")
_FRONTAL_CAMERA = "051"
_FRONTAL_LIGHT = "07"


def read(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """Two frontal images a subject, in one view.

    Frontal light comes before any other, then the first recording (the neutral face) before the
    rest, then earlier visits. So a subject who came twice is seen on two days.
    """
    frontal: dict[str, list[tuple[bool, str, str, Parts]]] = defaultdict(list)
    for parts in images:
        if "multiview" in parts and (name := _NAME.fullmatch(parts[-1])):
            subject, visit, recording, camera, light = name.groups()
            choices = frontal[subject]
            if camera == _FRONTAL_CAMERA:
                choices.append((light != _FRONTAL_LIGHT, recording, visit, parts))
    missing = [f"two images {s}_*_051_*.png" for s, found in frontal.items() if len(found) < 2]
    refuse_missing(root, "Multi-PIE", missing)
    return [
        sample_at(root, choice[-1], subject, "photo")
        for subject in sorted(frontal)
        for choice in sorted(frontal[subject])[:2]
    ]
