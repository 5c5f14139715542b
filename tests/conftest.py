import os
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from crossface import Matcher
from crossface.cli import main
from crossface.datasets import make_faces, write_faces
from crossface.vision import yunet


@pytest.fixture(autouse=True, scope="session")
def private_folders(tmp_path_factory):
    """Keep every test off the user's cache and off the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CROSSFACE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture
def real_networks(real_data):
    """For a test that needs them for only some parameters, and asks as it runs."""
    use_real_networks(True)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets. Tests that name it can also use the real networks."""
    folder = os.environ.get("CROSSFACE_TEST_DATA")
    if not folder:
        pytest.skip("set CROSSFACE_TEST_DATA to the folder that holds data/ and models/")
    return Path(folder).resolve() / "data"


@dataclass
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Run(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def drawn_manifest(tmp_path_factory):
    """24 drawn subjects as photo and sketch, with landmarks; every third is for testing."""
    faces = make_faces(24, seed=3)
    samples = tuple(
        replace(sample, split="train" if int(sample.subject[1:]) % 3 else "test")
        for sample in faces.samples
    )
    return write_faces(replace(faces, samples=samples), tmp_path_factory.mktemp("drawn"))


@pytest.fixture(scope="session")
def drawn_model(drawn_manifest, tmp_path_factory):
    """A saved default matcher for those faces, which needs no download."""
    path = tmp_path_factory.mktemp("model") / "drawn.cfm"
    Matcher(["dsift", "hog"], detector="haar").fit(drawn_manifest).save(path)
    return path


def pytest_configure():
    # Tests run one to a core, where more threads only get in each other's way.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threadpool_limits(1)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Only a test that asks for the real data gets the real networks, even where they are there."""
    use_real_networks("real_data" in item.fixturenames)


def use_real_networks(wanted):
    folder = wanted and os.environ.get("CROSSFACE_TEST_DATA")
    models = Path(folder).resolve() / "models" if folder else Path(__file__).parent / "no-networks"
    os.environ["CROSSFACE_MODELS"] = str(models)
    yunet._session.cache_clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skips_fail((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skips_fail((yield))


def _skips_fail(report):
    if report.skipped and os.environ.get("CROSSFACE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report
