import numpy as np
import pytest

from crossface import FaceSet
from crossface.datasets import Dataset
from crossface.errors import InputError, StorageError
from crossface.features.cache import cache_path
from crossface.matcher import FeatureStore


def stored_bytes(world, sample):
    (vector,) = world.matcher.embed(Dataset((sample,))).templates
    return vector.astype(world.matcher.model.gallery.dtype).tobytes()[:32]


def test_removal_clears_the_subjects_cached_features(cli, world, gallery, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path / "cache"))
    photos = Dataset(tuple(world.sample(name, "photo") for name in ("s021", "s022", "s023")))
    saved = tmp_path / "features.npz"
    options = "--features", "hog", "--detector", "haar"
    assert cli("extract", world.manifest, "-o", saved, *options).status == 0
    vectors, _ = FeatureStore.open(photos, "haar").vectors("hog")
    # A long row is split among pages, so any of several pieces will do.
    pieces = [[part.tobytes() for part in row[200:296].reshape(3, -1)] for row in vectors]

    def cached():
        data = cache_path().read_bytes()
        return [any(piece in data for piece in each) for each in pieces]

    assert cached() == [True, True, True]
    assert cli("gallery", "remove", gallery.path, "s021").status == 0
    assert cached() == [False, True, True]
    gallery.remove_image("s022", gallery.images("s022")[0].key)
    assert cached() == [False, False, True]
    gallery.enroll(FaceSet([world.photo("s023"), world.photo("s024")]), "a set", force=True)
    gallery.remove("a set")
    assert cached() == [False, False, False]


def test_one_image_is_erased_and_the_last_takes_its_subject(world, gallery):
    sketch = world.sample("s021", "sketch")
    gallery.enroll(Dataset((sketch,)), metadata={"case": "a-private-note"})
    photo, drawn = gallery.images("s021")
    traces = [b"a-private-note", drawn.thumbnail[-64:], stored_bytes(world, sketch)]
    assert all(trace in gallery.path.read_bytes() for trace in traces)
    with pytest.raises(InputError, match="no such image"):
        gallery.remove_image("s022", drawn.key)
    gallery.remove_image("s021", drawn.key)
    assert not any(trace in gallery.path.read_bytes() for trace in traces)
    assert gallery.images("s021") == [photo]
    gallery.remove_image("s021", photo.key)
    assert (len(gallery), b"s021" in gallery.path.read_bytes()) == (7, False)
    gallery.check()


def test_a_flipped_bit_is_caught_before_its_template_is_reported(world, gallery):
    at = gallery.path.read_bytes().index(stored_bytes(world, world.sample("s021", "photo")))
    assert gallery.identify(world.sketch("s021")).candidates
    file = np.memmap(gallery.path, np.uint8)
    file[at] ^= 1
    file.flush()
    for call in (gallery.identify, lambda image: gallery.enroll(image, "s021")):
        with pytest.raises(StorageError, match="'s021' doesn't match its checksum"):
            call(world.sketch("s021"))
