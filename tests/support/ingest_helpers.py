"""Stages a source as a load would, and returns the staged rows."""

import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import duckdb

from contra_db.ingest.context import LoadContext, ReadOptions, StagedSource
from contra_db.ingest.staging import stage_source


@dataclass
class StagingResult:
    staged: StagedSource
    rows: list[dict]

    @property
    def valid(self):
        return [row for row in self.rows if row["_reason"] is None]

    @property
    def reasons(self):
        return Counter(row["_reason"] for row in self.rows if row["_reason"])

    @property
    def times(self):
        return [row["_t"] and row["_t"].isoformat(" ") for row in self.valid]

    @property
    def tracks(self):
        tracks = defaultdict(list)
        for row in self.valid:
            tracks[row["_object"]].append((row["_x"], row["_y"]))
        return dict(tracks)

    @property
    def notes(self):
        return " ".join(self.staged.notes)


def read_source(source, optional_keep=(), after=None, **options):
    """`after` is the `StagingResult` of an earlier load, whose inferred settings apply."""
    collection = LoadContext(after.staged.inferred_settings if after else {}, keep=optional_keep)
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        staged = stage_source(source, ReadOptions(**options), connection, Path(directory), collection)
        rows = connection.sql("FROM fixes ORDER BY _object, _t, _order, _file, _place").to_arrow_table()
        return StagingResult(staged, rows.to_pylist())


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_text(content, name="trips.csv", **options):
    with tempfile.TemporaryDirectory() as directory:
        return read_source(write_file(Path(directory) / name, content), **options)
