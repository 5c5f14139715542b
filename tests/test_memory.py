import subprocess
import sys
from pathlib import Path

import pytest

from crossface import memory
from crossface.errors import InputError

V2 = ("memory.max", "memory.current", "active_file 3000000\ninactive_file 7000000\nanon 1\n")
V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file 10000000\n")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


@pytest.mark.parametrize(
    ("line", "limited", "files"),
    [
        ("0::/", ".", V2),
        ("0::/slurm/job/step", "slurm/job", V2),
        ("5:cpu:/a\n4:memory:/a", "memory/a", V1),
        ("4:memory:/docker/unseen", "memory", V1),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, limited, files):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    (tmp_path / "slurm/job/step/memory.max").write_text("max\n")
    (tmp_path / limited).mkdir(parents=True, exist_ok=True)
    for name, text in zip((*files[:2], "memory.stat"), (10**8, 6 * 10**7, files[2]), strict=True):
        (tmp_path / limited / name).write_text(str(text))
    (tmp_path / "own").write_text(line + "\n")
    read_text = Path.read_text

    def read_mounted(path, *options):
        name = str(path).replace("/proc/self/cgroup", f"{tmp_path}/own")
        return read_text(Path(name.replace("/sys/fs/cgroup", str(tmp_path))), *options)

    monkeypatch.setattr(Path, "read_text", read_mounted)
    assert memory.free_memory() == 5 * 10**7
    with pytest.raises(InputError, match=r"it needs about 0.1 GB and 0.05 GB are free; use less"):
        memory.require_memory(10**8, "it", "use less")


@pytest.mark.parametrize("option", ["-v", "-d"])
def test_ulimit_counts(option):
    code = "from crossface.memory import *; n = free_memory(); bytearray(n - 10**7); print(n)"
    command = ["sh", "-c", f'ulimit {option} 150000; exec "$0" -c "$1"', sys.executable, code]
    assert 5e7 < int(subprocess.check_output(command)) < 150000 * 1024
