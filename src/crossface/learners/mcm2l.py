"""Margin-based cross-modality metric learning (Huo et al., 2017)."""

from crossface.learners.triplets.learner import TripletLearner


class MCM2L(TripletLearner):
    """Margin-based cross-modality metric learning: one linear map a view. Widths may differ.

    With `D[i, j] = ‖X[i] Wa − Y[j] Wb‖²`, the loss is μ times the sum of D over same-subject
    pairs, plus (1 − μ) times the hinge `max(0, margin + D[pair] − D[impostor])` over every
    triplet, with the focal sample in either view. Minimised alone, that loss wrecks a good
    embedding, so the default starts from `HDA` and is held near it.

    Huo et al., IEEE Trans. Cybernetics 48(6), doi:10.1109/TCYB.2017.2715660. Its settings are
    `n_components=450, solver="subgradient", init="pca", margin=None, center=False,
    metric="euclidean"`.

    Args:
        n_components: The most dimensions to keep, or `"c-1"`. None keeps all that the start has.
        mu: μ, the weight of the pairs against the triplets.
        margin: In units of the mean squared distance between strangers at the start. None is a
            margin of 1 in the features' own units.
        n_neighbors: Pair a sample only with its nearest of the same subject, as at the start.
        n_impostors: Set a sample only against its nearest impostors, as training finds them.
        init: `"hda"`, `"pca"` (both views pooled) or `"csr"`. `"auto"` is `"hda"`, unless the
            widths differ or held-out subjects show that the views' columns don't correspond.
        center: Subtract each view's own mean.
        metric: `"cosine"` or `"euclidean"`.
        solver: `"lbfgs"` minimises the regularised loss. `"subgradient"` takes `max_iter` small
            steps on the bare loss.
        regularization: The weight of `‖W − W_start‖²`, for `"lbfgs"`.
        coupling: The weight of `‖Wa − Wb‖²`, in units of `regularization`. It is dropped when the
            views' columns differ.
        step: The first subgradient step. Each later one is 1% longer.
        max_step: The longest subgradient step.
        max_iter: The most iterations.
        tol: `"lbfgs"` stops when an iteration gains less than this share of the loss.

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

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        mu: float = 0.4,
        margin: float | None = 0.25,
        n_neighbors: int | None = None,
        n_impostors: int | None = None,
        init: str = "auto",
        center: bool = True,
        metric: str = "cosine",
        solver: str = "lbfgs",
        regularization: float = 1.0,
        coupling: float = 1.0,
        step: float = 1e-9,
        max_step: float = 1e-6,
        max_iter: int = 200,
        tol: float = 1e-3,
    ) -> None:
        self.n_components = n_components
        self.mu = mu
        self.margin = margin
        self.n_neighbors = n_neighbors
        self.n_impostors = n_impostors
        self.init = init
        self.center = center
        self.metric = metric
        self.solver = solver
        self.regularization = regularization
        self.coupling = coupling
        self.step = step
        self.max_step = max_step
        self.max_iter = max_iter
        self.tol = tol
