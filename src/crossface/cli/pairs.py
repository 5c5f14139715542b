"""`crossface verify --pairs`."""

from collections import Counter
from pathlib import Path
from typing import Any

from crossface.cli.output import print_json, print_table, say, say_notes, with_codes
from crossface.datasets.pairs import SIDES, read_pairs
from crossface.files.atomic import check_output
from crossface.files.tables import write_table
from crossface.log import Log
from crossface.matcher import Decision, Declined, Matcher
from crossface.odds import one_in, ratio_text

_FIGURES = (
    "score",
    "threshold",
    "estimated_fmr",
    "fmr_bound",
    "likelihood_ratio",
    "ratio_bound",
    "evidence",
)
_VIEWS = ("probe_view", "gallery_view")


def verify_pairs(
    path: Path,
    model: Path | None,
    fmr: float,
    views: tuple[str | None, str | None],
    output: Path | None,
    log: Log,
    as_json: bool,
) -> None:
    """Print or write a verdict on each pair of a table."""
    pairs = read_pairs(path)
    if output:
        images = {s.image for pair in pairs.samples for s in pair if isinstance(s.image, Path)}
        check_output(output, [path, *filter(None, [model, log.path]), *images])
    matcher = Matcher() if model is None else Matcher.load(model)
    with log.attempt("verify", matcher.provenance):
        outcomes = matcher.verify_pairs(pairs, fmr, *views)
    log.write("verify", provenance := matcher.provenance(), *(each.log_line() for each in outcomes))
    results = [
        {"probe": first.name, "gallery": second.name, **_described(outcome)}
        for (first, second), outcome in zip(pairs.samples, outcomes, strict=True)
    ]
    if output:
        ours, table = [*SIDES, "verdict", *_FIGURES, *_VIEWS, "reason"], pairs.table
        others = [c for c in table.columns if c and c not in ours and table.columns.count(c) == 1]
        rows = zip(results, *map(table.text, others), strict=True)
        write_table(output, ours + others, ([*map(row.get, ours), *more] for row, *more in rows))
    if as_json:
        print_json({"results": results, "fmr": fmr, **vars(provenance)})
    elif not output:
        header = "Probe", "Gallery", "Verdict", "Score", "Est. FMR", "LR", "Evidence", "Reason"
        print_table(header, map(_cells, results), n_labels=len(header))
    say_notes(note for result in results for note in result["notes"])
    counts = Counter(result["verdict"] for result in results)
    tally = ", ".join(f"{counts[each]:,} {each}" for each in ("match", "no match", "declined"))
    say(f"At FMR {one_in(fmr)}: {tally}." + (f" Wrote {output}" if output else ""))


def _described(outcome: Decision | Declined) -> dict[str, Any]:
    if isinstance(outcome, Decision):
        about = {"basis": outcome.threshold.basis, "reason": None, "code": None}
        return {"verdict": "match" if outcome else "no match", **with_codes(vars(outcome)), **about}
    unknown = dict.fromkeys([*Decision.__dataclass_fields__, "basis"])
    known = {"match": False, "notes": [], "reason": str(outcome), "code": outcome.code}
    return {"verdict": "declined", **with_codes(unknown | known)}


def _cells(result: dict[str, Any]) -> list[str]:
    names = [result[name] for name in (*SIDES, "verdict")]
    if result["score"] is None:
        return [*names, "", "", "", "", result["reason"]]
    fmr = one_in(result["estimated_fmr"], result["fmr_bound"])
    ratio = ratio_text(result["likelihood_ratio"], result["ratio_bound"])
    return [*names, f"{result['score']: .3f}", fmr, ratio, result["evidence"]]
