"""Small timed feeds, and assertions about their loads."""

import numpy as np
import pyarrow as pa

START_SECONDS = 1_700_000_000  # 2023-11-14T22:13:20
DEGREES_PER_METRE = 1 / 111_195.08  # of latitude
STOP_OPTIONS = {"split_stops": 30, "stop_within": 10}
SHUTTLE_X = [0, 1, 0, 1, 100, 200, 300, 301, 300, 301, 302, 200, 100, 2, 1, 2, 1]  # three stops, two trips


def make_feed(*records, **columns):
    """Return planar fixes from (id, seconds, x) records."""
    ids, seconds, x = zip(*records, strict=True)
    microseconds = [None if value is None else round((START_SECONDS + value) * 1e6) for value in seconds]
    times = pa.array(microseconds, pa.timestamp("us"))
    return pa.table(
        {"id": ids, "time": times, "x": pa.array(x, pa.float64()), "y": [0.0] * len(x), **columns}
    )


def make_even_feed(*x, name="a", first=0, **columns):
    """Return planar fixes of one id, ten seconds apart from the time `first`."""
    return make_feed(*((name, first + 10 * index, value) for index, value in enumerate(x)), **columns)


def make_meridian_feed(metres, seconds=10, name="a", first=0):
    """Return a geographic track along a meridian. `seconds` is the step duration, or the time of each fix."""
    seconds = np.arange(len(metres)) * seconds if np.isscalar(seconds) else np.array(seconds)
    times = pa.array(((START_SECONDS + first + seconds) * 1e6).astype(np.int64), pa.timestamp("us"))
    latitudes = 20 + np.array(metres) * DEGREES_PER_METRE
    return pa.table({"id": [name] * len(metres), "time": times, "lon": [7.5] * len(metres), "lat": latitudes})


def load_checked(db, source, **options):
    """Load `source`, assert that the report accounts for every fix, and return the report."""
    report = db.load(source, **options)
    assert report.read == report.stored + report.duplicates + sum(report.set_aside.values())
    return report


def get_trip_xs(db):
    """Return the x values of each trip, ordered by id."""
    return get_fix_values(db, "x")


def get_rejects(db):
    return db.sql("SELECT object_id, t, x, reason FROM contra_rejects ORDER BY ALL").fetchall()


def get_fix_values(db, column):
    """Return the values of a column of `contra_points` for each trip, ordered by id."""
    query = f"SELECT list({column} ORDER BY seq) FROM contra_points GROUP BY traj_id ORDER BY traj_id"
    return [values for (values,) in db.sql(query).fetchall()]
