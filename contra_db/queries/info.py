"""The size, time span and settings of a collection."""

from typing import Any

from contra_db.ingest.report import format_count
from contra_db.storage.schema import get_attribute_columns, read_settings
from contra_db.storage.statements import Store
lazy from contra_db.collection.sampling_summary import summarize_sampling
lazy from contra_db.geometry import crs

_REPORTED_SETTINGS = (
    *("planar", "cell_size", "kernel", "split_gap", "max_speed", "min_points", "format", "kept"),
    *("bridge", "crs", "split_stops", "stop_within", "split_on", "keep_spikes", "noise", "sampling_interval"),
)


def read_info(store: Store) -> dict[str, Any]:
    settings = vars(read_settings(store)) | {"kept": list(get_attribute_columns(store))}
    if settings["noise"] is None:  # also in a file of an earlier format, until its next write
        settings |= summarize_sampling(store)
    return store.fetch_record("schema.summary") | {name: settings[name] for name in _REPORTED_SETTINGS}


def format_summary(info: dict[str, Any]) -> str:
    """Return text such as "2 trajectories, 10 fixes, longitude and latitude, 2021-03-14 to 2021-03-15"."""
    if not info["trajectories"]:
        return "empty"
    phrases = [
        format_count(info["trajectories"], "trajectory", "trajectories"),
        format_count(info["fixes"], "fix", "fixes"),
    ]
    if info["crs"]:
        phrases.append(crs.format_crs(info["crs"]))
    else:
        phrases.append("planar" if info["planar"] else "longitude and latitude")
    if info["start_time"]:
        phrases.append(f"{info['start_time']:%Y-%m-%d} to {info['end_time']:%Y-%m-%d}")
    return ", ".join(phrases)
