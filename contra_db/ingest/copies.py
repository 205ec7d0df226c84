"""Finds the trips of a load that have exactly the times and positions of a trip with another id."""

import pyarrow as pa

from contra_db.ingest.report import LoadReport
from contra_db.storage.statements import Store


def find_copies(store: Store, lengths: list[pa.Array], report: LoadReport) -> dict[str, str]:
    """Map each new or changed trip of `report` that is a copy to its original.

    The original is a trip that the load left as it was, or else the one with the shortest id. `lengths` are
    those of the written trips. Fixes are read only for trips whose length, size and time span are equal.
    """
    if not lengths:
        return {}
    with store.register_table("_contra_new", pa.table({"length": pa.chunked_array(lengths)})):
        candidates = store.fetch_table("ingest_write.copy_candidates")
    if not len(candidates):
        return {}
    with store.register_table("_contra_rows", candidates):
        groups = store.fetch_rows("ingest_write.identical_trips")
    written_ids = {*report.new_ids, *report.changed_ids}
    copies: dict[str, str] = {}
    for (ids,) in groups:
        original, *others = sorted(ids, key=lambda traj_id: (traj_id in written_ids, len(traj_id)))
        copies |= {traj_id: original for traj_id in others if traj_id in written_ids}
    return copies
