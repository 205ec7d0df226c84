"""A hash table and a bisection for compiled code."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from contra_db.jit import inline, inline_no_refcount

type HashTable = NDArray[np.int32]

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # that of the xorshift64* generator


@inline
def make_hash_table(max_keys: int, empty_value: int) -> HashTable:
    """Allocate a table for `find_slot`, filled with `empty_value`, that `max_keys` fill at most half."""
    slot_count = 64
    while slot_count < 2 * max_keys:
        slot_count *= 2
    return np.full(slot_count, empty_value, np.int32)


@inline_no_refcount
def find_slot(table: HashTable, keys: NDArray[np.int64], key: int, first_entry: int) -> np.uint64:
    """Return the slot that holds `key`, or else the empty slot where it belongs, by linear probing.

    A slot holds an entry: an index into `keys` and into the caller's arrays of values. A slot below
    `first_entry` is empty, so raising `first_entry` to the entry count clears the table in constant time.
    To insert, set `table[slot]` to a new entry and `keys[entry]` to `key`.
    """
    mask = len(table) - 1
    slot = np.uint64((key ^ key >> 40) * _HASH_MULTIPLIER >> 32 & mask)  # unsigned: no wraparound check
    while table[slot] >= first_entry and keys[np.uint32(table[slot])] != key:
        slot = np.uint64((np.int64(slot) + 1) & mask)
    return slot


@inline_no_refcount
def bisect_predicate[*Ts](
    predicate: Callable[[int, *Ts], bool], arguments: tuple[*Ts], low: int, high: int
) -> int:
    """Return the first integer in `range(low, high)` with `predicate(integer, *arguments)`, or `high`.

    `predicate` must be monotonic (false, then true), be decorated with `inline`, and not allocate.
    """
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if predicate(middle, *arguments) else (middle + 1, high)
    return low


@inline_no_refcount
def _is_at_least(index: int, values: NDArray[np.number], value: float) -> bool:
    return not values[index] < value


@inline_no_refcount
def _is_above(index: int, values: NDArray[np.number], value: float) -> bool:
    return not values[index] <= value


@inline_no_refcount
def bisect_left(values: NDArray[np.number], value: float, low: int, high: int) -> int:
    """As `bisect.bisect_left`: the first index in `range(low, high)` of a value >= `value`, or `high`."""
    return bisect_predicate(_is_at_least, (values, value), low, high)


@inline_no_refcount
def bisect_right(values: NDArray[np.number], value: float, low: int, high: int) -> int:
    """As `bisect.bisect_right`: the first index in `range(low, high)` of a value > `value`, or `high`."""
    return bisect_predicate(_is_above, (values, value), low, high)
