import os
import re
from pathlib import Path

import numba
import pytest

import crossface
from crossface.jit import compiled


def double(x):
    return 2 * x


def test_a_loop_runs_where_no_cache_can_be_written():
    triple = eval("lambda x: 3 * x")  # It has no file to keep a cache beside.
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(triple)
    assert compiled()(triple)(14) == 42


def test_a_user_with_no_home_gets_no_cache(monkeypatch):
    assert compiled()(double).stats.cache_path
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert compiled()(double).stats.cache_path is None


def test_no_other_module_asks_numba_for_a_cache():
    sources = Path(crossface.__file__).parent.rglob("*.py")
    asking = [p.name for p in sources if re.search(r"jit\(.*cache=True", p.read_text("utf-8"))]
    assert asking == ["jit.py"]
