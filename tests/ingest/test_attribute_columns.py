"""Attribute values that arrive in different types and spellings."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.factories import execute_sql
from tests.support.feeds import get_trip_xs, make_even_feed


def load_states(db, *states):
    """Load one fix for each state, each in a load of its own, and return the column's type."""
    for index, state in enumerate(states):
        values = state if isinstance(state, pa.Array) else [state]
        db.load(make_even_feed(index, first=10 * index, state=values), split_on="state")
    return execute_sql(db, "SELECT typeof(state) FROM contra_trajectories LIMIT 1")[0][0]


@pytest.mark.parametrize(
    ("first", "second", "expected_type"),
    [
        (True, "True", "BOOLEAN"),
        ("TRUE", True, "BOOLEAN"),
        (True, 1, "BOOLEAN"),
        (1.0, "1", "DOUBLE"),
        (1, "1.0", "BIGINT"),
        ("1.0", 1, "BIGINT"),
        ("1", "1.0", "VARCHAR"),
        ("204", 204, "VARCHAR"),
        ("busy", "busy ", "VARCHAR"),
        (pa.array([0.1], pa.float32()), 0.1, "DOUBLE"),
        (Decimal("1.10"), "1.1", "DECIMAL(3,2)"),
        (float("nan"), "", "DOUBLE"),
        (datetime(2024, 5, 1, 10), "2024-05-01T10:00:00", "TIMESTAMP"),
    ],
)
def test_equal_value_in_another_type_continues_trip(db, first, second, expected_type):
    assert load_states(db, first, second) == expected_type
    assert get_trip_xs(db) == [[0, 1]]


@pytest.mark.parametrize(
    ("first", "second", "expected_type"),
    [
        (7, "007", "VARCHAR"),
        (True, 2, "BIGINT"),
        (1, "1.5", "DOUBLE"),
        (True, "unknown", "VARCHAR"),
        (2**53 + 1, float(2**53), "BIGINT"),
        ("1", pa.array([None], pa.float64()), "VARCHAR"),
    ],
)
def test_different_value_starts_trip_and_widens_type_if_needed(db, first, second, expected_type):
    assert load_states(db, first, second) == expected_type
    assert get_trip_xs(db) == [[0], [1]]
