"""`crossface cache`."""

from pathlib import Path

import click

from crossface.cli import options
from crossface.cli.output import print_json

cache = click.Group("cache", help="Show or clear the cache of features.")


@cache.command()
@options.as_json
def show(as_json: bool) -> None:
    """Say where the cache is and how large."""
    from crossface.features.cache import MAX_BYTES, cache_contents, cache_path

    n_entries, n_bytes = cache_contents()
    if as_json:
        print_json(
            {"path": str(cache_path()), "entries": n_entries, "bytes": n_bytes, "limit": MAX_BYTES}
        )
    else:
        print(
            f"{cache_path()}: {n_entries:,} entries, "
            f"{n_bytes / 1e6:,.0f} MB of at most {MAX_BYTES / 1e6:,.0f}"
        )


@cache.command()
def clear() -> None:
    """Delete every cached feature, and any unfinished adaptation or grouping."""
    import shutil

    from crossface.features.cache import cache_path, clear_cache
    from crossface.files.folders import adaptation_folder, unfinished_folder

    clear_cache()
    for folder in filter(Path.exists, (adaptation_folder(), unfinished_folder())):
        shutil.rmtree(folder)
    print(f"Cleared {cache_path()}")
