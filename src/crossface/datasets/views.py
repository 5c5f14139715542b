"""The names of views, and which is the gallery's."""

import unicodedata
from collections.abc import Iterable, Sequence

from crossface.datasets.dataset import Dataset
from crossface.errors import InputError, unknown

GALLERY_VIEWS = ("photo", "vis", "visible", "photos")
MAX_VIEWS = 16


def view_name(typed: str) -> str:
    """A view's normalised name: `photo` for `Photo` or `photo `."""
    return " ".join(unicodedata.normalize("NFKC", typed).lower().split())


def resolve_view(name: str, known: Iterable[str]) -> str:
    """The one of the `known` views that `name` means, whatever its case and outer spaces."""
    views = list(dict.fromkeys(map(str, known)))
    for view in views:
        if view_name(view) == view_name(name):
            return view
    raise unknown("view", name, views)


def views_of(dataset: Dataset) -> list[str]:
    """The data's views, in the order listed. Fewer than two is an error."""
    views = list(dict.fromkeys(sample.view for sample in dataset.samples))
    if len(views) < 2:
        raise InputError(
            f"{dataset.source} has {f'one view, {views[0]!r}' if views else 'no images'}, and two "
            "views are needed; add a second, or evaluate with --protocol cross-resolution"
        )
    if len(views) > MAX_VIEWS:
        raise too_many_views(dataset.source, views)
    return views


def too_many_views(source: str, views: Sequence[str]) -> InputError:
    """The error for views that are probably subjects."""
    return InputError(
        f"{source} has {len(views)} views ({some(map(repr, views))}); if these are subjects, lay "
        "the folder out as <view>/<subject>/*, or evaluate with --protocol cross-resolution; if "
        f"they are views, keep {MAX_VIEWS} at most, and call the gallery's photo"
    )


def choose_views(dataset: Dataset, gallery_view: str | None = None) -> tuple[str, ...]:
    """The probes' views, then the gallery's: `(probe_view, gallery_view)` where there are two.

    The gallery's is `gallery_view`, else the one called photo, vis or visible, else the first.
    """
    views = views_of(dataset)
    gallery = choose_gallery_view(views, gallery_view)
    return *(view for view in views if view != gallery), gallery


def choose_gallery_view(views: Sequence[str], named: str | None) -> str:
    """The gallery's view among any number of them, by the rule of `choose_views`."""
    if named is not None:
        return resolve_view(named, views)
    return next((view for view in views if view_name(view) in GALLERY_VIEWS), views[0])


def some(names: Iterable[str], limit: int = 4) -> str:
    """The first few names, for a message."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
