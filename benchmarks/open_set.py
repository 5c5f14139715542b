"""Open-set search on lfw-lowres: `python -m benchmarks.open_set MODEL`.

Half of the test subjects' photos are enrolled, and every test subject's tiny image is a probe.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import real_data
from crossface import Gallery, Matcher
from crossface.datasets import load_dataset
from crossface.errors import Failure

FPIR = 0.01
MOST_FALSE_MATCHES = 0.02
LEAST_SHARE_OF_HINDSIGHT = 0.8


@dataclass
class OpenSet:
    """Rates between 0 and 1. A probe that can't be used is "no match".

    Attributes:
        false_matches: Of the probes of subjects left out, those called a match.
        hits: Of the others, those called a match with the right subject.
        best_hits: The same at the lowest threshold that keeps these probes' FPIR to the one asked.
    """

    n_enrolled: int
    n_left_out: int
    false_matches: float
    hits: float
    best_hits: float

    @property
    def met(self):
        return (
            self.false_matches <= MOST_FALSE_MATCHES
            and self.hits >= LEAST_SHARE_OF_HINDSIGHT * self.best_hits
        )

    def __str__(self):
        return (
            f"{self.n_enrolled} enrolled and {self.n_left_out} left out, at FPIR {FPIR:g}: "
            f"{self.false_matches:.1%} false matches; {self.hits:.1%} hits, against "
            f"{self.best_hits:.1%} in hindsight; {'met' if self.met else 'not met'}"
        )


def measure(matcher, seed=0):
    """The rates for one random half of the test subjects."""
    data = load_dataset(real_data() / "lfw-lowres")
    test = data.take(data.splits == "test")
    subjects = np.random.default_rng(seed).permutation(np.unique(test.subjects))
    enrolled = subjects[: len(subjects) // 2]
    probes = test.take(test.views == "lowres")
    with tempfile.TemporaryDirectory() as folder:
        gallery = Gallery(Path(folder) / "gallery.db", matcher, thumbnails=False)
        gallery.enroll(test.take(np.isin(test.subjects, enrolled)), view="photo")
        answers = gallery.identify_all(probes, view="lowres", top=1, fpir=FPIR)

    firsts = [None if isinstance(each, Failure) else each.candidates[0] for each in answers]
    scores = np.array([first.score if first else -np.inf for first in firsts])
    called = np.array([bool(first and first.match) for first in firsts])
    right = np.array([first.subject if first else "" for first in firsts]) == probes.subjects
    known = np.isin(probes.subjects, enrolled)
    strangers = np.sort(scores[~known])[::-1]
    best_threshold = strangers[int(FPIR * len(strangers))]
    return OpenSet(
        n_enrolled=len(enrolled),
        n_left_out=len(subjects) - len(enrolled),
        false_matches=called[~known].mean(),
        hits=(called & right)[known].mean(),
        best_hits=((scores > best_threshold) & right)[known].mean(),
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    outcome = measure(Matcher.load(sys.argv[1]))
    print(outcome)
    sys.exit(not outcome.met)
