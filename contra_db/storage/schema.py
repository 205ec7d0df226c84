"""The collection's tables: their settings and kept columns."""

from dataclasses import dataclass

from contra_db.geometry.stop_radius import get_min_stop_radius
from contra_db.storage.statements import Store, quote_identifier

_BUILT_IN_COLUMNS = "traj_id", "object_id", "n_points", "start_time", "end_time", "length"


@dataclass(frozen=True)
class Settings:
    """The row of `_contra_meta`. sql/schema.sql describes its columns."""

    format: int
    version: str
    planar: bool
    cell_size: float
    kernel: int
    automatic: bool
    sized_trips: int
    sized_fixes: int
    bridge: bool
    crs: str | None
    macros: str | None
    split_gap: float | None
    split_stops: float | None
    stop_within: float | None
    split_on: str | None
    max_speed: float | None
    min_points: int
    keep_spikes: bool | None
    decisions: str
    id_columns: str
    keep: list[str]
    noise: float | None = None
    sampling_interval: float | None = None

    @property
    def wait_radius(self) -> float:
        """The distance between the ends of a long step or pause up to which the object only waited.

        This applies to `contra_steps`, and to the queries that have no `within`.
        """
        return get_min_stop_radius(self.planar, self.crs) or self.cell_size


def read_settings(store: Store) -> Settings:
    return Settings(**store.fetch_value("schema.settings"))


def save_settings(store: Store, **changes: object) -> None:
    store.run("schema.save_settings", changes, assignments=", ".join(f"{name} = ${name}" for name in changes))


def get_attribute_columns(store: Store) -> dict[str, str]:
    """Return the SQL type of each column that a load has kept, by name."""
    columns = get_trip_columns(store).items()
    return {name: sql_type for name, sql_type in columns if name[0] != "_" and name not in _BUILT_IN_COLUMNS}


def get_trip_columns(store: Store) -> dict[str, str]:
    """Return the SQL type of every column of `_contra_trips`, by name."""
    return dict(store.fetch_rows("schema.trip_columns"))


def get_pause_column(store: Store) -> str:
    """Return SQL over `_contra_trips` for the indices of the steps that are recorded pauses, or NULL."""
    return "_pauses" if "_pauses" in get_trip_columns(store) else "NULL::BIGINT[]"


def format_attribute_columns(store: Store) -> str:
    """Return the kept columns as the continuation of a SELECT list."""
    return "".join(f", {quote_identifier(name)}" for name in get_attribute_columns(store))
