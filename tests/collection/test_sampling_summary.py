"""The noise and the sampling interval that `info` shows."""

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.collection import migrations
from contra_db.collection.sampling_summary import list_sampled_ids
from tests.support.feeds import make_meridian_feed
from tests.support.released_files import extract_released_file


def get_summary(db):
    return db.info()["noise"], db.info()["sampling_interval"]


def test_summary_follows_loads_and_deletes(db):
    assert get_summary(db) == (None, None)
    db.load(make_meridian_feed(np.arange(50) * 900, 60))
    assert get_summary(db) == (3, 60)
    db.load(make_meridian_feed(np.random.default_rng(0).normal(0, 20, 500), 120, "b"))
    db.delete("a")
    assert get_summary(db) == (pytest.approx(13, abs=2), 120)  # the error is on one axis only
    db.delete("b")
    assert get_summary(db) == (None, None)


def test_summary_does_not_depend_on_load_order(db):
    rng = np.random.default_rng(0)
    table = pa.concat_tables(make_meridian_feed(rng.normal(0, 9, 40), 60 + id, str(id)) for id in range(40))
    for rows in np.array_split(rng.permutation(len(table)), 2):
        db.load(table.take(rows), cell_size=100)
    with contra_db.connect() as reference:
        reference.load(table, cell_size=100)
        assert get_summary(db) == get_summary(reference)


def test_delete_recomputes_the_summary_only_if_it_removes_a_sampled_trip(db, monkeypatch):
    db.load(pa.concat_tables(make_meridian_feed(np.arange(5) * 900, 60, str(id)) for id in range(40)))
    sampled_ids, calls = list_sampled_ids(db._collection.store), []
    monkeypatch.setattr(migrations, "summarize_sampling", lambda store: calls.append(store) or {"noise": 5})
    db.delete({str(id) for id in range(40)} - sampled_ids)
    assert (len(calls), db.info()["trajectories"], get_summary(db)) == (0, 31, (3, 60))
    db.delete(min(sampled_ids))
    assert len(calls) == 1


def test_summary_of_released_file_is_computed_on_demand(tmp_path):
    with contra_db.connect(extract_released_file(2, tmp_path), read_only=True) as db:
        noise, interval = get_summary(db)
    assert noise >= 3 and interval > 0
