"""Where crossface keeps files between runs."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """The folder for cached files: `CROSSFACE_CACHE`, else the user's cache folder."""
    try:
        return Path(os.environ.get("CROSSFACE_CACHE") or user_cache_path("crossface")).expanduser()
    except RuntimeError:
        # A user with no home gets a folder that can't be made, and so no cache. A shared one,
        # such as /tmp, would let other users plant networks and features.
        return Path(os.devnull, "set-CROSSFACE_CACHE-to-a-folder")


def unfinished_folder() -> Path:
    """The part of the cache that holds the faces of an unfinished grouping."""
    return cache_folder() / "unfinished"


def adaptation_folder() -> Path:
    """The part of the cache that holds adapted networks and unfinished training."""
    return cache_folder() / "adaptation"


def models_folder() -> Path:
    """The folder for network weights: `CROSSFACE_MODELS`, else `models` in the cache folder."""
    return Path(os.environ.get("CROSSFACE_MODELS") or cache_folder() / "models").expanduser()
