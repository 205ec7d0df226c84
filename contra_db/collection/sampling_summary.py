"""The typical position noise and sampling interval of a collection.

Every write stores them, so that `info` needs no compiled code.
"""

import numpy as np

from contra_db.storage import arrow
from contra_db.storage.schema import read_settings
from contra_db.storage.statements import Store, render_statement
lazy from contra_db.geometry.sampling import estimate_intervals, estimate_noises


def list_sampled_ids(store: Store) -> set[str]:
    """Return the ids of the trips on which `summarize_sampling` depends."""
    return {traj_id for (traj_id,) in store.fetch_rows("sampling.sample", columns="traj_id")}


def summarize_sampling(store: Store) -> dict[str, float | None]:
    """Return the medians over a sample of the trips with times, or None for both if there is no such trip."""
    sample = render_statement("sampling.sample", columns="_t, _x, _y")
    if not len(trips := store.fetch_table("sampling.sample_fixes", sample=sample)):
        return {"noise": None, "sampling_interval": None}
    tracks = arrow.decode_trips(trips, read_settings(store).planar)
    intervals = [np.median(values) for values in np.split(estimate_intervals(tracks), tracks.offsets[1:-1])]
    return {
        "noise": float(f"{np.median(estimate_noises(tracks)):.2g}"),
        "sampling_interval": round(float(np.median(intervals)), 6),
    }
