"""Check that a new face looks like the enrolled subject whose name it is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from crossface.errors import Failure, ImageError
from crossface.gallery.stored_model import StoredModel
from crossface.model.model import Model
from crossface.model.scores import score_matrix
from crossface.model.template import Template

# A face is refused if its estimated FMR against the subject is above a limit. Where training had no
# true pairs, the limits are: within one view, the same for an untrained model, and across views.
_CLEAR_FMR, _CLEAR_FMR_UNTRAINED, _CLEAR_FMR_ACROSS = 0.01, 0.03, 0.1
# Where it had some, the limit is this many times the FMR that 99% of them beat.
_MARGIN = 3
# Unrelated files often share a name, so a subject taken from a file's name has a stricter limit.
_SURE_FMR = 1e-4
FORCE_ADVICE = "enrol it under another name, or add --force if they are one person"


class MismatchError(ImageError):
    """A new face doesn't look like the enrolled subject whose name it was given."""


@dataclass(frozen=True)
class Mismatch(Failure):
    """A `MismatchError` for one image of a batch."""


def find_mismatch(
    stored: StoredModel, face: Template, enrolled: Sequence[Template], by_file_name: bool
) -> Mismatch | None:
    """Why a face can't join a subject's `enrolled` templates, or None if it can.

    Args:
        by_file_name: Whether only its file's name says that it is that subject's.
    """
    if not enrolled:  # They were erased meanwhile.
        return None
    model, subject = stored.model, enrolled[0].name
    judged = list(_scores(model, face, enrolled))
    if by_file_name:
        if all(score < model.calibration(*views).threshold(_SURE_FMR) for views, score in judged):
            reason = f"only its file's name says that it shows the enrolled {subject!r}"
            return Mismatch(face.name, f"{reason}; {FORCE_ADVICE}")
    elif judged and all(score < _lowest_plausible(model, views) for views, score in judged):
        return Mismatch(face.name, f"it doesn't look like the enrolled {subject!r}; {FORCE_ADVICE}")
    return None


def _scores(
    model: Model, face: Template, enrolled: Sequence[Template]
) -> Iterable[tuple[tuple[str, str], float]]:
    """The best score against each view that can be judged."""
    for view in {each.view for each in enrolled} if model.calibrations else ():
        views, same = (face.view, view), [each for each in enrolled if each.view == view]
        if np.isfinite(best := score_matrix(model, [face], same, views).max()):
            yield views, float(best)


def _lowest_plausible(model: Model, views: tuple[str, str]) -> float:
    """The lowest score to accept. It is lower for views whose true pairs often score low."""
    scale = model.calibration(*views)
    if scale.genuine:
        weakest = scale.fmr(np.quantile(scale.genuine, 0.01))
        return scale.threshold(float(np.clip(_MARGIN * weakest, _CLEAR_FMR, 0.5)))
    if views[0] != views[1]:
        return scale.threshold(_CLEAR_FMR_ACROSS)
    return scale.threshold(_CLEAR_FMR if model.trained else _CLEAR_FMR_UNTRAINED)
