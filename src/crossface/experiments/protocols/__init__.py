"""Every protocol by name: how it splits the subjects, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from crossface.datasets import Dataset
from crossface.errors import unknown
from crossface.experiments.protocols import splits


@dataclass(frozen=True)
class Protocol:
    """A way to measure.

    Attributes:
        split: Makes the folds from the data, the gallery's view and a seed.
        headline: The figures that its table shows. Empty means the usual ones.
        sizes: If it makes its own views, their sizes in pixels, largest first.
    """

    split: Callable[[Dataset, str, int], splits.Plan]
    headline: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def balanced_pairs(self) -> bool:
        """Whether it reports accuracy on as many impostor pairs as genuine ones."""
        return "verification_rate" in self.headline


_VERIFICATION = ("verification_rate_best", "verification_rate", "auc")

PROTOCOLS = {
    "default": Protocol(splits.as_given),
    "folds": Protocol(partial(splits.disjoint_folds, n_folds=5)),
    "nju-id": Protocol(partial(splits.disjoint_folds, n_folds=10), _VERIFICATION),
    "cufsf": Protocol(partial(splits.random_splits, n_splits=10, share=1 / 2), _VERIFICATION),
    "casia": Protocol(splits.casia, ("rank1", "rank10", "tar_at_fmr:0.001")),
    "cross-resolution": Protocol(
        partial(splits.random_splits, n_splits=1, share=100 / 337),
        ("rank1",),
        sizes=(216, 72, 48, 32, 24, 16),
    ),
    "e-prip": Protocol(
        partial(splits.random_splits, n_splits=5, share=48 / 123), ("rank10", "rank1")
    ),
}


def find_protocol(name: str) -> Protocol:
    """The protocol that `name` means, in any case, with or without its hyphen."""
    for known, protocol in PROTOCOLS.items():
        if known.replace("-", "") == name.lower().replace("-", ""):
            return protocol
    raise unknown("protocol", name, PROTOCOLS)
