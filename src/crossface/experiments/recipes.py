"""Each paper's crop, features, PCA, solver and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from crossface.errors import unknown
from crossface.learners import LEARNERS
from crossface.training.methods import Method, PerTriplet, Settings


@dataclass(frozen=True)
class Recipe:
    """What a paper did. `features` and `methods` are used where the user names none.

    Attributes:
        crop: For each descriptor that names no crop of its own.
        pca: The share of the variance that a PCA keeps before each learner.
        common: Settings for every built-in method that has such a parameter.
        settings: Settings by method.
        spaces: By method, settings to tune over instead of its usual ones, the default first.
    """

    crop: str
    features: Sequence[str]
    methods: Sequence[str]
    pca: float
    common: Settings
    settings: Mapping[str, Settings] = field(default_factory=dict)
    spaces: Mapping[str, Sequence[Settings]] = field(default_factory=dict)

    def apply(self, method: Method) -> Method:
        """`method` as this paper sets it."""
        if method.name not in LEARNERS:
            return method
        common = {name: value for name, value in self.common.items() if name in method.parameters}
        first = self.spaces.get(method.name, [{}])[0]
        return replace(
            method,
            defaults={**common, **self.settings.get(method.name, {}), **first},
            space=self.spaces.get(method.name, method.space),
        )


def _steps(longest: float) -> Settings:
    # The paper's own steps suit its features' scale and its numbers of triplets, and no others.
    return {"step": PerTriplet(longest / 2), "max_step": PerTriplet(longest)}


_DESCENT = {
    "solver": "subgradient",
    "max_iter": 100,
    "n_components": 450,
    "mu": 0.4,
    "margin": None,
}
_LONGEST_STEPS = (3, 6, 1, 0.3)
_HUO_SPACES: dict[str, list[Settings]] = {
    "mcm2l": [_steps(longest) for longest in _LONGEST_STEPS],
    # MMCM sums half of the triplets, so twice the step takes it as far.
    "mmcm": [_steps(2 * longest) for longest in _LONGEST_STEPS],
    "kmcm2l": [{"sigma": sigma, **_steps(s)} for sigma in (2.0, 1.0) for s in (0.03, 0.003)],
}
_HUO_SETTINGS = {
    "mcm2l": {**_DESCENT, "init": "pca"},
    "mmcm": {**_DESCENT, "init": "pca"},
    "kmcm2l": {**_DESCENT, "init": "csr", "anchors": "own"},
}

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
        common={"metric": "euclidean", "center": False},
        settings=_HUO_SETTINGS,
        spaces=_HUO_SPACES,
    ),
    "dhamecha2021": Recipe(
        crop="dhamecha2021",
        features=("dsift+dsift-landmarks", "lcsse"),
        methods=("lda", "hda", "khda"),
        pca=0.99,
        common={"metric": "cosine", "center": False},
        settings={name: {"n_components": "c-1"} for name in ("lda", "kda", "hda", "khda")},
    ),
}


def find_recipe(name: str) -> Recipe:
    """The recipe of that name."""
    if name.lower() not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return RECIPES[name.lower()]
