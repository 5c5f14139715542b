"""Kernel heterogeneous discriminant analysis (Dhamecha et al., 2021)."""

from crossface.learners.hda import HeterogeneousDiscriminant
from crossface.learners.kernel import Kernelized


class KHDA(Kernelized, HeterogeneousDiscriminant):
    """`HDA` on a kernel feature map that is anchored on the training rows of both views.

    Unless `n_components` is given, the map holds the kernel's linear term exactly, so that few
    subjects cost no direction of the features. The model holds its anchors: training features.

    Args:
        n_components: As in `HDA`.
        shrinkage: As in `HDA`.
        center: Subtract each view's own mean, before the kernel map and after it.
        metric: `"cosine"` or `"euclidean"`.
        kernel: `"rbf"`, which is `exp(−‖x − z‖² / 2σ²)`, or `"linear"`.
        bandwidth: σ in units of the root-mean-square distance between training rows.
        sigma: σ in the features' own units. If given, it replaces `bandwidth`.
        max_anchors: With more training rows than this, that many are drawn as anchors.
        random_state: The seed of that draw.
    """

    can_keep_every_direction = True

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        shrinkage: float | str = "auto",
        center: bool = True,
        metric: str = "cosine",
        kernel: str = "rbf",
        bandwidth: float = 2.0,
        sigma: float | None = None,
        max_anchors: int = 2000,
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.center = center
        self.metric = metric
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.max_anchors = max_anchors
        self.random_state = random_state
