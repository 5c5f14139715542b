"""A gallery under kills, a full disk, rival writers and many clients, on drawn faces.

`python -m benchmarks.stress_gallery` runs each in full. The tests run short forms.
"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from crossface import Gallery, Matcher
from crossface.datasets import load_dataset

ROOT = Path(__file__).parent.parent
CROSSFACE = [sys.executable, "-m", "crossface"]


def prepare(folder):
    """Write a small model, and a manifest of other subjects. Returns their paths."""
    from crossface.datasets import make_faces, write_faces

    faces = make_faces(28)
    training = faces.subjects <= "s020"
    matcher = Matcher(features="hog", method="hda", detector="haar").fit(faces.take(training))
    matcher.save(folder / "model.cfm")
    return folder / "model.cfm", write_faces(faces.take(~training), folder / "faces")


def photos(manifest):
    return [sample for sample in load_dataset(manifest).samples if sample.view == "photo"]


def keep_enrolling(path, manifest, prefix, n_images):
    """A writer's whole life: enrol one subject after another, and print each once it is in."""
    gallery, samples = Gallery(path), photos(manifest)
    for i in range(int(n_images)):
        sample, name = samples[i % len(samples)], f"{prefix}-{i}"
        gallery.enroll(sample.image, name, landmarks=sample.landmarks)
        print(name, flush=True)


def start_writer(path, manifest, prefix, n_images=10**9):
    code = "import sys, benchmarks.stress_gallery as s; s.keep_enrolling(*sys.argv[1:])"
    command = [sys.executable, "-c", code, path, manifest, prefix, str(n_images)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def assert_holds(path, names):
    gallery = Gallery(path)
    gallery.check()
    lost = set(names) - {subject.name for subject in gallery.subjects()}
    assert not lost, f"acknowledged and lost: {lost}"


def kill_writers(path, model, manifest, n_kills):
    """Kill a writer at random moments, and check the gallery after each."""
    Gallery(path, model)
    chance, acknowledged, n_mid_write = random.Random(0), [], 0
    journal = Path(f"{path}-journal")
    for turn in range(n_kills):
        with start_writer(path, manifest, f"k{turn}") as writer:
            acknowledged.append(writer.stdout.readline().strip())
            time.sleep(chance.uniform(0, 0.15))
            writer.kill()
            acknowledged += writer.stdout.read().split()
        n_mid_write += journal.exists()
        assert_holds(path, acknowledged)
    return f"{n_kills} kills, {n_mid_write} in mid-write; all {len(acknowledged)} enrolments kept"


def fill_disk(path, model, manifest, n_turns):
    """Run `enroll` under limits on file size that strike at different points."""
    Gallery(path, model).enroll(manifest, view="photo")
    before = [subject.name for subject in Gallery(path).subjects()]
    size = path.stat().st_size
    # The other view needs a new block, so the file has to grow. Low limits stop the journal.
    command = [*CROSSFACE, "enroll", path, manifest, "--view", "sketch"]
    for limit in np.linspace(100_000, size + 100_000, n_turns, dtype=int).tolist():
        done = subprocess.run(
            command,
            preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (n, n)),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 2, done.stderr
        assert "free some space" in done.stderr, done.stderr
        assert len(done.stderr.splitlines()) == 1, done.stderr
        assert_holds(path, before)
    subprocess.run(command, check=True, capture_output=True)
    assert Gallery(path).info().templates == {"photo": len(before), "sketch": len(before)}
    return f"{n_turns} full disks; one line of error each, and nothing lost"


def write_beside_a_reader(path, model, manifest, n_images):
    """Two processes enrol while this one searches."""
    gallery, sample = Gallery(path, model), photos(manifest)[0]
    gallery.enroll(sample.image, "first", landmarks=sample.landmarks)
    n_searches, n_seen = 0, 0
    with (
        start_writer(path, manifest, "a", n_images) as one,
        start_writer(path, manifest, "b", n_images) as other,
    ):
        while one.poll() is None or other.poll() is None:
            answer = gallery.identify(sample.image, view="photo", landmarks=sample.landmarks)
            first = next(c for c in answer.candidates if c.subject == "first" or c.rank == 10)
            assert abs(first.score - answer.candidates[0].score) < 1e-4
            assert answer.n_templates >= n_seen
            n_searches, n_seen = n_searches + 1, answer.n_templates
            time.sleep(0.02)
        acknowledged = one.stdout.read().split() + other.stdout.read().split()
    assert len(acknowledged) == 2 * n_images
    assert_holds(path, acknowledged)
    return f"two writers, {len(acknowledged)} enrolments kept, beside {n_searches} searches"


@contextmanager
def serving(path, *options):
    """Run `crossface serve` on a free loopback port, and give its address."""
    command = [*CROSSFACE, "serve", path, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            announcement = server.stderr.readline()
            assert " at http://" in announcement, announcement + server.stderr.read()
            yield announcement.split(" at ")[-1].split()[0]
        finally:
            server.terminate()
        complaints = server.stderr.read()
    assert not complaints, complaints


def many_clients(path, model, manifest, seconds, n_clients=8):
    """Clients search, verify, enrol and remove at once. Each answer is checked."""
    import httpx

    gallery = Gallery(path, model)
    gallery.enroll(manifest, view="photo")
    samples = load_dataset(manifest).samples
    sketches = [sample for sample in samples if sample.view == "sketch"]
    expected = gallery.identify_all([sample.image for sample in sketches], top=100)

    def client(number):
        sketch, answer = sketches[number % len(sketches)], expected[number % len(sketches)]
        enrolled = {candidate.subject for candidate in answer.candidates}
        photo = next(s for s in samples if s.subject == sketch.subject and s.view == "photo")
        images = {"probe": sketch.image.read_bytes(), "gallery_image": photo.image.read_bytes()}
        verified = gallery.matcher.verify(sketch.image, photo.image).score
        n_requests = 0

        def call(method, route, **fields):
            nonlocal n_requests
            n_requests += 1
            return http.request(method, f"/api/{route}", **fields).raise_for_status().json()

        def search():
            reply = call("POST", "identify", files={"image": images["probe"]}, data={"top": 100})
            found = {each["subject"]: each["score"] for each in reply["candidates"]}
            assert found.keys() >= enrolled
            return found

        with httpx.Client(base_url=address, timeout=60, trust_env=False) as http:
            for turn in count():
                name = f"c{number}-{turn}"
                upload = {"image": images["gallery_image"]}
                assert call("POST", "enroll", files=upload, data={"subject": name})["added"] == 1
                # The other clients change the cohort, which may spare a pair its discount.
                assert abs(search()[name] - verified) < 0.1
                assert call("DELETE", "subjects", params={"subject": name})["removed"] == 1
                assert name not in search()
                assert abs(call("POST", "verify", files=images)["score"] - verified) < 1e-4
                if time.monotonic() > deadline:
                    break
        return n_requests

    with serving(path) as address, ThreadPoolExecutor(n_clients) as pool:
        deadline = time.monotonic() + seconds
        n_requests = sum(pool.map(client, range(n_clients)))
    assert_holds(path, [sample.subject for sample in sketches])
    assert len(gallery) == len(sketches)
    return f"{n_clients} clients for {seconds} s; {n_requests} requests, no error or wrong answer"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = prepare(folder)
        for trial, size in (
            (kill_writers, 50),
            (fill_disk, 10),
            (write_beside_a_reader, 200),
            (many_clients, 60),
        ):
            print(trial(folder / f"{trial.__name__}.db", *inputs, size), flush=True)


if __name__ == "__main__":
    main()
