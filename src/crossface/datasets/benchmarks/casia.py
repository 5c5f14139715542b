"""CASIA NIR-VIS 2.0 (Li et al., 2013): `protocols/*.txt` and `s1` to `s4`."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crossface.datasets.benchmarks.listed import read_list, refuse_missing, sample_at
from crossface.datasets.dataset import Sample
from crossface.datasets.walk import Parts, natural_order
from crossface.errors import CrossfaceWarning, InputError

_LISTS = {"vis_train": "train", "nir_train": "train", "vis_gallery": "test", "nir_probe": "test"}
_LIST_NAME = re.compile(rf"(?:{'|'.join(_LISTS)})_(\d+|dev)\.txt")
_ENTRY = re.compile(r"(s\d)/(VIS|NIR)/([^/]+)/([^/]+)\.\w+", re.IGNORECASE)
_N_FOLDS = 10


def read(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """Every listed image, with its part in each fold as the groups `split_1`, ..., `split_dev`."""
    names = (_LIST_NAME.fullmatch(path.name) for path in root.glob("protocols/*.txt"))
    folds = sorted({name[1] for name in names if name}, key=natural_order)
    if not folds:
        return []
    splits: dict[Parts, dict[str, str]] = defaultdict(dict)
    for fold in folds:
        for kind, split in _LISTS.items():
            path = root / "protocols" / f"{kind}_{fold}.txt"
            for line in read_list(path):
                if not (entry := _ENTRY.fullmatch(line)):
                    raise InputError(
                        f"{path}: {line!r} isn't like s2/NIR/10153/001.bmp; correct it"
                    )
                splits[entry.groups()][f"split_{fold}"] = split
    if absent := [str(n) for n in range(1, _N_FOLDS + 1) if str(n) not in folds]:
        message = f"{root / 'protocols'} has no lists for fold {', '.join(absent)}"
        warnings.warn(message, CrossfaceWarning, stacklevel=2)

    # The lists name the full frames. The owners' crops are the same names, always as .bmp.
    cropped = "_128x128" if any(root.glob("s?/*_128x128")) else ""
    files = {"/".join(parts).rpartition(".")[0].lower(): parts for parts in images}
    samples, missing = [], []
    for (session, view, subject, stem), groups in splits.items():
        name = f"{session}/{view}{cropped}/{subject}/{stem}"
        if parts := files.get(name.lower()):
            samples.append(replace(sample_at(root, parts, subject, view.lower()), groups=groups))
        else:
            missing.append(name + (".jpg" if view == "VIS" and not cropped else ".bmp"))
    refuse_missing(root, "CASIA NIR-VIS 2.0", missing)
    return samples
