"""Where crossface keeps files between runs."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """The folder for what can be made again: `CROSSFACE_CACHE`, else the user's cache folder."""
    return Path(os.environ.get("CROSSFACE_CACHE") or user_cache_path("crossface")).expanduser()


def models_folder() -> Path:
    """The folder for network weights: `CROSSFACE_MODELS`, else `models` in the cache folder."""
    return Path(os.environ.get("CROSSFACE_MODELS") or cache_folder() / "models").expanduser()
