"""Benchmarks, read from the folders that their owners ship."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossface.arrays import Floats
from crossface.datasets.dataset import Dataset, Sample, some, view_name
from crossface.datasets.folders import Parts, find_images, natural_order
from crossface.datasets.manifest import landmark_problem
from crossface.errors import CrossfaceWarning, InputError

# CASIA NIR-VIS 2.0 (Li et al., 2013): `protocols/*.txt` and `s1` to `s4`.
_LISTS = {"vis_train": "train", "nir_train": "train", "vis_gallery": "test", "nir_probe": "test"}
_LIST_NAME = re.compile(rf"(?:{'|'.join(_LISTS)})_(\d+|dev)\.txt")
_ENTRY = re.compile(r"(s\d)/(VIS|NIR)/([^/]+)/([^/]+)\.\w+", re.IGNORECASE)
_N_FOLDS = 10
# The student part of CUFS (Wang and Tang, 2009): the `CUHK_*` archives, unpacked anyhow.
# The photo f-005-01 has the sketch F2-005-01-sz1. Only training sketches are renamed so.
_CUFS_NAME = re.compile(r"(?P<sex>[fm]1?)(?P<train>2)?(?P<number>-\d{3}-01)(?P<sketch>-sz1)?\.\w+")
# CUFSF (Zhang et al., 2011): its sketches, points and list, and the FERET photos that it lists.
# e-PRIP (Mittal et al., 2014): composites of 123 AR subjects, one set an artist.
# The sets number their subjects alike and spell them differently: AR-7.png, AR_007_I.png.
_EPRIP_NAME = re.compile(r"AR[-_](\d{1,3})(?:[-_][a-z]+)?\.\w+", re.IGNORECASE)
# CMU Multi-PIE (Gross et al., 2010): `session01/multiview/001/01/05_1/001_01_01_051_07.png`.
_MULTIPIE_NAME = re.compile(r"(\d{3})_(\d\d)_(\d\d)_(\d{3})_(\d\d)\.\w+")
_FRONTAL_CAMERA = "051"
_FRONTAL_LIGHT = "07"


def read_benchmark(root: Path, images: Sequence[Parts]) -> Dataset | None:
    """The benchmark in a folder, or None if it holds none."""
    # Each reader gives no samples if the folder isn't its benchmark.
    for read in (_read_casia, _read_cufsf, _read_cufs, _read_eprip, _read_multipie):
        if samples := read(root, images):
            return Dataset(tuple(samples), str(root))
    return None


def _read_casia(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """Every listed image, with its part in each fold as the groups `split_1`, ..., `split_dev`."""
    names = (_LIST_NAME.fullmatch(path.name) for path in root.glob("protocols/*.txt"))
    folds = sorted({name[1] for name in names if name}, key=natural_order)
    if not folds:
        return []
    splits: dict[Parts, dict[str, str]] = defaultdict(dict)
    for fold in folds:
        for kind, split in _LISTS.items():
            path = root / "protocols" / f"{kind}_{fold}.txt"
            for line in _read_list(path):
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
            samples.append(replace(_sample_at(root, parts, subject, view.lower()), groups=groups))
        else:
            missing.append(name + (".jpg" if view == "VIS" and not cropped else ".bmp"))
    _refuse_missing(root, "CASIA NIR-VIS 2.0", missing)
    return samples


def _read_cufs(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """One photo and one sketch a subject, in the owners' 88/100 split."""
    named = [(parts, name) for parts in images if (name := _CUFS_NAME.fullmatch(parts[-1].lower()))]
    if not any(name["train"] or parts[0].startswith("CUHK_") for parts, name in named):
        return []
    found: dict[tuple[str, str], Parts] = {}
    training = set()
    # Where the full frames are there too, the crops come last and win.
    for parts, name in sorted(named, key=lambda pair: not _is_original(pair[0])):
        subject = name["sex"] + name["number"]
        found["sketch" if name["sketch"] else "photo", subject] = parts
        if name["train"]:
            training.add(subject)
    subjects = sorted({subject for _, subject in found})
    wanted = [(view, subject) for view in ("photo", "sketch") for subject in subjects]
    _refuse_missing(root, "CUFS", [f"the {v} of {s}" for v, s in wanted if (v, s) not in found])
    samples = [_sample_at(root, found[view, subject], subject, view) for view, subject in wanted]
    if len(training) in (0, len(subjects)):
        return samples
    return [replace(s, split="train" if s.subject in training else "test") for s in samples]


def _read_cufsf(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """One photo and one sketch a subject, with the owners' landmarks where they apply."""
    listing = root / "feret_filenames.txt"
    if not listing.is_file():
        return []
    # The points were marked on the originals, so those come last and win.
    files = {Path(parts[-1]).stem: parts for parts in sorted(images, key=_is_original)}
    photos = _read_list(listing)
    samples, missing = [], []
    for view, names in (("photo", photos), ("sketch", [f"{name[:5]}.jpg" for name in photos])):
        points = {path.name[:5]: path for path in root.glob(f"{view}_points/**/*.3pts")}
        for name in names:
            subject = name[:5]
            if not (parts := files.get(Path(name).stem)):
                missing.append(f"the {view} {name}")
                continue
            marked = subject in points and _is_original(parts)
            landmarks = _read_points(points[subject]) if marked else None
            samples.append(replace(_sample_at(root, parts, subject, view), landmarks=landmarks))
    _refuse_missing(root, "CUFSF", missing)
    return samples


def _is_original(parts: Parts) -> bool:
    return "cropped" not in "/".join(parts).lower()


def _read_points(path: Path) -> Floats:
    try:
        points = np.array(path.read_text().split(), dtype=float).reshape(3, 2)
    except ValueError:
        raise InputError(f"{path} isn't three lines of 'x y'; restore or remove it") from None
    if problem := landmark_problem(points):
        raise InputError(f"{path}: {problem}")
    return points


def _read_eprip(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """The photos and one artist's set. `root` holds both folders, or is the artist's folder."""
    lists = [_read_list(path) for path in sorted(root.glob("list_*.txt"))]
    listed = [name for names in lists for name in names if _EPRIP_NAME.fullmatch(name)]
    present = {Path(parts[-1]).stem for parts in images}
    _refuse_missing(root, "e-PRIP", [name for name in listed if Path(name).stem not in present])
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
    _refuse_missing(root, "e-PRIP", missing)
    return [samples[subject] for samples in sets.values() for subject in subjects]


def _sets(root: Path, images: Sequence[Parts]) -> dict[str, dict[str, Sample]]:
    """Samples by view and subject. A view is a folder, or in a mixed folder a way of naming."""
    named = [(parts, name) for parts in images if (name := _EPRIP_NAME.fullmatch(parts[-1]))]
    folders = [parts[-2] if len(parts) > 1 else root.resolve().name for parts, _ in named]
    schemes = [re.sub(r"\d+", "n", Path(parts[-1]).stem) for parts, _ in named]
    mixed = len(set(zip(folders, schemes, strict=True))) > len(set(folders))
    sets: dict[str, dict[str, Sample]] = defaultdict(dict)
    for (parts, name), folder, scheme in zip(named, folders, schemes, strict=True):
        is_photo = folder.lower().startswith("photo")
        view = "photo" if is_photo else view_name(scheme if mixed else folder)
        subject = f"AR-{int(name[1]):03}"
        sets[view][subject] = _sample_at(root, parts, subject, view)
    # A user's own folder can have such names too, with several images a subject.
    return sets if sum(map(len, sets.values())) == len(named) else {}


def _read_multipie(root: Path, images: Sequence[Parts]) -> list[Sample]:
    """Two frontal images a subject, in one view.

    Frontal light comes before any other, then the first recording (the neutral face) before the
    rest, then earlier visits. So a subject who came twice is seen on two days.
    """
    frontal: dict[str, list[tuple[bool, str, str, Parts]]] = defaultdict(list)
    for parts in images:
        if "multiview" in parts and (name := _MULTIPIE_NAME.fullmatch(parts[-1])):
            subject, visit, recording, camera, light = name.groups()
            choices = frontal[subject]
            if camera == _FRONTAL_CAMERA:
                choices.append((light != _FRONTAL_LIGHT, recording, visit, parts))
    missing = [f"two images {s}_*_051_*.png" for s, found in frontal.items() if len(found) < 2]
    _refuse_missing(root, "Multi-PIE", missing)
    return [
        _sample_at(root, choice[-1], subject, "photo")
        for subject in sorted(frontal)
        for choice in sorted(frontal[subject])[:2]
    ]


def _read_list(path: Path) -> list[str]:
    """The first word of each line of a benchmark's list, with forward slashes."""
    if not path.is_file():
        raise InputError(f"{path} is missing; restore it from the benchmark's archive")
    lines = path.read_text("utf-8-sig", "replace").replace("\\", "/").splitlines()
    return [line.split()[0] for line in lines if line.strip()]


def _refuse_missing(root: Path, benchmark: str, missing: Sequence[str]) -> None:
    """Stop if files are missing, since figures on a subset don't compare with published ones."""
    if missing:
        raise InputError(
            f"{root}: {benchmark} lacks {some(missing, 3)}; restore what is missing, or list the "
            "images that you have in a manifest"
        )


def _sample_at(root: Path, parts: Parts, subject: str, view: str) -> Sample:
    """The sample for an image below `root`."""
    return Sample("/".join(parts), root.absolute().joinpath(*parts), subject, view)
