"""The manual's pgvector recipe: `python -m benchmarks.pgvector DATABASE_URL MODEL`.

The model is lfw-lowres's. Its test photos and 3,000 strangers go into a temporary table, and its
test probes are searched for. The SQL is read from the manual.
"""

import os
import re
import sys
from pathlib import Path

import numpy as np
import psycopg

from benchmarks.accuracy import split
from benchmarks.harness import real_data
from crossface import Matcher


def measure(address, model):
    matcher, test = Matcher.load(model), split("lfw-lowres")[1].dataset
    photos, probes = (test.take(test.views == view) for view in ("photo", "lowres"))
    index = np.float32(matcher.embed([photos, real_data() / "strangers"], "photo").templates)
    queries = np.float32(matcher.embed(probes, "lowres").templates)
    manual = (Path(__file__).parents[1] / "docs" / "templates.md").read_text()
    sql = re.search(r"```sql\n(.*?)```", manual, re.DOTALL)[1].replace("7936", str(index.shape[1]))
    *setup, search, _ = sql.replace("CREATE TABLE", "CREATE TEMPORARY TABLE").split(";")
    with psycopg.connect(address) as db:
        for statement in setup:
            db.execute(statement)
        with db.cursor().copy("COPY templates FROM STDIN") as copy:
            for row in enumerate(map(str, index.tolist())):
                copy.write_row(row)
        db.execute("SET enable_seqscan = off")
        search = search.replace("$1", "%(probe)s")
        found = [[n for (n,) in db.execute(search, {"probe": str(q)})] for q in queries.tolist()]
    exact = np.argsort(-queries @ index.T)[:, :10]
    firsts = np.array([each[0] for each in found])
    recall = np.mean([np.isin(*each).mean() for each in zip(exact, found, strict=True)])
    subjects = np.append(photos.subjects, [""] * (len(index) - len(photos)))
    ours, theirs = (np.mean(subjects[each] == probes.subjects) for each in (firsts, exact[:, 0]))
    print(f"Same first row: {np.mean(firsts == exact[:, 0]):.1%}. Recall at 10: {recall:.1%}.")
    print(f"Rank-1: {ours:.1%}, and {theirs:.1%} by exact search, of {index.shape}.")


if __name__ == "__main__":
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    measure(*sys.argv[1:])
