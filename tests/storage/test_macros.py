"""The tables that a public macro redirects to its `collection`."""

import re

import pytest

from contra_db.storage.macros import add_collection_parameter


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("SELECT _contra_call({}, NULL)", []),
        ("FROM _contra_tiles  -- not _contra_trips\n", ["_contra_tiles"]),
        ("FROM _contra_filter_ids('true')", ["_contra_trajectories"]),
        ("FROM _contra_layers('points', NULL, NULL)", ["_contra_meta"]),
    ],
)
def test_macro_redirects_only_the_tables_that_it_reads(body, expected):
    sql = add_collection_parameter(f"CREATE OR REPLACE MACRO contra_example() AS TABLE {body};", "NULL")
    assert re.findall(r"(\w+) AS NOT MATERIALIZED", sql) == expected
