"""Models with and without `--adapt`: `python -m benchmarks.adaptation [CASE]...`.

A case is a set, then any of `+strangers`, `+unlabelled`, `+20` (training subjects), `+brief` (an
effort of 0.4) and `+frozen`.
"""

import os
import sys
import time

from benchmarks.accuracy import apart, cells, draw, split, tested
from benchmarks.harness import real_data, run_apart
from crossface import Matcher

CASES = (
    "lfw-lowres",
    "lfw-lowres+strangers",
    "lfw-lowres+strangers+unlabelled",
    "lfw-lowres+20",
    "compressed+strangers",
    "blurred+strangers",
    "caricature",
    "profile",
    "cufs",
)


def measure(case, save=None):
    """A model's figures on the test subjects, and the minutes that training took."""
    name, *options = case.split("+")
    train, test = split(name)
    if "20" in options:
        train = train.take(draw(train, 20, seed=0))
    unpaired = "unlabelled" in options
    train = apart(train) if unpaired else train
    extra = [real_data() / "strangers" / "manifest.csv"] * ("strangers" in options)
    start = time.perf_counter()
    settings = {"adapt": "frozen" not in options, "effort": 0.4 if "brief" in options else 1}
    matcher = Matcher(unpaired=unpaired, **settings).fit([train.dataset, *extra])
    minutes = (time.perf_counter() - start) / 60
    print(case, *matcher.account.choices, sep="\n  ", file=sys.stderr)
    if save:
        matcher.save(save)
    return list(map(float, tested(matcher, test))), minutes


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    print("| Training data | Accuracy | FMR ÷ target | TAR | Minutes | GB |")
    print("|---" * 6 + "|")
    for case in sys.argv[1:] or CASES:
        code = f"import json, benchmarks.adaptation as a; print(json.dumps(a.measure({case!r})))"
        (found, minutes), peak = run_apart(code)
        print(f"| {case} | {cells(found)} | {minutes:.1f} | {peak:.1f} |", flush=True)
