"""Search against FAISS's flat index, a cold `identify` against reading the file, and HTTP."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import faster, race, real_data, run_apart, under, within
from benchmarks.stress_gallery import CROSSFACE, serving
from crossface import Gallery, Matcher
from crossface.features.sources import gather
from crossface.gallery import Enrolment
from crossface.gallery.database import load_model
from crossface.gallery.enrolment import commit
from crossface.gallery.entries import Entry
from crossface.model.embed import embed


def search_against_faiss(folder, n_templates=1_000_000):
    """`identify_vectors`, with its names, thresholds and rates, beside FAISS's bare indices."""
    import faiss

    # By default FAISS scores 256 short probes without BLAS, which can take six times as long.
    faiss.cvar.distance_compute_blas_threshold = 4096
    rng = np.random.default_rng(0)
    matcher = Matcher()
    vectors = rng.standard_normal((n_templates, 128), np.float32)
    gallery = Gallery(folder / "vectors.db", matcher)
    gallery.enroll_vectors(vectors, [f"{i:07}" for i in range(n_templates)])
    index = faiss.IndexFlatIP(128)
    index.add(matcher.embed_vectors(vectors, "gallery").astype(np.float32))
    for n_probes in (1, 256):
        probes = rng.standard_normal((n_probes, 128), np.float32)
        queries = matcher.as_probes(matcher.embed_vectors(probes, "probe"))
        scores = [[c.score for c in each.candidates] for each in gallery.identify_vectors(probes)]
        assert np.allclose(scores, index.search(queries, 10)[0], atol=1e-5)
        # Taking turns would leave each side's idle threads spinning through the other's.
        (ours,) = race(lambda probes=probes: gallery.identify_vectors(probes), rounds=9)
        (peer,) = race(lambda queries=queries: index.search(queries, 10), rounds=9)
        time.sleep(0.5)
        job = f"Exact top 10 of {n_templates:,} × 128, {n_probes} probe{'s' * (n_probes > 1)}"
        yield faster(job, ours, "FAISS flat", peer, 2)


def fill(gallery, n_templates):
    """Add blends of real templates, each with a thumbnail's worth of bytes."""
    rng, matcher = np.random.default_rng(0), gallery.matcher
    photos = sorted((real_data() / "cufs").glob("photo*/*"))
    records = gather(photos, matcher.model.locator)
    real = np.array([each.row for each in embed(matcher.model, records, "photo")], np.float32)
    for start in range(0, n_templates, 5000):
        weights = rng.standard_normal((min(5000, n_templates - start), len(real)), np.float32)
        blends = weights / np.linalg.norm(weights, axis=1, keepdims=True) @ real
        entries = (
            Entry(f"blend{start + i:07}", "photo", blend, thumbnail=rng.bytes(3500))
            for i, blend in enumerate(blends.astype(matcher.model.gallery.dtype))
        )
        commit(load_model(gallery.path, None), entries, Enrolment())


def read_file(path):
    with path.open("rb", buffering=0) as stream:
        buffer = bytearray(1 << 20)
        while stream.readinto(buffer):
            pass


def cold_identify(small, large, probe):
    """Start-up is the same command on a gallery of one. The file is in the system's cache."""

    def identify(gallery):
        return lambda: subprocess.run(
            [*CROSSFACE, "identify", gallery.path, probe], check=True, capture_output=True
        )

    os.sync()  # Or the writes that made the gallery are still under way.
    whole, start_up, reading = race(identify(large), identify(small), lambda: read_file(large.path))
    held = large.info()
    job = f"Cold `identify` on {held.n_templates:,} × {held.template_size:,}"
    peer = f"reading the {held.file_bytes / 1e9:.1f} GB file"
    yield within(f"{job}, less {start_up:.2f} s of start-up", whole - start_up, peer, reading, 3)
    code = f"from crossface import Gallery; Gallery({str(large.path)!r}).identify({str(probe)!r})"
    yield under(f"{job}: peak memory", run_apart(code)[1], 0.5)


def over_http(gallery, probe, n_clients=8):
    """The server's cost over a call in the same process, for one client and for many."""
    import httpx

    upload = probe.read_bytes()
    with serving(gallery.path) as address, httpx.Client(trust_env=False, timeout=120) as http:

        def request(_=None):
            http.post(f"{address}/api/identify", files={"image": upload}).raise_for_status()

        def call(_=None):
            gallery.identify(upload)

        job = f"`/api/identify` on {gallery.info().n_templates:,} templates"
        ours, peer = race(request, call, rounds=12)
        yield within(job, ours, "`Gallery.identify`", peer, 1.5)
        with ThreadPoolExecutor(n_clients) as pool:
            (batch,) = race(lambda: list(pool.map(request, range(4 * n_clients))), rounds=2)
        each = batch / (4 * n_clients)
        yield within(f"{job}, each of {n_clients} clients' requests", each, "one client", ours, 1.1)


def run():
    cufs = real_data() / "cufs"
    probe, photo = (min(cufs.glob(f"{view}*/*")) for view in ("sketch", "photo"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from search_against_faiss(folder)
        matcher = Matcher().fit(cufs)
        small, medium, large = (Gallery(folder / f"{i}.db", matcher) for i in range(3))
        small.enroll(photo)
        fill(medium, 1000)
        fill(large, 100_000)
        yield from cold_identify(small, large, probe)
        yield from over_http(medium, probe)
        yield from over_http(large, probe)
