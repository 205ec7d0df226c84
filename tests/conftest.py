import os

import pytest
from hypothesis import HealthCheck, settings

import contra_db
from contra_db.cli import run

os.environ["CONTRA_DB_LOOKAHEAD"] = "0"  # the tests keep every core busy

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def db():
    with contra_db.connect() as database:
        yield database


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in a temporary directory: (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        code = run([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run_command


@pytest.fixture
def scenes(monkeypatch):
    """Capture the scenes that would be rendered."""
    captured = []
    for module in ("base", "output"):
        monkeypatch.setattr(
            f"contra_db.database.{module}.render_scene", lambda scene, _: captured.append(scene)
        )
    return captured
