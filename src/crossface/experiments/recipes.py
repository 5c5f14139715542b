"""Each paper's crop, features, PCA, solver and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from crossface.errors import unknown
from crossface.learners import LEARNERS
from crossface.training.methods import Method, Settings

BUDGET = 8


def _grid(names: str, *rows: Any) -> list[Settings]:
    return [dict(zip(names.split(), row if " " in names else [row], strict=True)) for row in rows]


# Huo et al.'s six values of σ, for features of length 1.
_SIGMAS = (2, 5, 1.5, 1, 0.5, 0.1)
_SHRINKAGES = _grid("shrinkage", 0.5, 0.8, 0.95, 1, 0.2, 0.05, 0.01, 0)
_KERNEL_SHRINKAGES = _grid(
    "sigma shrinkage", *((2, s) for s in (0.5, 0.8, 0.95, 0.99, 0.2, 0.02)), (1, 0.2), (0.5, 0.5)
)
_RIDGES = (1, 10), (1, 1), (0.3, 10), (0.1, 10), (3, 100), (10, 10)
# Only stopping early keeps the bare triplet loss from overfitting. 1,000 steps converge.
_STEPS = _grid("max_iter", 200, 1000, 100, 50, 20, 8, 3, 1)

# What each method tries under a recipe, the default first. Methods that are compared share a grid.
SPACES = {
    "pca": _grid("n_components", 0.99, None, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5),
    "kpca": _grid("sigma", *_SIGMAS, 10, 0.25),
    **dict.fromkeys(("lda", "hda", "cca", "mvda"), _SHRINKAGES),
    **dict.fromkeys(("kda", "khda", "kcca"), _KERNEL_SHRINKAGES),
    "nca": _grid("bandwidth", 0.3, 0.2, 0.15, 0.1, 0.05, 0.4, 0.5, 0.7),
    "lmnn": _grid("regularization", 0.01, 0.1, 1, 10, 0.003, 0.001, 3e-4, 1e-4),
    "csr": _grid("ridge coupling", *_RIDGES, (1, 100), (3, 1)),
    "kcsr": _grid("sigma ridge coupling", *((2, *r) for r in _RIDGES), (1, 1, 10), (0.5, 1, 10)),
    "cdfe": _grid("alpha", 0.6, 0.4, 0.8, 0.2, 1, 0.1, 0.05, 1.5),
    **dict.fromkeys(("mmcm", "mcm2l"), _STEPS),
    "kmcm2l": _grid("sigma max_iter", *((s, 200) for s in _SIGMAS), (2, 20), (2, 3)),
}


@dataclass(frozen=True)
class Recipe:
    """What a paper did. `features` and `methods` are used where the user names none.

    Attributes:
        crop: For each descriptor that names no crop of its own.
        pca: The share of the variance that a PCA keeps before each learner.
        common: Settings for every built-in method that has such a parameter.
        settings: Settings by method.
    """

    crop: str
    features: Sequence[str]
    methods: Sequence[str]
    pca: float
    common: Settings
    settings: Mapping[str, Settings] = field(default_factory=dict)

    def apply(self, method: Method) -> Method:
        """`method` as this paper sets it."""
        if method.name not in LEARNERS:
            return replace(method, budget=BUDGET)
        common = {name: value for name, value in self.common.items() if name in method.parameters}
        space = SPACES.get(method.name, method.space)
        defaults = {**common, **self.settings.get(method.name, {}), **space[0]}
        return replace(method, defaults=defaults, space=space, budget=BUDGET)


_DESCENT = {"solver": "subgradient", "n_components": 450, "mu": 0.4, "margin": 0.5}
_HUO_SETTINGS = {
    "mcm2l": {**_DESCENT, "init": "pca"},
    "mmcm": {**_DESCENT, "init": "pca"},
    "kmcm2l": {**_DESCENT, "init": "csr"},
}
_EQUAL_ANCHORS = {"anchors": "shared", "max_anchors": 2000}

RECIPES = {
    "huo2017": Recipe(
        crop="huo2017",
        features=("gray", "lbp", "gabor", "dsift", "gray+lbp+gabor+dsift"),
        methods=(
            *("pca", "lda", "kpca", "kda", "nca", "lmnn"),
            *("mmcm,focal_view=gallery", "mmcm,focal_view=probe"),
            *("csr", "kcsr", "cca", "kcca", "cdfe", "mvda", "mcm2l", "kmcm2l"),
        ),
        pca=0.99,
        common={"metric": "euclidean", "center": False, **_EQUAL_ANCHORS},
        settings=_HUO_SETTINGS,
    ),
    "dhamecha2021": Recipe(
        crop="dhamecha2021",
        features=("dsift+dsift-detected", "lcsse"),
        methods=("lda", "hda", "khda"),
        pca=0.99,
        common={"metric": "cosine", "center": False, **_EQUAL_ANCHORS},
        settings={name: {"n_components": "c-1"} for name in ("lda", "kda", "hda", "khda")},
    ),
}


def find_recipe(name: str) -> Recipe:
    """The recipe of that name."""
    if name.lower() not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return RECIPES[name.lower()]
