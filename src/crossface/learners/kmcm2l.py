"""Kernel margin-based cross-modality metric learning (Huo et al., 2017)."""

from crossface.arrays import Floats
from crossface.learners.kernel import Kernelized
from crossface.learners.triplets.learner import TripletLearner
from crossface.learners.views import TwoViews


class KMCM2L(Kernelized, TripletLearner):
    """`MCM2L` on a kernel feature map. It takes every parameter of `MCM2L`, and those below.

    The model holds its anchors, which are training features. The paper's settings are those given
    for `MCM2L`, with `init="csr", anchors="own", sigma=0.5`.

    Args:
        kernel: `"rbf"`, which is `exp(−‖x − z‖² / 2σ²)`, or `"linear"`.
        bandwidth: σ in units of the root-mean-square distance between training rows.
        sigma: σ in the features' own units. If given, it replaces `bandwidth`.
        anchors: `"shared"` makes one map from the rows of both views. `"own"` maps each view on
            its own rows, which costs dearly with few subjects. `"auto"` shares if widths allow.
        max_anchors: With more rows than this for one map, that many are drawn as anchors.
        random_state: The seed of that draw.
    """

    can_keep_every_direction = True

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
        kernel: str = "rbf",
        bandwidth: float = 2.0,
        sigma: float | None = None,
        anchors: str = "auto",
        max_anchors: int = 1000,
        random_state: int | None = 0,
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
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.anchors = anchors
        self.max_anchors = max_anchors
        self.random_state = random_state

    def _steer(self, data: TwoViews, gradients: list[Floats]) -> list[Floats]:
        if self.solver != "subgradient":
            return gradients
        # The paper steps on the coefficients A of the kernel values. As W = ΦᵀA for the centred,
        # mapped rows Φ, such a step moves W by ΦᵀΦ times its gradient.
        mapped = [data.pooled().X] * 2 if data.comparable else [view.X for view in data]
        return [rows.T @ (rows @ G) for rows, G in zip(mapped, gradients, strict=True)]
