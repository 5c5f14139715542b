"""Format small rates and likelihood ratios as text."""

from dataclasses import dataclass
from typing import Literal

from crossface.errors import InputError

Bound = Literal["under", "at least"] | None
"""Set where a figure was clipped to what its evidence supports, and the truth lies beyond it."""


@dataclass(frozen=True, kw_only=True)
class Odds:
    """The bounds on a result's `estimated_fmr` and `likelihood_ratio`.

    Attributes:
        fmr_bound: "under" if the FMR is lower than the evidence can tell, and else None.
        ratio_bound: "under" or "at least" if the same holds for the likelihood ratio.
    """

    fmr_bound: Bound = None
    ratio_bound: Bound = None


def one_in(rate: float, bound: Bound = None) -> str:
    """Such as "1 in 12,000" or "under 1 in 50,000", to two digits."""
    return f"{bound or ''} 1 in {ratio_text(1 / rate) if rate else 'infinity'}".lstrip()


def ratio_text(ratio: float | None, bound: Bound = None) -> str:
    """A likelihood ratio to two digits, such as "0.013" or "at least 1,200"; or "" for none."""
    return "" if ratio is None else f"{bound or ''} {float(f'{ratio:.2g}'):,.15g}".lstrip()


def check_fmr(fmr: float) -> None:
    """Refuse a false match rate that isn't one."""
    if not 0 < fmr < 1:
        raise InputError(f"an FMR lies between 0 and 1, not {fmr:g}; for 0.1%, give 0.001")
