"""The names of views, and which is the gallery's."""

import unicodedata
from collections.abc import Iterable, Sequence

from crossface.datasets.dataset import Dataset
from crossface.errors import InputError, unknown

GALLERY_VIEWS = ("photo", "vis", "visible", "photos")


def view_name(typed: str) -> str:
    """The spelling that `Photo` and `photo ` share."""
    return " ".join(unicodedata.normalize("NFKC", typed).lower().split())


def resolve_view(name: str, known: Iterable[str]) -> str:
    """The one of the `known` views that `name` means, whatever its case and outer spaces."""
    views = list(dict.fromkeys(map(str, known)))
    for view in views:
        if view_name(view) == view_name(name):
            return view
    raise unknown("view", name, views)


def two_views(dataset: Dataset) -> tuple[str, str]:
    """The data's views, in the order listed. Any count but two is an error."""
    first = {sample.view: sample for sample in reversed(dataset.samples)}
    views = list(dict.fromkeys(sample.view for sample in dataset.samples))
    if len(views) == 2:
        return views[0], views[1]
    if len(views) < 2:
        raise InputError(
            f"{dataset.source} has {f'one view, {views[0]!r}' if views else 'no images'}, and two "
            "views are needed; add a second, or evaluate with --protocol cross-resolution"
        )
    listed = some(f"{view!r} at {first[view].name}" for view in views)
    cure = "keep two, and check their spelling"
    if len(views) > 4:
        cure = (
            "lay a folder out as <view>/<subject>/*, or, if these are subjects seen in one view, "
            "evaluate with --protocol cross-resolution"
        )
    raise InputError(f"{dataset.source} has {len(views)} views ({listed}), not two; {cure}")


def choose_views(dataset: Dataset, gallery_view: str | None = None) -> tuple[str, str]:
    """`(probe_view, gallery_view)`.

    The gallery's is `gallery_view`, else the one called photo, vis or visible, else the first.
    """
    first, second = two_views(dataset)
    gallery = choose_gallery_view((first, second), gallery_view)
    return second if gallery == first else first, gallery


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
