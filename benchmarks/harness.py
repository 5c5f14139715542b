"""What every benchmark shares: the result row, timing, peak memory and peers' environments."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from crossface.files import cache_folder


@dataclass
class Row:
    """One job, measured beside its peer. `met` says whether the target was reached."""

    job: str
    ours: str
    peer: str
    ratio: str
    target: str
    met: bool


def faster(job, ours, peer_name, peer, at_least):
    """A row for a job that should be `at_least` times faster than its peer. Times in seconds."""
    ratio = peer / ours
    return Row(
        job,
        duration(ours),
        f"{peer_name}: {duration(peer)}",
        f"{ratio:.2f}× faster" if ratio >= 1 else f"{1 / ratio:.2f}× its time",
        f"≥ {at_least:g}×",
        ratio >= at_least,
    )


def within(job, ours, peer_name, peer, at_most):
    """A row for a job that should take `at_most` times its peer's time."""
    ratio = ours / peer
    return Row(
        job,
        duration(ours),
        f"{peer_name}: {duration(peer)}",
        f"{ratio:.2f}× its time",
        f"≤ {at_most:g}×",
        ratio <= at_most,
    )


def under(job, peak, at_most):
    """A row for a job whose peak memory should stay under `at_most` GB."""
    return Row(job, f"{peak:.2f} GB", "", "", f"< {at_most:g} GB", peak < at_most)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def race(*contenders, rounds=5):
    """Each function's best time. They take turns, so that a slow spell hits them all."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for i, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def run_apart(code, python=sys.executable):
    """Run code in a new process. Returns the JSON on its last line, and its peak memory in GB."""
    report_peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    done = subprocess.run(
        [python, "-c", code + report_peak], check=True, stdout=subprocess.PIPE, text=True
    )
    *printed, kilobytes = done.stdout.splitlines()
    return json.loads(printed[-1]) if printed else None, int(kilobytes) * 1024 / 1e9


def peer_python(name, *requirements):
    """The Python of an environment made for a peer whose dependencies clash with ours."""
    folder = cache_folder() / "peers" / name
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
        (folder / "ready").touch()
    return python


def metric_learn_python():
    """metric-learn needs an older scikit-learn than crossface does."""
    return peer_python("metric-learn", "metric-learn==0.7.0", "scikit-learn<1.6")


def real_data():
    """The folder of real data sets."""
    folder = os.environ.get("CROSSFACE_TEST_DATA")
    if not folder:
        sys.exit("set CROSSFACE_TEST_DATA to the folder that holds data/ and models/")
    return Path(folder).resolve() / "data"
