import functools
from dataclasses import dataclass
from pathlib import Path

import pytest

from benchmarks.stress_gallery import prepare
from crossface import Gallery, Matcher
from crossface.datasets import Dataset, load_dataset
from crossface.matcher import FeatureStore


@dataclass
class World:
    """A small model, and eight drawn subjects, s021 to s028, that it wasn't trained on."""

    model: Path
    manifest: Path
    matcher: Matcher
    faces: Dataset

    def sample(self, subject, view):
        return next(s for s in self.faces.samples if (s.subject, s.view) == (subject, view))

    def vectors(self, view):
        return FeatureStore.open(self.faces.take(self.faces.views == view)).vectors("hog")[0]

    def photo(self, subject):
        return self.sample(subject, "photo").image

    def sketch(self, subject):
        return self.sample(subject, "sketch").image


@functools.cache
def _make_world(folder):
    model, manifest = prepare(folder)
    matcher = Matcher.load(model)
    Gallery(model.with_name("enrolled.db"), matcher).enroll(manifest, view="photo")
    return World(model, manifest, matcher, load_dataset(manifest))


@pytest.fixture
def world(tmp_path_factory):
    # Cached by hand, because the server's tests import this fixture and would make a second one.
    return _make_world(tmp_path_factory.getbasetemp() / "gallery-world")


@pytest.fixture
def gallery(world, tmp_path):
    """The eight subjects' photos, in a folder of their own."""
    path = tmp_path / "store" / "people.db"
    path.parent.mkdir()
    path.write_bytes(world.model.with_name("enrolled.db").read_bytes())
    return Gallery(path)
