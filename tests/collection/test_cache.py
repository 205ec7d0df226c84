"""The cache policy decides whether the file or memory serves a request."""

import duckdb
import numpy as np
import pytest

import contra_db
from contra_db.collection.cache import CacheKey, CachePolicy, DataSource, LruCache
from tests.support.cache_policy import query_both_sources, record_sources, use_policy
from tests.support.factories import load_walks

FILE, MEMORY = DataSource


@pytest.mark.parametrize(
    ("policy", "capacity_bytes", "is_small", "expected"),
    [
        (CachePolicy.ADAPTIVE, 1 << 20, False, [FILE, MEMORY, MEMORY]),
        (CachePolicy.ADAPTIVE, 0, False, [FILE, FILE, FILE]),
        (CachePolicy.ADAPTIVE, 0, True, [FILE, MEMORY, MEMORY]),
        (CachePolicy.ALWAYS_FILE, 1 << 20, True, [FILE, FILE, FILE]),
        (CachePolicy.ALWAYS_MEMORY, 0, False, [MEMORY, MEMORY, MEMORY]),
    ],
)
def test_choose_source_follows_the_policy(policy, capacity_bytes, is_small, expected):
    cache, key = LruCache(), CacheKey("version", len, ())
    cache.policy, cache.capacity_bytes = policy, capacity_bytes
    assert [cache.choose_source(key, 1, 1000, False, is_small) for _ in expected] == expected


def test_cache_evicts_the_least_recently_used_value():
    cache, keys = LruCache(), [CacheKey("version", len, (number,)) for number in range(3)]
    cache.capacity_bytes = 2 * 800
    for number in (0, 1, 0, 2):
        cache.get_or_build(keys[number], lambda: np.zeros(100))
    assert [key in cache for key in keys] == [True, False, True]


def test_file_and_memory_return_the_same_trajectory(db):
    tracks = load_walks(db, 5)
    assert query_both_sources(db, lambda: db.trajectory("t1")[:, :2].tolist()) == tracks["t1"].tolist()


def test_uncommitted_snapshot_is_served_from_memory_under_any_policy():
    with duckdb.connect() as connection:
        db = contra_db.register(connection)
        connection.begin()
        load_walks(db, 5)
        with use_policy(db, CachePolicy.ALWAYS_FILE), record_sources() as sources:
            db.trajectory("t1")
        assert sources == [MEMORY]
