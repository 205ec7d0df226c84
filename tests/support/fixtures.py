"""Databases that several tests share, because connecting and loading take longer than most tests."""

import pytest

import contra_db


def make_database_fixture(source, **options):
    """Return a module-scoped fixture of a database loaded from `source()`. Tests must not write to it."""

    @pytest.fixture(scope="module")
    def fixture():
        with contra_db.connect() as db:
            db.load(source(), **options)
            yield db

    return fixture
