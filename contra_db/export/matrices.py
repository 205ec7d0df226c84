"""Writing a distance matrix together with the ids of its rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_array

from contra_db.errors import InputError
from contra_db.export.tables import open_atomic, resolve_format, write_rows
from contra_db.geometry.tracks import Floats
from contra_db.storage import arrow

_CELLS_PER_BATCH = 4_000_000


def resolve_matrix_format(path: Path | None, sparse: bool) -> str:
    format = resolve_format(path, None, ("npy", "npz", "csv"))
    if sparse and format == "npy":
        raise InputError("A .npy file cannot hold a sparse matrix; name a .npz file, or omit `within`.")
    return format


def write_matrix(ids: list[str], matrix: Floats | csr_array, target: Path | TextIO) -> list[Path]:
    """Write a dense or CSR matrix, and return the files written. A stream receives CSV."""
    path, is_sparse = target if isinstance(target, Path) else None, not isinstance(matrix, np.ndarray)
    format = resolve_matrix_format(path, is_sparse)
    if path is None or format == "csv":
        write_rows(_to_labelled_rows(ids, matrix), target, "csv")
        return [path] if path else []
    if format == "npy":
        ids_path = path.with_suffix(".ids.csv")
        with open_atomic(path) as file:
            np.save(file, matrix)
            write_rows(pa.table({"traj_id": arrow.make_string_array(ids)}), ids_path)
        return [path, ids_path]
    members = {"matrix": matrix}
    if is_sparse:  # the members that scipy.sparse.load_npz reads
        members = {name: getattr(matrix, name) for name in ("format", "shape", "data", "indices", "indptr")}
    with open_atomic(path) as file:
        np.savez(file, allow_pickle=False, ids=np.array(ids, str), **members)
    return [path]


def _to_labelled_rows(ids: list[str], matrix: Floats | csr_array) -> pa.RecordBatchReader:
    """Return a row and a column for each id. Entries that a sparse matrix lacks are NULL."""
    schema = pa.schema([("traj_id", pa.string()), *((traj_id, pa.float64()) for traj_id in ids)])
    batch_size = max(1, _CELLS_PER_BATCH // max(1, len(ids)))

    def generate_batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(ids), batch_size):
            rows = matrix[start : start + batch_size]
            if not isinstance(rows, np.ndarray):
                entries, rows = rows.tocoo(), np.full(rows.shape, np.nan)
                rows[entries.row, entries.col] = entries.data
            labels = arrow.make_string_array(ids[start : start + batch_size])
            columns = [arrow.from_numpy(values, valid=~np.isnan(values)) for values in rows.T.copy()]
            yield pa.record_batch([labels, *columns], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, generate_batches())
