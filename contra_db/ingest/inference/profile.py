"""The input and the output of inference: read-only queries on a source table, and a frozen result."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from contra_db.ingest.context import InferredSettings
from contra_db.ingest.source_table import Column, SourceTable
from contra_db.storage.statements import render_statement

NEARLY_ALL = 0.9  # a fraction of rows; if that many are invalid, the column is being misread


@dataclass(frozen=True)
class Inference[T]:
    """An inferred value, the notes for the load report, and the header's settings if they have changed."""

    value: T
    notes: tuple[str, ...] = ()
    settings: InferredSettings | None = None


class TableProfile:
    """Samples and statistics of one table. They are computed on demand, since most loads need few of them.

    Every query is a SELECT statement from `sql/`. A parameter `rows` is a query over the table.
    """

    def __init__(self, table: SourceTable, connection: duckdb.DuckDBPyConnection) -> None:
        self.table = table
        self._connection = connection
        self._samples: dict[tuple[str, int], list[str]] = {}

    def run_query(self, name: str, /, **fragments: str) -> list[tuple[Any, ...]]:
        """Return the result of the statement "FILE.SECTION"."""
        return self._connection.execute(render_statement(name, **fragments)).fetchall()

    def has_row(self, rows: str, condition: str = "true") -> bool:
        return bool(self.run_query("ingest_staging.first_match", rows=rows, condition=condition))

    def select_head(self, row_count: int) -> str:
        """Return a query for the table's first `row_count` rows."""
        return f"FROM ({self.table.query}) LIMIT {row_count}"

    def sample_column(self, column: Column, size: int = 50) -> list[str]:
        """Return the first `size` values of `column` that are not missing, as text."""
        if (key := (column.sql, size)) not in self._samples:
            # A filter is evaluated on whole row groups, so the head is tried first.
            for query in self.select_head(2 * size), self.table.query:
                rows = self.run_query("ingest_staging.sample", value=column.sql, rows=query, size=str(size))
                if len(rows) == size:
                    break
            self._samples[key] = [text for (text,) in rows]
        return self._samples[key]

    def iterate_texts(self, rows: str, value: str) -> Iterator[list[str]]:
        """Yield all values of the expression `value` in batches. Run no other query until the last one."""
        result = self._connection.execute(
            render_statement("ingest_staging.sample", value=value, rows=rows, size="ALL")
        )
        while batch := result.fetchmany(2048):
            yield [text for (text,) in batch]
