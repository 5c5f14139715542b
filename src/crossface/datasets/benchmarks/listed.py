"""Read a benchmark's list of files, and check that the listed files exist."""

from collections.abc import Sequence
from pathlib import Path

from crossface.datasets.dataset import Sample
from crossface.datasets.views import some
from crossface.datasets.walk import Parts
from crossface.errors import InputError


def read_list(path: Path) -> list[str]:
    """The first word of each line of a benchmark's list, with forward slashes."""
    if not path.is_file():
        raise InputError(f"{path} is missing; restore it from the benchmark's archive")
    lines = path.read_text("utf-8-sig", "replace").replace("\\", "/").splitlines()
    return [line.split()[0] for line in lines if line.strip()]


def refuse_missing(root: Path, benchmark: str, missing: Sequence[str]) -> None:
    """Stop if files are missing, since figures on a subset don't compare with published ones."""
    if missing:
        raise InputError(
            f"{root}: {benchmark} lacks {some(missing, 3)}; restore what is missing, or list the "
            "images that you have in a manifest"
        )


def sample_at(root: Path, parts: Parts, subject: str, view: str) -> Sample:
    """The sample for an image below `root`."""
    return Sample("/".join(parts), root.absolute().joinpath(*parts), subject, view)
