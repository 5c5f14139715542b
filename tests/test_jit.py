import os
import re
from pathlib import Path

import numba
import pytest
from numba.core import caching

import crossface
from crossface.jit import compiled


def double(x):
    return 2 * x


def test_a_loop_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(double)
    assert compiled()(double)(21) == 42


def test_a_user_with_no_home_gets_no_cache(monkeypatch):
    assert compiled()(double).stats.cache_path
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert compiled()(double).stats.cache_path is None


def test_no_other_module_asks_numba_for_a_cache():
    sources = Path(crossface.__file__).parent.rglob("*.py")
    asking = [p.name for p in sources if re.search(r"jit\(.*cache=True", p.read_text("utf-8"))]
    assert asking == ["jit.py"]
