import sys
from contextlib import contextmanager

import pytest

from contra_db import precompile
from contra_db.jit import lookahead
from contra_db.jit.lookahead import LOOKAHEAD_JOB, LOOKAHEAD_VARIABLE, start_job, start_lookahead
from tests.support.compilation import make_increment


@pytest.fixture
def started_jobs(monkeypatch, db):
    """Record the jobs that would start in a process with two cores and an open database."""
    job_names = []

    @contextmanager
    def record_job(job_name):
        job_names.append(job_name)
        yield

    monkeypatch.setattr(lookahead, "start_job", record_job)
    monkeypatch.setattr(lookahead, "resolve_thread_count", lambda: 2)
    monkeypatch.delenv(LOOKAHEAD_VARIABLE)
    start_lookahead.cache_clear()
    return job_names


@pytest.mark.usefixtures("cache_directory")
def test_first_cache_miss_starts_one_child_and_a_hit_starts_none(started_jobs):
    make_increment()(1)
    make_increment()(1.5)
    assert started_jobs == [LOOKAHEAD_JOB]
    start_lookahead.cache_clear()
    make_increment()(1)
    assert started_jobs == [LOOKAHEAD_JOB]


@pytest.mark.parametrize("reason", ["disabled", "one core", "embedded interpreter", "arrays only"])
def test_no_child_starts(started_jobs, monkeypatch, reason):
    match reason:
        case "disabled":
            monkeypatch.setenv(LOOKAHEAD_VARIABLE, "0")
        case "one core":
            monkeypatch.setattr(lookahead, "resolve_thread_count", lambda: 1)
        case "embedded interpreter":
            monkeypatch.setattr(sys, "executable", "/opt/qgis/bin/qgis")
        case "arrays only":
            monkeypatch.delitem(sys.modules, "contra_db.database")
    start_lookahead()
    assert started_jobs == []


@pytest.mark.slow
def test_exit_from_the_context_kills_the_child_and_removes_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with start_job(LOOKAHEAD_JOB) as process:
        assert len(list(tmp_path.iterdir())) == 1
    assert process.returncode not in (None, 0)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_lookahead_job_prints_nothing_and_raises_no_error(capfd):
    """The parent ignores a failure of the job, so only this test would notice one."""
    precompile._run_lookahead()
    assert capfd.readouterr() == ("", "")
