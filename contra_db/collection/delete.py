"""Deletes trips together with their rejects, and leaves every other trip as it is."""

import pyarrow as pa

from contra_db.collection.migrations import open_write_transaction
from contra_db.collection.sampling_summary import list_sampled_ids
from contra_db.errors import make_unknown_id_error
from contra_db.storage.schema import read_settings, save_settings
from contra_db.storage.statements import Store


def delete_trips(store: Store, ids: pa.Array) -> int:
    """Delete the trips `ids` and return their count. If an id is unknown, raise and delete nothing."""
    with store.register_table("_contra_ids", pa.table({"traj_id": ids})):
        if unknown_ids := store.fetch_rows("delete.unknown_id"):
            raise make_unknown_id_error(unknown_ids[0][0])
        changes_sample = not list_sampled_ids(store).isdisjoint(ids.to_pylist())
        with open_write_transaction(store, changes_sample=changes_sample):
            settings, previous_count = read_settings(store), store.fetch_value("schema.size")
            max_gap = None if settings.split_stops else settings.split_gap  # a stop can span gaps
            with store.register_table(
                "_contra_rows", store.fetch_table("delete.affected_rows", {"max_gap": max_gap})
            ):
                store.run("delete.delete_rows")
            trip_count, fix_count = store.fetch_rows("schema.size")[0]
            save_settings(
                store,
                sized_trips=min(trip_count, settings.sized_trips),
                sized_fixes=min(fix_count, settings.sized_fixes),
            )
    return previous_count - trip_count
