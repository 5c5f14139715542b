"""Reading a large score file, beside pandas. Each side is timed in a process of its own."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import faster, peer_python, run_apart

N_ROWS = 5_000_000
LABELS = ["probe_template_id", "probe_subject_id", "bio_ref_subject_id"]
TIMED = (
    "import time; {load}\nstart = time.perf_counter()\n{read}\nprint(time.perf_counter() - start)"
)
OURS = {
    "load": "from crossface.tables import read_table",
    "read": "t = read_table(path, ['score']); t.numbers('score'); list(map(t.labels, labels))",
}
PANDAS = {
    "load": "import pandas",
    "read": "pandas.read_csv(path, dtype=dict.fromkeys(labels, 'category'))",
}


def run():
    pandas = peer_python("pandas", "pandas")
    scores = np.random.default_rng(0).normal(size=N_ROWS).tolist()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scores.csv"
        with path.open("w") as stream:
            stream.write(",".join([*LABELS, "score"]) + "\n")
            stream.writelines(
                f"nir/{i // 1000}.png,s{i // 5000},s{i % 1000},{score:.7g}\n"
                for i, score in enumerate(scores)
            )
        given = f"path, labels = {str(path)!r}, {LABELS}\n"
        ours, peer = (
            min(run_apart(given + TIMED.format(**code), python)[0] for _ in range(3))
            for code, python in ((OURS, sys.executable), (PANDAS, pandas))
        )
    yield faster("Read a score file of 5 million rows", ours, "pandas", peer, 2)
