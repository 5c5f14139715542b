"""A run of `--adapt`: its settings, and the files that it resumes from. It needs no PyTorch."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from crossface.errors import InputError, MissingDependencyError, missing_extra
from crossface.features.cache import clear_cache
from crossface.features.extractors import Feature, Layer
from crossface.features.network_file import NetworkFile
from crossface.features.store import FeatureStore
from crossface.files import work_folder
from crossface.model.model import Model

_MOST_EFFORT = 100
# Adapting is suggested for a view whose images are this much more damaged than the gallery's.
_DAMAGED = 0.3
_FEWEST_SUBJECTS_TO_SUGGEST = 50
_files: ContextVar[list[Path]] = ContextVar("work_files")


@dataclass(frozen=True)
class Effort:
    """How long a network is trained for, as a multiple of the usual, and the seed."""

    amount: float = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.amount, Real) and 0 < self.amount <= _MOST_EFFORT):
            raise InputError(
                f"the effort is {self.amount}; use more than 0, and up to {_MOST_EFFORT}"
            )
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"the seed is {self.seed}; use a whole number from 0")


def network_to_adapt(store: FeatureStore, features: Sequence[Feature]) -> NetworkFile:
    """The first network among some features, if there are images and PyTorch to train it with."""
    if store.saved:
        raise InputError(f"--adapt needs images, and {store.source} holds saved features")
    networks = (each.network for each in features if isinstance(each, Layer))
    if not (network := next((each for each in networks if isinstance(each, NetworkFile)), None)):
        raise InputError(
            f"--adapt trains an ONNX network, and there is none in {', '.join(map(str, features))}"
            "; add --features sface, or leave it out"
        )
    if not find_spec("torch"):
        raise MissingDependencyError(
            f"{missing_extra('--adapt', 'adapt')}. With no GPU, save several GB by first running: "
            "pip install torch --index-url https://download.pytorch.org/whl/cpu"
        )
    return network


def suggest_adapting(model: Model) -> list[str]:
    """A line for each view that adapting is likely to help."""
    account, lines = model.account, []
    if not (account and model.view_classifier and model.gallery.embeds_with_sface):
        return []
    for view in model.views[:-1]:
        after = account.figures[view][1] if view in account.figures else None
        if after and after.tar > 0.98:
            continue
        if model.usual_damage(view) - model.usual_damage(model.views[-1]) > _DAMAGED:
            lines.append(
                f"{view} images are degraded, so --adapt is likely to help, above all with a "
                "thousand sharp photos or more; they need no labels"
            )
        elif after and after.tar < 0.9 and after.n_subjects >= _FEWEST_SUBJECTS_TO_SUGGEST:
            lines.append(f"--adapt may help {view}, by learning from its labelled pairs")
    return lines


@contextmanager
def resumable() -> Iterator[None]:
    """A block whose work files are deleted when it ends, unless it is interrupted or crashes.

    A block inside another leaves its files to that one, so an evaluation keeps its finished folds.
    """
    if _files.get(None) is not None:
        yield
        return
    token, is_over = _files.set([]), False
    try:
        yield
        is_over = True
    except InputError:
        is_over = True
        raise
    finally:
        for path in _files.get() if is_over else ():
            with suppress(OSError):
                clear_cache(path)
        _files.reset(token)


def work_file(suffix: str, settings: str, arrays: Iterable[Any] = ()) -> Path:
    """Where the current `resumable` block keeps the work that has these settings and data."""
    digest = hashlib.sha256(settings.encode())
    for array in arrays:
        digest.update(array.tobytes())
    path = work_folder() / f"{digest.hexdigest()[:32]}{suffix}"
    _files.get().append(path)
    return path
