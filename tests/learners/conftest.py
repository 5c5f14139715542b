import pytest
from threadpoolctl import threadpool_limits

from crossface.learners import rows


@pytest.fixture(autouse=True, scope="package")
def one_thread():
    """These matrices are so small that threads would only wait for one another."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Make small inputs span several blocks."""
    monkeypatch.setattr(rows, "BLOCK_VALUES", 1)
    monkeypatch.setattr(rows, "MIN_BLOCK_ROWS", 5)
