"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A manifest, a folder of views, a benchmark's own folder, or saved features.",
    ),
]
Features = Annotated[
    list[str] | None,
    Option("--features", metavar="F", help="A feature, such as sface or dsift. Repeatable."),
]
Detector = Annotated[
    str,
    Option(metavar="yunet|haar|none", help="How to find faces; none takes images as aligned."),
]
Fast = Annotated[
    bool, Option("--fast", help="One detector pass and no mirror image: quicker, less accurate.")
]
GalleryView = Annotated[
    str | None,
    Option(metavar="V", help="The gallery's view. Default: photo, vis or visible, else the first."),
]
SubjectPattern = Annotated[
    str | None,
    Option(metavar="REGEX", help="In a folder, the part of each name that is the subject."),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
