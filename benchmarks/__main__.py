"""Run the benchmarks and print a Markdown table: `python -m benchmarks [SUITE]...`."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.harness import real_data

SUITES = sorted(path.stem[6:] for path in Path(__file__).parent.glob("speed_*.py"))


def main(suites):
    if unknown := set(suites) - set(SUITES):
        sys.exit(f"unknown suite {unknown.pop()}; choose from {', '.join(SUITES)}")
    os.environ.setdefault("CROSSFACE_MODELS", str(real_data().parent / "models"))
    processor = (
        Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t: ")
    )
    memory = psutil.virtual_memory().total / 2**30
    print(f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, ", end="")
    print(f"{platform.system()}, Python {platform.python_version()}\n")
    print("| Job | crossface | Peer | Ratio |\n|---|---|---|---|")
    missed = []
    for suite in suites:
        for row in import_module(f"benchmarks.speed_{suite}").run():
            print(f"| {row.job} | {row.ours} | {row.peer} | {row.ratio} |", flush=True)
            missed += [] if row.met else [row]
    for row in missed:
        print(f"Short of its target, {row.target}: {row.job}", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:] or SUITES)
