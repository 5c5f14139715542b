import contextlib
import json
import pickle
import random
import stat
import zlib

import numpy as np
import pytest
import safetensors.numpy

from crossface import Matcher
from crossface.errors import InputError
from crossface.model import storage
from tests.matcher.vectors import saved, scores, two_views
from tests.model_bytes import from_bytes, to_bytes


@pytest.fixture(scope="module")
def model_bytes(tmp_path_factory):
    return to_bytes(Matcher().fit(saved(tmp_path_factory.mktemp("model"), two_views(60, width=8))))


def resealed(arrays, header, version=storage.FORMAT_VERSION):
    arrays = {**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    del arrays["crossface"]
    parts = (f"{k}{v.dtype}{v.shape}".encode() + v.tobytes() for k, v in sorted(arrays.items()))
    arrays["crossface"] = np.array([version, zlib.crc32(b"".join(parts))], np.uint32)
    return safetensors.numpy.save(arrays)


def opened(data):
    arrays = safetensors.numpy.load(data)
    return arrays, json.loads(arrays["header"].tobytes())


def test_the_file_is_private_and_names_nobody(drawn_model):
    assert stat.S_IMODE(drawn_model.stat().st_mode) == 0o600
    assert "s00" not in json.dumps(opened(drawn_model.read_bytes())[1])


def test_any_cut_or_flipped_bit_is_refused(model_bytes):
    draws = random.Random(0)
    for _ in range(400):
        at = draws.randrange(len(model_bytes))
        flipped = bytearray(model_bytes)
        flipped[at] ^= 1 << draws.randrange(8)
        for damaged in (model_bytes[:at], bytes(flipped)):
            with pytest.raises(InputError, match="the model"):
                from_bytes(damaged)


def test_a_header_that_makes_no_sense_gives_only_clear_errors(model_bytes):
    draws, new = random.Random(0), two_views(3, width=8)
    n_refused = 0
    for _ in range(1000):
        arrays, header = opened(model_bytes)
        parent, key, node = None, None, header
        while node and isinstance(node, dict | list) and (parent is None or draws.random() < 0.8):
            parent, key = (
                node,
                draws.choice(list(node) if isinstance(node, dict) else range(len(node))),
            )
            node = parent[key]
        parent[key] = draws.choice([None, -1, 0, 1e400, "os.system", "array0", [], {}, [[]], True])
        n_refused += 1
        with contextlib.suppress(InputError):
            matcher = from_bytes(resealed(arrays, header))
            assert np.isfinite([matcher.threshold(), *scores(matcher, new).ravel()]).all()
            matcher.account.lines()
            n_refused -= 1
    assert 500 < n_refused < 1000


def test_a_newer_format_a_pickle_and_a_huge_header_are_named(model_bytes, tmp_path):
    with pytest.raises(InputError, match="newer crossface"):
        from_bytes(resealed(*opened(model_bytes), version=storage.FORMAT_VERSION + 1))
    for content in (pickle.dumps({"a": 1}), (2**40).to_bytes(8, "little") + b"{", b""):
        (tmp_path / "other.cfm").write_bytes(content)
        with pytest.raises(InputError, match=r"other\.cfm isn't a crossface model"):
            Matcher.load(tmp_path / "other.cfm")
