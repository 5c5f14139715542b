"""A real Dask cluster of separate processes, on loopback."""

import json
import os
import signal
import threading
import time

import numpy as np
import pytest

from crossface.datasets import make_faces
from crossface.matcher import FeatureStore
from crossface.parallel import cluster, run_jobs

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


@pytest.fixture(scope="module")
def workers(private_folders):
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as local:
        yield local


def n_tasks_done(workers):
    return sum(prefix.state_counts["memory"] for prefix in workers.scheduler.task_prefixes.values())


def test_jobs_run_in_the_workers_and_come_back_in_order(workers):
    with cluster(workers.scheduler_address):
        jobs, processes = zip(*run_jobs(lambda job: (job, os.getpid()), range(20), ""), strict=True)
    assert jobs == tuple(range(20))
    assert os.getpid() not in processes


def test_every_command_gives_a_local_runs_results(
    workers, cli, drawn_manifest, drawn_model, tmp_path
):
    probe = drawn_manifest.parent / "sketch" / "s003" / "1.png"
    sweep = "--features", "hog", "--method", "hda", "--sweep", "n_components=4,8", "--no-cache"
    outcomes = []
    for where in ((), ("--scheduler", workers.scheduler_address)):
        folder = tmp_path / str(len(where))
        folder.mkdir()
        printed = []
        for command in (
            ("extract", drawn_manifest, "-o", folder / "f.npz", "--features", "hog", "--no-cache"),
            ("evaluate", drawn_manifest, *sweep, "--protocol", "cufsf", "--json"),
            ("train", drawn_manifest, "-o", folder / "m.cfm", "--features", "hog", "--json"),
            ("enroll", folder / "g.db", drawn_manifest, "--model", drawn_model),
        ):
            before = n_tasks_done(workers)
            run = cli(*command, *where)
            assert run.status == 0, run.err
            assert (n_tasks_done(workers) > before) == bool(where)
            printed.append(run.out)
        outcomes.append(
            (
                np.load(folder / "f.npz")["hog"].tobytes(),
                [(result["rank1"], result["eer"]) for result in json.loads(printed[1])["results"]],
                json.loads(printed[2])["choices"],
                cli("identify", folder / "g.db", probe).out,
            )
        )
    assert outcomes[0] == outcomes[1]


def test_a_worker_killed_midway_loses_nothing(workers):
    faces = make_faces(60)
    expected = FeatureStore.open(faces).vectors("gabor+dsift")[0]
    before, done_when_killed = n_tasks_done(workers), []

    def kill_one():
        deadline = time.monotonic() + 60
        while n_tasks_done(workers) < before + 2 and time.monotonic() < deadline:
            time.sleep(0.002)
        os.kill(next(iter(workers.workers.values())).pid, signal.SIGKILL)
        done_when_killed.append(n_tasks_done(workers))

    killer = threading.Thread(target=kill_one)
    killer.start()
    with cluster(workers.scheduler_address):
        found = FeatureStore.open(faces).vectors("gabor+dsift")[0]
    killer.join()
    assert before < done_when_killed[0] < n_tasks_done(workers)
    np.testing.assert_array_equal(found, expected)


def test_a_cluster_of_one_core_still_does_the_work():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, **settings) as one, cluster(one.scheduler_address):
        assert os.getpid() not in set(run_jobs(lambda _: os.getpid(), range(3), ""))
