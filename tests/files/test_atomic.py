import errno

import pytest

from crossface.errors import InputError
from crossface.files import atomic_write, check_output
from crossface.memory import require_memory


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interrupted_write_leaves_the_old_file_whole(tmp_path, stop):
    path = tmp_path / "model.cfm"
    path.write_bytes(b"old")

    def write():
        with atomic_write(path) as stream:
            stream.write(b"new")
            raise stop

    with pytest.raises(type(stop)):
        write()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_an_input_is_recognised_under_another_name(tmp_path):
    (tmp_path / "people.csv").touch()
    (tmp_path / "link").symlink_to("people.csv")
    with pytest.raises(InputError, match="one of the inputs"):
        check_output(tmp_path / "link", [tmp_path / "missing", tmp_path / "people.csv"])


def test_a_job_too_large_for_memory_names_the_cure():
    with pytest.raises(InputError, match=r"the job needs about 1000000\.0 GB .*; use less"):
        require_memory(1e15, "the job", "use less")
