"""Choose whether the file or memory serves a query, and assert which one did."""

from contextlib import contextmanager
from unittest.mock import patch

from contra_db.collection.cache import CachePolicy, DataSource
from contra_db.collection.snapshot import Snapshot

_POLICIES = {DataSource.FILE: CachePolicy.ALWAYS_FILE, DataSource.MEMORY: CachePolicy.ALWAYS_MEMORY}


@contextmanager
def use_policy(db, policy):
    """Run the block under a `CachePolicy`."""
    with patch.object(db._collection.cache, "policy", policy):
        yield


@contextmanager
def record_sources(factory=None):
    """Yield a list that receives each `DataSource` chosen in the block, for one `factory` or for all."""
    sources, choose_source = [], Snapshot.choose_source

    def record_source(snapshot, requested_factory, *arguments, **options):
        source = choose_source(snapshot, requested_factory, *arguments, **options)
        if factory in (None, requested_factory):
            sources.append(source)
        return source

    with patch.object(Snapshot, "choose_source", record_source):
        yield sources


@contextmanager
def force_source(db, source, factory=None):
    """Serve the block from `source`, starting with an empty cache, and assert that it did.

    With `factory`, assert that the block asked for the value that this function builds.
    """
    db._collection.cache.evict_matching(lambda key: True)
    with use_policy(db, _POLICIES[source]), record_sources(factory) as sources:
        yield
    assert set(sources) == {source}


def query_both_sources(db, run_query, factory=None):
    """Return the result of `run_query()`, and assert that the file and memory give the same one."""
    results = []
    for source in DataSource:
        with force_source(db, source, factory):
            results.append(run_query())
    assert results[0] == results[1]
    return results[0]
