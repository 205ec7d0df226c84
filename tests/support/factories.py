"""Small synthetic collections, and helpers that inspect a database."""

import numpy as np
import pyarrow as pa

REGIONS = {
    "plane": (True, (-300.0, 200.0), 1.0),
    "city": (False, (-8.6, 41.15), 1e-5),
    "date line": (False, (180.0, 65.0), 1e-5),
    "pole": (False, (0.0, 89.99), 1e-5),
}


def make_walks(count, region="plane", seed=0, max_points=25):
    """Return random walks by id, about 1 km across. Some are duplicates, and some have a single point."""
    planar, center, unit = REGIONS[region]
    rng = np.random.default_rng(seed)
    tracks = {}
    for number in range(count):
        steps = rng.normal(rng.normal(0, 40, 2), 50, (rng.integers(1, max_points), 2))
        points = center + (rng.normal(0, 400, 2) + steps.cumsum(axis=0)) * unit
        if not planar:
            lon_scale = 9000 if region == "pole" else 1
            points = np.column_stack(
                [(points[:, 0] * lon_scale + 180) % 360 - 180, points[:, 1].clip(-90, 90)]
            )
        copied = number > 0 and rng.random() < 0.15
        tracks[f"t{number}"] = tracks[f"t{rng.integers(number)}"] if copied else points
    return tracks


def make_fixes(tracks, planar=True, times=False):
    """Convert tracks by id to a table with one fix per row, 10 s apart if `times`."""
    points = np.concatenate([np.asarray(track, float) for track in tracks.values()])
    table = {"id": [name for name, track in tracks.items() for _ in track]}
    if times:
        seconds = np.concatenate([1_700_000_000 + 10 * np.arange(len(track)) for track in tracks.values()])
        table["time"] = seconds.astype("datetime64[s]")
    return pa.table(table | dict(zip(("x", "y") if planar else ("lon", "lat"), points.T, strict=True)))


def load_walks(db, count, region="plane", seed=0, **options):
    tracks = make_walks(count, region, seed)
    db.load(make_fixes(tracks, REGIONS[region][0], times=True), **{"cell_size": 100} | options)
    return tracks


def to_rows(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def execute_sql(connection, query, *values):
    return connection.sql(
        query, **({"parameters" if hasattr(connection, "similar") else "params": list(values)})
    ).fetchall()


def open_plain_cursor(db):
    """Return a cursor. It has no TEMP macros, so it runs the stored SQL as any DuckDB client would."""
    return db._connection.cursor()


def dump_collection(db):
    """Return the rows of every public view of the collection."""
    views = "contra_trajectories", "contra_points", "(SELECT * EXCLUDE (geom) FROM contra_cells)"
    return [execute_sql(db, f"FROM {view} ORDER BY ALL") for view in views]


def get_x_by_trip(db):
    return dict(execute_sql(db, "SELECT traj_id, list(x ORDER BY seq) FROM contra_points GROUP BY 1"))
