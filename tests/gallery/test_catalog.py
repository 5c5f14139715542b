"""Storage under churn, against a dictionary, and what erasure leaves in the file."""

import numpy as np
import pytest

from crossface import Matcher
from crossface.errors import StorageError
from crossface.features.traits import N_TRAITS
from crossface.gallery import database
from crossface.gallery.blocks import Blocks
from crossface.gallery.catalog import Catalog
from crossface.gallery.database import transaction
from crossface.gallery.entries import Entry

SIZE = 512


@pytest.fixture
def path(tmp_path):
    model = Matcher(f"hog/{SIZE - N_TRAITS}")
    database.create(tmp_path / "g.db", model.model, thumbnails=True)
    return tmp_path / "g.db"


def random_entry(rng, path, name):
    return Entry(
        subject=name,
        view=str(rng.choice(["sketch", "photo"])),
        template=rng.standard_normal(SIZE).astype(np.float16),
        metadata={"note": rng.bytes(rng.integers(8, 400)).hex()},
        digest=rng.bytes(16),
        path=path.parent / f"{rng.bytes(8).hex()}.png",
        thumbnail=rng.bytes(rng.integers(500, 4000)),
    )


def traces(entry):
    whole = entry.template.tobytes(), entry.thumbnail, entry.metadata["note"].encode()
    ends = [end for part in whole for end in (part[:16], part[-16:])]
    return [entry.subject.encode(), entry.digest, entry.path.stem.encode(), *ends]


def folder_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


def found_in(data, wanted):
    """Those of `wanted`, 16 bytes each, that are in `data`. One pass is quicker than one each."""
    heads = np.frombuffer(b"".join(each[:4] for each in wanted), np.uint32)
    windows = np.ndarray(len(data) - 3, np.uint32, data, strides=1)
    bits = np.zeros(1 << 24, bool)
    bits[heads >> 8] = True
    present = {data[at : at + 16] for at in np.flatnonzero(bits[windows >> 8]).tolist()}
    return {each for each in wanted if each in present}


@pytest.mark.parametrize("seed", range(2))
def test_churn_keeps_everyone_else_and_no_trace_of_the_erased(path, seed):
    rng = np.random.default_rng(seed)
    held, erased = {}, []
    for _ in range(5):
        names = [rng.bytes(8).hex() for _ in range(700)] + list(held)[:50]
        entries = [random_entry(rng, path, name) for name in names]
        with transaction(path, write=True) as db:
            assert Catalog(db).add(entries) == len(entries)
        for entry in entries:
            held.setdefault(entry.subject, []).append(entry)
        leaving = rng.choice(list(held), len(held) // 3, replace=False).tolist()
        gone = [entry for name in leaving for entry in held.pop(name)]
        with transaction(path, write=True) as db:
            assert Catalog(db).remove(leaving) == len(gone)
        erased += gone

    data = folder_bytes(path)
    kept = [entry for entries in held.values() for entry in entries]
    assert not found_in(data, [trace for entry in erased for trace in traces(entry)])
    # The same search finds the others, but for the few pieces that straddle two pages.
    wanted = [trace for entry in kept for trace in traces(entry)]
    assert len(found_in(data, wanted)) > 0.99 * len(set(wanted))
    with transaction(path) as db:
        Catalog(db).check()
        listed = Catalog(db).subjects("", None)
    assert {s.name: sum(s.templates.values()) for s in listed} == {
        name: len(entries) for name, entries in held.items()
    }


def test_freed_slots_are_used_again(path):
    rng = np.random.default_rng(0)
    capacities = []
    for _ in range(3):
        entries = [Entry(f"s{i}", "photo", rng.standard_normal(SIZE)) for i in range(600)]
        with transaction(path, write=True) as db:
            Catalog(db).add(entries)
            Catalog(db).remove(entry.subject for entry in entries)
            capacities.append(sum(block.capacity for block in Blocks(db)))
    assert len(set(capacities)) == 1


def test_check_finds_one_changed_bit_of_a_template(path):
    entry = random_entry(np.random.default_rng(0), path, "s1")
    with transaction(path, write=True) as db:
        Catalog(db).add([entry])
    data = bytearray(path.read_bytes())
    data[data.index(entry.template.tobytes()) + 10] ^= 1
    path.write_bytes(data)
    with pytest.raises(StorageError, match="is damaged"), transaction(path) as db:
        Catalog(db).check()
