"""The tables and verdicts of docs/papers.md: `python -m benchmarks.papers [EXPERIMENT]...`."""

import os
import sys
import warnings
from collections import Counter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import real_data
from crossface.experiments import evaluate
from crossface.experiments.recipes import RECIPES

STARTS = ["mcm2l,max_iter=0", "kmcm2l,max_iter=0"]
HUO = [*RECIPES["huo2017"].methods, *STARTS]
ONE_TERM = ["mcm2l,mu=0", "mcm2l,mu=1"]
MMCM = [name for name in HUO if name.startswith("mmcm")]
DSIFT, LCSSE = RECIPES["dhamecha2021"].features
METRICS = {"metric": ["cosine", "euclidean"]}
# A gain in fewer probes can have an interval above 0, yet could not pass a sign test.
LEAST_PROBES = 6

# Mean verification rates over the five features on CUFSF, and rank-1 on CASIA: Tables III and IV.
PUBLISHED = {
    "mcm2l": (92.5, 73.9),
    "kmcm2l": (93.0, 76.0),
    "pca": (75.8, 24.5),
    "lda": (70.6, 31.2),
    "kda": (91.0, 65.5),
    "lmnn": (91.1, 31.4),
    "csr": (90.9, 65.5),
    "kcsr": (91.7, 67.8),
    "cca": (85.6, 29.5),
    "kcca": (83.1, 34.2),
    "cdfe": (87.9, 31.1),
    "mvda": (88.7, 38.6),
    **dict.fromkeys(MMCM, (91.5, 64.9)),
}
HUO_CLAIMS = [
    *(("mcm2l", other) for other in (*MMCM, "pca", "lda", "lmnn", "csr", "cca", "cdfe", "mvda")),
    *(("kmcm2l", other) for other in ("mcm2l", "kda", "kcsr", "kcca")),
]


def run(name, recipe, features=None, methods=None, **options):
    data = real_data() / name
    options |= {"recipe": recipe, "cache": True, "keep_scores": False}
    return list(evaluate(data, features, methods, **options).results)


def pick(results, method=None, features=None, metric=None, views=None):
    return [
        result
        for result in results
        if method in (None, result.method)
        and features in (None, result.features)
        and metric in (None, result.sweep.get("metric"))
        and views in (None, result.views)
    ]


def print_table(results, figure, row, column):
    cells = {}
    for result in results:
        cells.setdefault(row(result), {})[column(result)] = result.figures[figure]
    columns = list(dict.fromkeys(map(column, results)))
    print(f"\n| {figure} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, own in cells.items():
        shown = (
            f"{100 * e.value:.1f}" + (f" ± {100 * e.deviation:.1f}" if e.deviation else "")
            for e in map(own.get, columns)
        )
        print(f"| {name} | {' | '.join(shown)} |")
    print()


def judge(claim, better, worse, figure="rank1", published=None, testable=True):
    """The mean gain in points, paired by subject, against the paper's gain or else one point."""
    sign = -100 if figure == "eer" else 100
    gains = [a.figures[figure] - b.figures[figure] for a, b in zip(better, worse, strict=True)]
    gain = sign * np.mean([each.value for each in gains])
    draws = sign * np.mean([each.draws for each in gains], axis=0)
    low, high = np.quantile(draws, [0.025, 0.975])
    n_probes = sum(len(fold.rows[0]) for result in better for fold in result.folds)
    is_clear = low > 0 and gain / 100 * n_probes > LEAST_PROBES - 0.5
    bar = 1 if published is None else published
    verdict = "borne out" if is_clear else "not borne out" if high < bar else "not testable"
    verdict = verdict if testable else "not testable"
    paper = "" if published is None else f"{published:+.1f}"
    print(f"| {claim} | {paper} | {gain:+.1f} ({low:+.1f} to {high:+.1f}) | {verdict} |")


def judge_huo(results, one_term, figure, table):
    for ours, theirs in HUO_CLAIMS:
        gain = PUBLISHED[ours][table] - PUBLISHED[theirs][table]
        judge(f"{ours} > {theirs}", pick(results, ours), pick(results, theirs), figure, gain)
    for name in ONE_TERM:
        both = pick(results, "mcm2l", one_term[0].features)
        judge(f"mcm2l > {name}", both, pick(one_term, name), figure)
    for name in "mcm2l", *MMCM, "lmnn", "nca", "kmcm2l":
        start = STARTS[name == "kmcm2l"]
        judge(f"{name} > its start", pick(results, name), pick(results, start), figure)
    print_choices(results)


def judge_dhamecha(results, features, metric=None, one_image=False):
    for name in features:
        for ours, theirs in ("hda", "none"), ("hda", "lda"), ("khda", "hda"):
            sides = (pick(results, method, name, metric) for method in (ours, theirs))
            # With one image a view, HDA's S_W is twice LDA's.
            testable = not (one_image and theirs == "lda")
            judge(f"{name}: {ours} > {theirs}", *sides, testable=testable)
        if metric:
            sides = (pick(results, "hda", name, each) for each in METRICS["metric"])
            judge(f"{name}: hda, cosine > euclidean", *sides)
    judge("hda: lcsse > dsift", *(pick(results, "hda", f, metric) for f in (LCSSE, DSIFT)))
    print_choices(results)


def print_choices(results):
    """What tuning chose and how often, which shows whether a grid holds its best value."""
    tuned = ("shrinkage", "sigma", "bandwidth", "regularization", "ridge", "alpha", "max_iter")
    print()
    for method in dict.fromkeys(result.method for result in results):
        folds = [fold.parameters for result in pick(results, method) for fold in result.folds]
        for name in (name for name in tuned if name in folds[0]):
            print(method, name, sorted(Counter(fold[name] for fold in folds).items()))


def huo_cufs():
    results = run("cufs", "huo2017", None, HUO, protocol="cufsf")
    one_term = run("cufs", "huo2017", "dsift", ONE_TERM, protocol="cufsf")
    print_table(results, "verification_rate_best", lambda r: r.method, lambda r: r.features)
    joined = RECIPES["huo2017"].features[-1]
    for ours, theirs, gain in ("dsift", "gray", 18.8), (joined, "dsift", 1.3):
        sides = (pick(results, "mcm2l", name) for name in (ours, theirs))
        judge(f"mcm2l: {ours} > {theirs}", *sides, "eer", gain)
    judge_huo(results, one_term, "eer", table=0)


def huo_caricature():
    results = run("caricature", "huo2017", "sface", HUO + ONE_TERM)
    print_table(results, "rank1", lambda r: r.method, lambda r: r.features)
    judge_huo(results, results, "rank1", table=1)


def dhamecha_orl():
    results = run("orl", "dhamecha2021", protocol="cross-resolution")
    print_table(results, "rank1", lambda r: str(r.views), lambda r: f"{r.features} {r.method}")
    sides = (pick(results, "hda", views=(size, "216")) for size in ("72", "16"))
    judge("hda: 72 px probes > 16 px", *sides)
    judge_dhamecha(results, [DSIFT, LCSSE])


def dhamecha(name, features, **options):
    results = run(name, "dhamecha2021", features, sweep=METRICS, **options)
    print_table(results, "rank1", lambda r: f"{r.features} {r.sweep['metric']}", lambda r: r.method)
    judge_dhamecha(results, features, "cosine", one_image=name == "cufs")


def defaults_caricature():
    methods = ["lda", "hda", "khda", "mmcm", "mcm2l", "kmcm2l"]
    results = run("caricature", None, "sface", methods, tune=False)
    print_table(results, "rank1", lambda r: r.features, lambda r: r.method)
    pairs = ("hda", "none"), ("hda", "lda"), ("khda", "hda"), ("mcm2l", "mmcm"), ("kmcm2l", "mcm2l")
    for ours, theirs in (*pairs, ("mcm2l", "hda"), ("kmcm2l", "khda")):
        judge(f"{ours} > {theirs}", pick(results, ours), pick(results, theirs))


EXPERIMENTS = {
    "huo-cufs": huo_cufs,
    "huo-caricature": huo_caricature,
    "dhamecha-orl": dhamecha_orl,
    "dhamecha-cufs": lambda: dhamecha("cufs", [DSIFT, LCSSE], protocol="e-prip"),
    "dhamecha-caricature": lambda: dhamecha("caricature", [DSIFT, LCSSE, "sface"]),
    "defaults-caricature": defaults_caricature,
}

if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    # The recipe stops the triplet methods early on purpose.
    warnings.simplefilter("ignore", ConvergenceWarning)
    for experiment in sys.argv[1:] or EXPERIMENTS:
        print(f"\n## {experiment}")
        EXPERIMENTS[experiment]()
