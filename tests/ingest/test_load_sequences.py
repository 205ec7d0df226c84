"""Property tests: a sequence of loads, deletes and replacements equals one load of the remaining rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import contra_db
from tests.support.factories import dump_collection, execute_sql
from tests.support.feeds import START_SECONDS, STOP_OPTIONS, get_rejects, load_checked

SOURCE_TYPES = "csv", "parquet", "json", "pandas", "polars"
SPLIT_RULES = [
    {},
    {"split_gap": 100},
    {"split_gap": 100, "min_points": 3, "max_speed": 30},
    {"split_on": "busy"},
    {"split_on": "busy", "split_gap": 100, "min_points": 3},
    STOP_OPTIONS,
    STOP_OPTIONS | {"split_on": "busy", "min_points": 2},
]
TRIPS_QUERY = """
    SELECT traj_id, object_id, list((t, x, y, fix.level, fix.zone) ORDER BY seq) FROM contra_trajectories
    JOIN contra_points AS fix USING (traj_id) GROUP BY ALL"""

records = st.tuples(
    st.sampled_from("abcdefgh"),
    st.sampled_from([0, 10, 20, 30, 200, 210, 400]),
    st.sampled_from([0, 50, 300, 9000]),
)
rule_options = st.fixed_dictionaries(
    {}, optional={"split_gap": st.just(100), "max_speed": st.just(20), "min_points": st.just(3)}
)


@pytest.mark.slow
@settings(max_examples=10)  # a load costs the same for one object as for eight
@given(
    st.lists(st.lists(records, min_size=8, max_size=40), min_size=2, max_size=3), rule_options, st.randoms()
)
def test_loads_with_many_equal_times_equal_one_load_of_accepted_files(tmp_path_factory, files, rules, rng):
    directory = tmp_path_factory.mktemp("days")
    paths = [directory / f"{day}.csv" for day in range(len(files))]
    for path, file_records in zip(paths, files, strict=True):
        lines = [f"{name},{START_SECONDS + seconds},{x},1000\n" for name, seconds, x in file_records]
        path.write_text("id,time,x,y\n" + "".join(lines))
    with contra_db.connect() as reference, contra_db.connect() as db:
        accepted = set()
        for path in rng.sample([*paths, paths[0]], len(paths) + 1):
            try:
                load_checked(db, path, cell_size=100, **rules)
                accepted.add(path)
            except contra_db.InputError as error:
                assert "other positions at the same times" in str(error)
        load_checked(reference, sorted(accepted), cell_size=100, **rules)
        assert (dump_collection(db), get_rejects(db)) == (dump_collection(reference), get_rejects(reference))


def make_random_feed(rng, object_id, count=90):
    """Return a feed with stops, gaps, equal times, invalid fixes, a boolean state and two kept columns."""
    step_lengths = np.repeat(rng.choice([0, 40], count // 5), 5) + rng.normal(0, 1, count)
    seconds = rng.choice([0, 10, 300], count, p=[0.04, 0.88, 0.08]).cumsum()
    return pd.DataFrame(
        {
            "id": object_id,
            "time": pd.to_datetime(START_SECONDS + seconds, unit="s"),
            "seq": range(count),
            "x": np.where(rng.random(count) < 0.03, np.nan, (1000 + step_lengths.cumsum()).round(3)),
            "y": 1000.0,
            "busy": rng.integers(0, 2, count // 6).repeat(6) > 0,
            "level": np.where(rng.random(count) < 0.2, np.nan, rng.integers(0, 400, count) / 4),
            "zone": rng.choice(["north", "south", None], count // 30).repeat(30),
        }
    )


def convert_source(rng, frame, path):
    """Return the rows as a random type of source, with `busy` in a random type."""
    frame = frame.astype({"busy": rng.choice(["bool", "int64", "float64"])})
    source_type = rng.choice(SOURCE_TYPES)
    path = path.with_suffix(f".{source_type}")
    match source_type:
        case "pandas":
            return frame.reset_index(drop=True)
        case "polars":
            return pl.from_pandas(frame)
        case "json":
            frame.to_json(path, orient="records", date_format="iso")
        case "csv":
            frame.to_csv(path, index=False)
        case "parquet":
            frame.to_parquet(path, index=False)
    return path


def get_trips(db):
    return {traj_id: (object_id, fixes) for traj_id, object_id, fixes in execute_sql(db, TRIPS_QUERY)}


def run_random_sequence(db, directory, seed):
    """Load three feeds in slices of time, with deletes and replacements, and compare with one load.

    One load of all rows is the reference. A deleted trip was complete, so the reference has the same trip.
    """
    rng = np.random.default_rng(seed)
    options = {"id": "id", "cell_size": 100, "keep_spikes": True, "keep": "level:DOUBLE,zone:VARCHAR"}
    options |= SPLIT_RULES[seed % len(SPLIT_RULES)]
    feeds = {object_id: make_random_feed(rng, object_id) for object_id in "abc"}
    deleted_ids = {object_id: set() for object_id in feeds}
    start = 0
    for step, end in enumerate([*sorted(rng.choice(range(20, 80), 3, replace=False)), 90]):
        previous_trips = get_trips(db) if step else {}
        rows = pd.concat(feed[max(0, start - rng.integers(2)) : end] for feed in feeds.values())
        rows = rows.sample(frac=1, random_state=rng)
        parts = [convert_source(rng, rows[half::2], directory / f"{step}-{half}") for half in (0, 1)]
        report = load_checked(db, parts, **options)
        trips = get_trips(db)
        assert set(report.new_ids) == trips.keys() - previous_trips.keys()
        assert set(report.removed_ids) == previous_trips.keys() - trips.keys()
        assert set(report.changed_ids) == {
            id for id, trip in trips.items() if previous_trips.get(id, trip) != trip
        }

        object_id, start = str(rng.choice(list(feeds))), end
        if rng.random() < 0.3:
            feeds[object_id], deleted_ids[object_id] = make_random_feed(rng, object_id), set()
            source = convert_source(rng, feeds[object_id][:end], directory / f"{step}-replacement")
            load_checked(db, source, replace=True, **options)
        elif complete_ids := sorted(id for id, trip in trips.items() if trip[0] == object_id)[:-2]:
            ids = set(rng.choice(complete_ids, 2).tolist())
            assert db.delete(ids) == len(ids)
            assert get_trips(db) == {id: trip for id, trip in trips.items() if id not in ids}
            deleted_ids[object_id] |= ids

    with contra_db.connect() as reference:
        reference.load(pd.concat(feeds.values(), ignore_index=True), **options)
        reference.delete(set().union(*deleted_ids.values()))
        assert get_trips(db) == get_trips(reference)
        source_values = {
            (row.id, row.time, row.x, row.level, row.zone)
            for row in pd.concat(feeds.values()).astype(object).replace({np.nan: None}).itertuples()
        }
        for object_id, fixes in get_trips(db).values():
            assert {(object_id, t, x, *values) for t, x, _, *values in fixes} <= source_values
        assert dump_collection(db)[2] == dump_collection(reference)[2]
        rejects = "SELECT object_id, t, x, reason, level, zone FROM contra_rejects WHERE reason <> 'missing'"
        rejects += " ORDER BY ALL"
        assert execute_sql(db, rejects) == execute_sql(reference, rejects)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(SPLIT_RULES)))
def test_loads_deletes_and_replacements_of_mixed_sources_equal_one_load(db, tmp_path, seed):
    run_random_sequence(db, tmp_path, seed)
