"""Margin-based cross-modality metric learning (Huo et al., 2017), its kernel form, and MMCM."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from crossface.arrays import Floats
from crossface.errors import unknown
from crossface.learners.descent import Descent, first_step, subgradient
from crossface.learners.held_out import Solver
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Projection
from crossface.learners.triplet_learner import Losses, TripletLearner, join, make_start
from crossface.learners.triplet_loss import TripletLoss, same_subject_pairs
from crossface.learners.views import Views


@dataclass(eq=False, repr=False, kw_only=True)
class MCM2L(TripletLearner):
    """Margin-based cross-modality metric learning: one linear map a view. Widths may differ.

    With `D[i, j] = ‖X[i] Wa − Y[j] Wb‖²`, the loss is μ times the sum of D over same-subject
    pairs, plus (1 − μ) times the hinge `max(0, margin + D[pair] − D[impostor])` over every
    triplet, with the focal sample in either view. More views add that loss for each pair of them.
    Minimised alone, the loss overfits, so the default starts from `HDA` and stays near it.

    Huo et al., IEEE Trans. Cybernetics 48(6), doi:10.1109/TCYB.2017.2715660. Its settings are
    `n_components=450, solver="subgradient", init="pca", margin=0.5, center=False,
    metric="euclidean"`.

    Args:
        n_components: The most dimensions to keep, or `"c-1"`. None keeps all that the start has.
        mu: μ, the weight of the pairs against the triplets.
        margin: In units of the mean squared distance between impostors at the start. None is a
            margin of 1 in the features' own units.
        n_neighbors: Pair each sample only with its nearest same-subject ones, found at the start.
        n_impostors: Compare each sample only with its nearest impostors, found at each iteration.
        init: `"hda"`, `"pca"` (the views pooled) or `"csr"`. `"auto"` is `"hda"`, unless the
            widths differ or held-out subjects show that the views' columns don't correspond. It
            also standardises columns of mixed scales, if those subjects clearly gain by it.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
        solver: `"lbfgs"` minimises the regularised loss. `"subgradient"` takes plain steps on
            the bare loss, and only `max_iter` keeps it from overfitting.
        regularization: The weight of `‖W − W_start‖²`, for `"lbfgs"`.
        coupling: The weight of `‖Wa − Wb‖²`, in units of `regularization`. It is dropped when the
            views' columns differ.
        step: The first subgradient step. Each later one is 1% longer. None sets it from the slope
            of the loss, so that it suits any units.
        max_step: The longest subgradient step. None halves any step that raises the loss instead.
        max_iter: The most iterations.
        tol: The solver stops when iterations gain less than this share of the loss.

    Attributes:
        n_iter_: How many iterations were made.
        loss_curve_: The objective at the start and after each iteration.

    Example:
        >>> import numpy as np
        >>> random = np.random.default_rng(0)
        >>> photos = random.normal(size=(40, 6))
        >>> X = {"photo": photos, "text": photos @ random.normal(size=(6, 9))}
        >>> y = {"photo": range(40), "text": range(40)}
        >>> MCM2L().fit(X, y).score(X, y) > 0.9
        True
    """

    n_impostors: int | None = None
    init: str = "auto"
    center: bool = True
    solver: str = "lbfgs"
    coupling: float = 1.0
    step: float | None = None
    max_step: float | None = None

    def _descend(self, data: Views, first: Sequence[Floats]) -> Descent:
        if self.solver == "lbfgs":
            return super()._descend(data, first)
        # The first step always comes from both hinge sums, so MMCM differs in its loss alone.
        step = self.step or first_step(
            self._objective(data, first, self._pair_losses(data, first, True, True)), join(first)
        )
        objective = self._objective(data, first, self._losses(data, first))
        return subgradient(objective, join(first), self.max_iter, self.tol, step, self.max_step)

    def _losses(self, data: Views, first: Sequence[Floats]) -> Losses:
        return self._pair_losses(data, first, True, True)

    def _pair_losses(self, data: Views, first: Sequence[Floats], *focal: bool) -> Losses:
        """A loss for each pair of views that share subjects. `focal` marks each side's hinges."""
        losses = {}
        for u, v in (pair for pair, n_shared in data.shared_subjects().items() if n_shared):
            a, b = data.views[u], data.views[v]
            targets = same_subject_pairs(a.subjects, b.subjects).keep(*focal)
            if self.n_neighbors:
                targets = targets.nearest(a.X @ first[u], b.X @ first[v], self.n_neighbors)
            losses[u, v] = TripletLoss(a, b, targets, self.mu, self.margin or 1, self.n_impostors)
        return losses

    def _scaling_trial_solver(self) -> Solver | None:
        def start_alone(data: Views) -> Projection:
            start = make_start(data, "auto", None, self.center)
            return data.projection(*start.stages(start.weights))

        return start_alone if self.init == "auto" else None


@dataclass(eq=False, repr=False, kw_only=True)
class KMCM2L(Kernelized, MCM2L):
    """`MCM2L` on a kernel feature map. It takes every parameter of `MCM2L`, and those below.

    The model holds its anchors, which are training features. The paper's settings are those given
    for `MCM2L`, with `init="csr", anchors="own"` and a search over `sigma`.

    Args:
        kernel: `"rbf"`, which is `exp(−‖x − z‖² / 2σ²)`, or `"linear"`.
        bandwidth: σ in units of the root-mean-square distance between training rows.
        sigma: σ in the features' own units. If given, it replaces `bandwidth`.
        anchors: `"shared"` makes one map from the rows of all views. `"own"` maps each view on
            its own rows, which needs many more subjects. `"auto"` shares if widths allow.
        max_anchors: With more rows than this for one map, that many are drawn as anchors.
        random_state: The seed of that draw.
    """

    can_keep_every_direction = True

    anchors: str = "auto"
    max_anchors: int = 1000

    def _step_direction(self, data: Views, gradients: list[Floats]) -> list[Floats]:
        if self.solver != "subgradient" or data.comparable:
            return gradients
        # The paper steps on the coefficients A of each view's own kernel values. As W = ΦᵀA for the
        # centred, mapped rows Φ, such a step moves W by ΦᵀΦ times its gradient.
        return [view.X.T @ (view.X @ G) for view, G in zip(data, gradients, strict=True)]


@dataclass(eq=False, repr=False, kw_only=True)
class MMCM(MCM2L):
    """Maximum-margin coupled mappings (Siena et al., 2013): `MCM2L` with one of its hinge sums.

    Args:
        focal_view: The view whose samples are set against impostors of the other. None is the one
            whose name sorts last.
    """

    needs_two_views = True

    focal_view: Hashable = None

    def _losses(self, data: Views, first: Sequence[Floats]) -> Losses:
        focal = data.names[1] if self.focal_view is None else self.focal_view
        if focal not in data.names:
            raise unknown("focal_view", focal, data.names)
        return self._pair_losses(data, first, focal == data.names[0], focal == data.names[1])
