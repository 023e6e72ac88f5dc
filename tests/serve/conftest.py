import pytest

from tests.harness import PATIENCE_S
from tests.report.conftest import browser

__all__ = ["browser"]


@pytest.fixture(autouse=True)
def _never_fresh(monkeypatch):
    """A site in the test's own process looks at its sources for each request."""
    monkeypatch.setattr("hangwatch.serve.catalogue._FRESH_S", 0.0)
    monkeypatch.setattr("hangwatch.serve.catalogue._PATIENCE_S", PATIENCE_S)
