"""Files to templates and decisions, beside OpenCV's recipe; start-up; and a cluster."""

import compileall
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks import opencv_recipe
from benchmarks.harness import faster, race, real_data, within
from benchmarks.peers import networks
from crossface import Matcher
from crossface.datasets import load_dataset
from crossface.features.extractors import default_channels
from crossface.features.network_file import NetworkFile
from crossface.learners.projection import unit_rows
from crossface.matcher import FeatureStore
from crossface.parallel import cluster, run_batches
from crossface.runtime.sessions import onnxruntime


def run():
    lfw = load_dataset(real_data() / "lfw-lowres" / "manifest.csv")
    photos = lfw.take((lfw.views == "photo") & (lfw.splits == "test"))
    paths = [sample.image for sample in photos.samples]
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "lfw-lowres.cfm"
        Matcher().fit(lfw).save(model)
        yield from network(paths[:96])
        yield from extraction(paths[:300], model, Path(scratch))
        yield from start_up(paths[:2], model)
    yield from two_workers(photos.take(np.arange(300)))


def network(paths):
    crops = [Matcher().locate(path).thumbnail() for path in paths]
    ours = NetworkFile.named("sface", "").load(inner=False)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(
        "session.disable_quant_qdq", "1"
    )  # It doubles the peer's speed.
    options.log_severity_level = 3
    stock = onnxruntime.InferenceSession(networks()[1], options)

    def run_ours():
        return list(run_batches(lambda batch: ours.run(batch)[0], crops, ""))

    def run_stock():
        return [stock.run(None, {"data": ours.preset.blob(crop)})[0][0] for crop in crops]

    cosine = np.sum(
        unit_rows(np.array(run_ours())) * unit_rows(np.array(run_stock())), axis=1
    ).min()
    times = np.divide(race(run_ours, run_stock, rounds=3), len(crops))
    yield faster(
        f"SFace, a face (least cosine between outputs {cosine:.3f})",
        times[0],
        "stock ONNX Runtime",
        times[1],
        2.5,
    )


def extraction(paths, model, scratch):
    recipe, fast, default = (
        opencv_recipe.Recipe(*networks()),
        Matcher(fast=True),
        Matcher.load(model),
    )

    def per_image(images, *jobs):
        contenders = [partial(job, images) for job in jobs]
        times = race(lambda: [recipe.embed(path) for path in images], *contenders, rounds=3)
        return np.divide(times, len(images))

    def search(matcher):
        return partial(matcher.compare, gallery=paths[0])

    jobs = fast.embed, default.embed, search(default), search(Matcher())
    peer, quick, full, probe, untrained = per_image(paths, *jobs)
    yield within("A 250 px probe, trained default", probe, "OpenCV", peer, 1)
    yield within("A 250 px probe, trained default", probe, "untrained", untrained, 1.35)
    yield within("Enrolling a 250 px photo, trained default", full, "OpenCV", peer, 2)
    yield faster("File to template, `--fast`, 250 px", quick, "OpenCV", peer, 2)
    peer, quick = per_image([twelve_megapixels(path, scratch) for path in paths[:16]], fast.embed)
    yield faster("File to template, `--fast`, 12 megapixels", quick, "OpenCV", peer, 2)


def twelve_megapixels(path, folder):
    """A photograph enlarged to 4000 × 3000, with a sensor's noise so that it decodes like one."""
    image = cv2.resize(cv2.imread(str(path)), (3000, 3000), interpolation=cv2.INTER_CUBIC)
    image = cv2.copyMakeBorder(image, 0, 0, 500, 500, cv2.BORDER_REPLICATE)
    target = folder / f"{path.parent.name}.jpg"
    cv2.imwrite(str(target), cv2.add(image, cv2.randu(image.copy(), (0,) * 3, (10,) * 3)))
    return target


def start_up(pair, model):
    # Installing compiles the peers, but not a clone.
    compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=1)

    def command(*arguments):
        def launch():
            assert subprocess.run(arguments, capture_output=True).returncode in (0, 1)

        return launch

    crossface = Path(sys.executable).with_name("crossface")
    sklearn, imported, helped = race(
        command(sys.executable, "-c", "import sklearn"),
        command(sys.executable, "-c", "import crossface"),
        command(crossface, "--help"),
    )
    yield within("`import crossface`", imported, "`import sklearn`", sklearn, 0.25)
    yield within("`crossface --help`", helped, "`import sklearn`", sklearn, 0.25)
    peer, plain, trained = race(
        command(sys.executable, opencv_recipe.__file__, *networks(), *pair),
        command(crossface, "verify", *pair),
        command(crossface, "verify", *pair, "--model", model),
        rounds=9,
    )
    yield within("Cold `verify`, untrained", plain, "OpenCV script", peer, 1.5)
    yield within("Cold `verify`, trained default", trained, "OpenCV script", peer, 1.5)


def two_workers(dataset):
    from distributed import LocalCluster

    def seconds(n_workers):
        workers = LocalCluster(
            n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        features = {"photo": default_channels()}
        with workers, cluster(workers.scheduler_address):
            return race(lambda: FeatureStore.open(dataset).extract(features), rounds=2)[0]

    yield faster("Extraction on two Dask workers", seconds(2), "one worker", seconds(1), 1.7)
