"""Streams the staged fixes in batches. The fixes of one id are contiguous, and all in the same batch."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from contra_db import progress
from contra_db.errors import ContraError, LimitError
from contra_db.ingest.context import StagedSource
from contra_db.storage.statements import Store

BATCH_SIZE = 1_000_000  # fixes
MAX_FIXES_PER_ID = 20_000_000  # the fixes of one id must fit in memory


def stream_batches(staging: Store, staged: StagedSource, extra_columns: str) -> Generator[pa.Table]:
    """Yield the view `fixes`. Sorting is half of a load's work, so it is skipped if the ids are grouped."""
    try:
        with progress.track_task("Checking the order of ids"):
            total = _count_fixes_if_grouped(staging)
        order = "" if total else "ORDER BY 1 NULLS FIRST, _t"
        batches = _prefetch_batches(staging, "ingest_write.fixes", columns=extra_columns, order=order)
        description = "Storing" if total else "Sorting and storing"
        with progress.track_task(description, total) as advance, closing(batches):
            for table in regroup_by_key(batches, "_object", MAX_FIXES_PER_ID):
                yield table.combine_chunks()
                advance(len(table))
    except LimitError:
        raise
    except ContraError, duckdb.Error, OSError:
        staged.validate_source_files()
        raise


def regroup_by_key(
    batches: Iterable[pa.RecordBatch], key: str, max_run_length: int | None = None
) -> Iterator[pa.Table]:
    """Regroup batches in which equal ids in the column `key` are contiguous, so that no id spans two."""
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        last_id = batch[key][-1]
        boundary = pc.index(batch[key], last_id).as_py() if last_id.is_valid else len(batch)
        if boundary or (pending and pending[-1][key][-1] != last_id):
            yield pa.Table.from_batches([*pending, batch[:boundary]])
            pending = []
        pending += [batch[boundary:]] if boundary < len(batch) else []
        if max_run_length and sum(map(len, pending)) > max_run_length:
            raise LimitError(
                f"The id {last_id.as_py()!r} has over {max_run_length:,} fixes; "
                "name more specific columns with `id`."
            )
    if pending:
        yield pa.Table.from_batches(pending)


def _count_fixes_if_grouped(staging: Store) -> int | None:
    """Return the number of fixes, or None if the rows of some id are not contiguous."""
    fix_count = 0
    run_ids: list[pa.Array] = []
    with closing(_prefetch_batches(staging, "ingest_write.ids")) as batches:
        for batch in batches:
            ids = pc.run_end_encode(batch["_object"]).values
            if len(ids.unique()) < len(ids):
                return None
            continues_run = run_ids and run_ids[-1][-1] == ids[0]
            if len(ids := ids[1:] if continues_run else ids):
                run_ids.append(ids)
            fix_count += len(batch)
    is_grouped = run_ids and len(pa.chunked_array(run_ids).unique()) == sum(map(len, run_ids))
    return fix_count if is_grouped else None


def _prefetch_batches(staging: Store, statement_name: str, **fragments: str) -> Generator[pa.RecordBatch]:
    """Yield a statement's batches, while a thread fetches the next one."""

    def read_batches() -> Generator[pa.RecordBatch]:
        with staging.fetch_batches(statement_name, None, BATCH_SIZE, **fragments) as reader:
            yield from reader

    with closing(read_batches()) as batches, ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, batches, None)
        try:
            while (batch := future.result()) is not None:
                future = pool.submit(next, batches, None)
                yield batch
        except KeyboardInterrupt:
            staging.connection.interrupt()  # otherwise the pool waits until the sort has finished
            raise
