"""The compiled hash table and bisection, against Python's dict and bisect."""

import bisect
import math

import numpy as np
import pytest

from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import bisect_left, bisect_predicate, bisect_right, find_slot, make_hash_table


@compiled
def assign_entries(values, group_size, initial_entry):
    """Number the distinct values of each group of `group_size`, reusing one table."""
    table = make_hash_table(group_size, initial_entry - 1)
    keys, entries = np.zeros(len(values) + 1, np.int64), np.empty_like(values)
    entry_count = first_entry = initial_entry
    for index, key in enumerate(values):
        if index % group_size == 0:
            first_entry = entry_count
        slot = find_slot(table, keys, key, first_entry)
        if table[slot] < first_entry:
            table[slot], keys[entry_count] = entry_count, key
            entry_count += 1
        entries[index] = table[slot]
    return entries


@compiled
def bisect_both_sides(values, value, low, high):
    return bisect_left(values, value, low, high), bisect_right(values, value, low, high)


@inline
def has_square_above(root, square):
    return root * root > square


@compiled
def find_integer_root(square):
    return bisect_predicate(has_square_above, (square,), 0, square + 1) - 1


@pytest.mark.parametrize("initial_entry", [0, 1])
@pytest.mark.parametrize("group_size", [1, 32, 500])
def test_hash_table_numbers_keys_like_a_dict(group_size, initial_entry):
    random = np.random.default_rng(0)
    values = random.choice(np.r_[random.integers(-(2**63), 2**63 - 1, 300), -50:50], 2000)
    entries = {}
    expected = [
        entries.setdefault((index // group_size, key), initial_entry + len(entries))
        for index, key in enumerate(values)
    ]
    assert assign_entries(values, group_size, initial_entry).tolist() == expected


@pytest.mark.parametrize(("low", "high"), [(0, 7), (2, 5), (3, 3)])
def test_bisection_equals_the_standard_library(low, high):
    values = np.array([0.0, 1, 1, 1, 3, 3, 4])
    for value in np.arange(-1, 5.5, 0.5):
        expected = bisect.bisect_left(values, value, low, high), bisect.bisect_right(values, value, low, high)
        assert bisect_both_sides(values, value, low, high) == expected


def test_bisect_predicate_returns_the_first_true_integer():
    assert [find_integer_root(square) for square in range(50)] == [math.isqrt(n) for n in range(50)]
