"""Database files as earlier releases wrote them."""

import gzip

import duckdb

from tests.support import DATA_DIRECTORY


def extract_released_file(format_number, directory):
    path = directory / "old.duckdb"
    path.write_bytes(gzip.decompress((DATA_DIRECTORY / f"format-{format_number}.duckdb.gz").read_bytes()))
    return path


def read_format_number(path):
    with duckdb.connect(path, read_only=True) as connection:
        return connection.execute("SELECT format FROM _contra_meta").fetchall()[0][0]
