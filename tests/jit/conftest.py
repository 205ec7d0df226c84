import numba
import pytest


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """Point numba's cache at an empty directory, in this process and its children."""
    directory = tmp_path / "cache"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(directory))
    monkeypatch.delenv("NUMBA_CACHE_LOCATOR_CLASSES", raising=False)
    numba.core.config.reload_config()
    yield directory
    monkeypatch.undo()
    numba.core.config.reload_config()
