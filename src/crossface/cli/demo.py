"""`crossface demo`."""

from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import print_json, print_table, printable, say
from crossface.errors import InputError


@click.command()
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    default=Path("crossface-demo"),
    metavar="DIR",
    help="Write the picture here.",
)
@options.as_json
def demo(output: Path, as_json: bool) -> None:
    """Train and test on drawn faces. Needs no data and no network."""
    from crossface.demo import N_TEST, N_TRAIN, run_demo

    if output.is_file():
        raise InputError(f"{output} is a file; name a folder to write into")
    output.mkdir(parents=True, exist_ok=True)
    picture = output / "candidates.jpg"
    say(f"Learning from {N_TRAIN} drawn subjects, then matching sketches of {N_TEST} others.")
    stages = run_demo(picture)
    if as_json:
        results = [
            {"stage": s.name, "rank1": s.rank1, "eer": s.eer, "tar_at_fmr": {"0.01": s.tar}}
            for s in stages
        ]
        print_json({"results": results, "picture": str(picture)})
        return
    print_table(
        ("Sketch to photo, dsift", "Rank-1", "TAR at FMR 1%", "EER"),
        ((s.name, f"{s.rank1:.1%}", f"{s.tar:.1%}", f"{s.eer:.1%}") for s in stages),
    )
    print(f"\nProbes beside their best candidates: {printable(str(picture))}")
    print("These faces are drawn, so the figures say nothing of accuracy on real ones.")
    print("\nFor your own images, as faces/<view>/<subject>.jpg in two views, run:")
    print("  crossface evaluate faces")
