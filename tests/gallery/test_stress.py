"""Short forms of benchmarks/stress_gallery.py, whose trials assert as they go."""

import pytest

from benchmarks import stress_gallery

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("trial", "size", "said"),
    [
        (stress_gallery.kill_writers, 3, "3 kills"),
        (stress_gallery.fill_disk, 2, "nothing lost"),
        (stress_gallery.write_beside_a_reader, 10, "20 enrolments kept"),
        (stress_gallery.many_clients, 0, "40 requests"),
    ],
)
def test_nothing_acknowledged_is_lost(world, tmp_path, trial, size, said):
    assert said in trial(tmp_path / "g.db", world.model, world.manifest, size)
