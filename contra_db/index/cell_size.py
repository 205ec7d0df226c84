"""Keeps a collection's automatic cell size suited to its trips."""

from contra_db.measures.contra.cell_size import estimate_cell_size
from contra_db.storage import arrow
from contra_db.storage.schema import Settings, save_settings
from contra_db.storage.statements import Store

_MIN_CHANGE_FACTOR = 4  # a smaller change of the cell size is not worth reindexing


def update_cell_size(store: Store, settings: Settings, force: bool) -> None:
    """Estimate the cell size again if the collection has doubled, and store it if it differs enough."""
    trip_count, fix_count = store.fetch_rows("schema.size")[0]
    force = force or not settings.sized_trips
    has_doubled = trip_count >= 2 * settings.sized_trips or fix_count >= 2 * settings.sized_fixes
    if trip_count and (force or has_doubled):
        diagonals = arrow.to_numpy(store.fetch_table("cell_size.diagonals")["diagonal"])
        size = estimate_cell_size(diagonals, settings.planar)
        save_settings(store, sized_trips=trip_count, sized_fixes=fix_count)
        if force or max(size / settings.cell_size, settings.cell_size / size) >= _MIN_CHANGE_FACTOR:
            save_settings(store, cell_size=size)
