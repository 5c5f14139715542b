"""No learning: the features as they are."""

import numpy as np

from crossface.learners.base import Learner
from crossface.learners.projection import Projection
from crossface.learners.steps import Center
from crossface.learners.views import Views


class Unlearnt(Learner):
    """Compares the features as they are: the baseline that every method should beat.

    Args:
        metric: `"cosine"` or `"euclidean"`.
    """

    needs_equal_widths = True

    def solve(self, data: Views) -> Projection:
        return data.projection(Center(np.zeros(data.width, data.dtype)), metric=self.metric)
