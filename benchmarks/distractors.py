"""Search among 3,000 strangers: `python -m benchmarks.distractors [SET]...`.

Rank-1 and FNIR are those of `evaluate --model --distractors`. For the last two columns, half of the
test subjects are enrolled with the strangers, and every test subject is searched for.
"""

import os
import sys

from benchmarks.cohorts import FPIR, embedded, searches
from benchmarks.harness import real_data
from crossface import Matcher
from crossface.datasets import load_dataset
from crossface.experiments.evaluation import evaluate_model


def other_people(strangers, photos):
    """The strangers who match none of some clear photos. The sets don't share their names."""
    matcher = Matcher()
    return strangers.take(matcher.compare(strangers, photos).max(axis=1) < matcher.threshold(1e-5))


def measure(name):
    data = load_dataset(real_data() / name)
    matcher = Matcher().fit(data)
    test = data.take(data.splits == "test")
    probes, gallery = (test.take(test.views == view) for view in matcher.views)
    strangers = load_dataset(real_data() / "strangers", one_view=True)
    if name != "lfw-lowres":  # By name, none is in that set.
        strangers = other_people(strangers, gallery)
    (result,) = evaluate_model(data, matcher, distractors=strangers).results
    sides = (embedded(matcher.model, each.samples, False) for each in (probes, gallery, strangers))
    first, second, others = sides
    rates = searches(matcher.model, first, second, True, lambda: others, len(gallery) // 2)[3:]
    shown = *result.by_size[1, [0, -1]], result.figures[f"fnir_at_fpir:{FPIR}"].value, *rates
    cells = " | ".join(f"{100 * each:.1f}" for each in shown)
    print(f"| {name} | {len(strangers):,} | {cells} |", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    print("| Set | Strangers | Rank-1 alone | Among them | FNIR@1% | FPIR | Hits | Hindsight |")
    print("|---" * 8 + "|")
    for name in sys.argv[1:] or ("lfw-lowres", "profile"):
        measure(name)
