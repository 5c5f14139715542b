"""Training the default matcher on lfw-lowres, and extraction's memory at ten times the size."""

from benchmarks.harness import Row, real_data, run_apart, under, within

# A second fit on the same store chooses and fits everything again, and extracts nothing.
TRAINING = """
import json, time
from crossface.matcher import FeatureStore, Matcher
store, times = FeatureStore.open({manifest!r}).training(), []
for _ in range(2):
    start = time.perf_counter()
    Matcher().fit(store)
    times.append(time.perf_counter() - start)
print(json.dumps(times))
"""
STREAMING = """
from pathlib import Path
from crossface import Matcher
Matcher(fast=True).embed(sorted(Path({folder!r}).rglob("*.jpg"))[:300] * {repeats})
"""


def run():
    lfw = real_data() / "lfw-lowres"
    (whole, fitting), peak = run_apart(TRAINING.format(manifest=str(lfw / "manifest.csv")))
    yield within("Choosing and fitting, lfw-lowres", fitting, "extraction", whole - fitting, 1)
    yield under("Training on lfw-lowres", peak, 2)
    few, many = (run_apart(STREAMING.format(folder=str(lfw), repeats=n))[1] for n in (1, 10))
    cells = f"{many:.2f} GB", f"300 files: {few:.2f} GB", f"{many / few:.2f}× its memory"
    yield Row("Embedding 3,000 files", *cells, "≤ 1.2×", many <= 1.2 * few)
