"""A byte-bounded LRU cache of data read or derived from a collection, and the policy for filling it."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import is_dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

_FIXES_PER_REQUEST = 20_000_000  # loading this many takes about as long as one request served from the file
_MAX_FILE_REQUESTS = 3  # served from the file before a value is loaded in full
_BYTES_PER_FIX = 32  # approximate size of tracks or of an index


class DataSource(Enum):
    """What serves a request."""

    FILE = auto()  # read only the rows that the request needs
    MEMORY = auto()  # load the full value into the cache, and use it


class CachePolicy(Enum):
    """How `LruCache.choose_source` decides. Results are the same under every policy."""

    ADAPTIVE = auto()
    ALWAYS_MEMORY = auto()
    ALWAYS_FILE = auto()


class CacheKey(NamedTuple):
    """Identifies a value by the function that builds it and by that function's arguments."""

    scope: Hashable  # identifies immutable data: a data version or a shard key
    factory: Callable[..., object]
    arguments: tuple[Hashable, ...]


class LruCache:
    """Thread-safe. Evicts the least recently used values once their arrays exceed `capacity_bytes`."""

    def __init__(self) -> None:
        self.capacity_bytes = 0
        self.policy = CachePolicy.ADAPTIVE
        self.request_counts: Counter[Hashable] = Counter()  # by (factory, arguments), across data versions
        self._values: dict[CacheKey, Any] = {}  # in order of last use
        self._build_locks: dict[CacheKey, threading.Lock] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: CacheKey) -> bool:
        return key in self._values

    def choose_source(
        self, key: CacheKey, request_count: int, fix_count: int, is_cached: bool, is_small: bool
    ) -> DataSource:
        """Record `request_count` requests for the value of `key`, and return the source that serves them.

        The adaptive policy serves the first requests from the file, which keeps a single request fast. It
        then switches to memory if the value `is_small`, or if tracks of `fix_count` fixes fit in the cache.
        """
        self.request_counts[key[1:]] += request_count
        if self.policy is not CachePolicy.ADAPTIVE:
            return DataSource.MEMORY if self.policy is CachePolicy.ALWAYS_MEMORY else DataSource.FILE
        if is_cached:
            return DataSource.MEMORY
        if self.request_counts[key[1:]] <= min(1 + fix_count // _FIXES_PER_REQUEST, _MAX_FILE_REQUESTS):
            return DataSource.FILE
        return (
            DataSource.MEMORY
            if is_small or _BYTES_PER_FIX * fix_count <= self.capacity_bytes
            else DataSource.FILE
        )

    def get_or_build[Value](self, key: CacheKey, build: Callable[[], Value]) -> Value:
        """Return the value of `key`. On a miss, one thread calls `build` while the others wait."""
        with self._lock:
            if key in self._values:
                self._values[key] = value = self._values.pop(key)
                return value
            build_lock = self._build_locks.setdefault(key, threading.Lock())
        with build_lock:
            if (value := self._values.get(key)) is None:
                value = build()
                with self._lock:
                    self._values[key] = value
                    self._build_locks.pop(key, None)
                self.enforce_capacity()
            return value

    def enforce_capacity(self) -> None:
        """Keep the values that fit, most recent first. The most recent one stays whatever its size."""
        with self._lock:
            retained_sizes: dict[int, int] = {}
            for age, key in enumerate(reversed(list(self._values))):
                sizes = retained_sizes | dict(_iter_array_sizes(self._values[key]))
                if age and sum(sizes.values()) > self.capacity_bytes:
                    del self._values[key]
                else:
                    retained_sizes = sizes

    def evict_matching(self, predicate: Callable[[CacheKey], bool]) -> None:
        with self._lock:
            self._values = {key: value for key, value in self._values.items() if not predicate(key)}


def count_bytes(value: object) -> int:
    """Return the size of an array, or of all arrays in nested tuples, lists and dataclasses."""
    return sum(dict(_iter_array_sizes(value)).values())


def _iter_array_sizes(value: object) -> Iterator[tuple[int, int]]:
    """Yield (id, size in bytes) for each array, so that an array shared by two values counts once."""
    if hasattr(value, "nbytes"):
        yield id(value), value.nbytes
    elif is_dataclass(value) or isinstance(value, tuple | list):
        for member in value if isinstance(value, tuple | list) else vars(value).values():
            yield from _iter_array_sizes(member)
