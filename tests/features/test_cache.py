import shutil
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import crossface
from crossface.datasets import load_dataset, make_faces, write_faces
from crossface.features import cache
from crossface.matcher import FeatureStore
from crossface.vision.descriptors import DESCRIPTORS


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path / "cache"))
    return write_faces(make_faces(3), tmp_path / "faces")


@pytest.fixture
def extract(monkeypatch):
    """Returns a feature's vectors, and how many images had to be described for them."""
    calls, hog = [], DESCRIPTORS["hog"]

    def run(data, feature="hog", **settings):
        calls.clear()
        vectors, _ = FeatureStore.open(data, **{"cache": True, **settings}).vectors(feature)
        return vectors, len(calls)

    counted = replace(hog, describe=lambda pixels: calls.append(1) or hog.describe(pixels))
    monkeypatch.setitem(DESCRIPTORS, "hog", counted)
    return run


def test_a_second_run_computes_nothing_and_the_file_is_private(manifest, extract):
    assert extract(manifest, cache=False)[1] == 6
    assert not cache.cache_path().exists()
    (first, n_first), (second, n_second) = extract(manifest), extract(manifest)
    assert (n_first, n_second) == (6, 0)
    np.testing.assert_array_equal(first, second)
    assert stat.S_IMODE(cache.cache_path().stat().st_mode) == 0o600


def test_any_change_misses_the_cache(manifest, extract):
    extract(manifest)
    assert extract(manifest, "hog@dhamecha2021")[1] == 6
    assert extract(manifest, fast=True)[1] == 6
    data = load_dataset(manifest)
    first, *others = data.samples
    nudged = replace(data, samples=(replace(first, landmarks=first.landmarks + 1), *others))
    assert extract(nudged)[1] == 1
    with Image.open(first.image) as image:
        image.rotate(2).save(first.image)
    assert extract(manifest)[1] == 1


def test_changed_code_misses_the_cache(manifest, extract, tmp_path):
    cached = extract(manifest)[0]
    package = shutil.copytree(Path(crossface.__file__).parent, tmp_path / "next" / "crossface")
    with (package / "vision/descriptors/sift.py").open("a") as source:
        source.write("earlier = hog\nhog = lambda pixels: -earlier(pixels)\n")
    command = [sys.executable, "-m", "crossface", "extract", manifest, "--features", "hog"]
    subprocess.run([*command, "-o", "new.npz"], cwd=package.parent, check=True)
    np.testing.assert_allclose(np.load(package.parent / "new.npz")["hog"], -cached)


def test_the_least_recently_used_entries_go_first(manifest, extract, monkeypatch):
    size = extract(manifest)[0].nbytes
    monkeypatch.setattr(cache, "MAX_BYTES", int(size * 2.5))
    extract(manifest, "hog~smooth")
    extract(manifest)
    extract(manifest, "hog~gray")
    assert cache.cache_contents()[1] < 3 * size
    assert extract(manifest)[1] == 0
    assert extract(manifest, "hog~smooth")[1] > 0


def test_a_damaged_cache_is_an_empty_one_and_can_be_cleared(manifest, extract, cli):
    expected = extract(manifest)[0]
    assert "12 entries" in cli("cache", "show").out
    cache.cache_path().write_bytes(b"damaged" * 1000)
    np.testing.assert_array_equal(extract(manifest)[0], expected)
    assert cli("cache", "clear").status == 0
    assert not cache.cache_path().exists()


def test_a_flipped_bit_or_a_cut_is_mended(manifest, extract):
    expected = extract(manifest)[0]
    data = bytearray(cache.cache_path().read_bytes())
    data[data.index(expected[2].tobytes()[20_000:20_032]) + 3] ^= 0x40
    for damaged, n_lost in ((data, 1), (data[: len(data) // 2], 6)):
        cache.cache_path().write_bytes(damaged)
        vectors, n_described = extract(manifest)
        np.testing.assert_array_equal(vectors, expected)
        assert (n_described, extract(manifest)[1]) == (n_lost, 0)


def test_an_image_replaced_during_a_run_isnt_cached_under_its_old_self(manifest, monkeypatch):
    data = load_dataset(manifest)
    last, hog = data.samples[-1].image, DESCRIPTORS["hog"]
    original, expected = last.read_bytes(), FeatureStore.open(data).vectors("hog")[0]
    other = data.samples[0].image.read_bytes()
    with monkeypatch.context() as patch:
        swap = replace(
            hog, describe=lambda pixels: last.write_bytes(other) and hog.describe(pixels)
        )
        patch.setitem(DESCRIPTORS, "hog", swap)
        FeatureStore.open(data, cache=True).vectors("hog")
    last.write_bytes(original)
    np.testing.assert_array_equal(FeatureStore.open(data, cache=True).vectors("hog")[0], expected)


def test_runs_at_once_share_it(manifest, extract, tmp_path):
    command = [sys.executable, "-m", "crossface", "extract", manifest, "--features", "hog", "-o"]
    runs = [subprocess.Popen([*command, tmp_path / f"{i}.npz"]) for i in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    vectors, n_described = extract(manifest)
    assert n_described == 0
    for i in range(3):
        np.testing.assert_array_equal(np.load(tmp_path / f"{i}.npz")["hog"], vectors)


def test_vectors_of_one_precision_are_not_served_for_the_other(real_data, manifest, monkeypatch):
    FeatureStore.open(manifest, cache=True).vectors("sface")
    n_entries = cache.cache_contents()[0]
    usual = cache.is_quicker_in_eight_bits()
    monkeypatch.setattr(cache, "is_quicker_in_eight_bits", lambda: not usual)
    FeatureStore.open(manifest, cache=True).vectors("sface")
    assert cache.cache_contents()[0] == n_entries + 6
