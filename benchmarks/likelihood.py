"""Likelihood ratios on new people: `python -m benchmarks.likelihood SET MODEL`.

Every test probe of a set is compared with every test photo, with no view stated.
"""

import os
import sys

import numpy as np
from sklearn.isotonic import IsotonicRegression

from benchmarks.harness import real_data
from crossface import Matcher
from crossface.datasets import load_dataset
from crossface.metrics import cllr


def least_cllr(scores, same):
    """The cost of the best ratios that rise with these scores, chosen with hindsight."""
    weights = np.where(same, 1 / same.sum(), 1 / (~same).sum())
    shares = IsotonicRegression().fit_transform(np.nan_to_num(scores), same, sample_weight=weights)
    with np.errstate(divide="ignore"):
        ratios = shares / (1 - shares)
    return cllr(ratios[same], ratios[~same])


def main(name, model):
    matcher, faces = Matcher.load(model), load_dataset(real_data() / name)
    test = faces.take(faces.splits == "test")
    probes, photos = (
        [sample for sample in test.samples if sample.view == view] for view in matcher.views
    )
    pairs = [(probe, photo) for probe in probes for photo in photos]
    decisions = matcher.verify_pairs((probe.image, photo.image) for probe, photo in pairs)
    given = [getattr(each, "likelihood_ratio", None) for each in decisions]
    ratios = np.array([ratio or 1 for ratio in given])
    scores = np.array([getattr(each, "estimated_fmr", 1) for each in decisions])
    same = np.array([probe.subject == photo.subject for probe, photo in pairs])
    cells = (
        name,
        f"{cllr(ratios[same], ratios[~same]):.3f}",
        f"{least_cllr(-np.log(scores + 1e-300), same):.3f}",
        f"{np.mean(ratios[~same] >= 100):.3%}",
        f"{np.mean(ratios[same] <= 0.1):.1%}",
        f"{given.count(None) / len(given):.1%}",
    )
    print("| Set | Cllr | With hindsight | Strangers at ≥ 100 | True pairs at ≤ 0.1 | No ratio |")
    print(f"|---|---|---|---|---|---|\n| {' | '.join(cells)} |")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    main(*sys.argv[1:])
