"""Inference, called directly on a table profile."""

from copy import deepcopy
from dataclasses import FrozenInstanceError, asdict

import duckdb
import pytest

from contra_db.errors import InputError
from contra_db.ingest.context import InferredSettings, LoadContext, ReadOptions
from contra_db.ingest.inference.column_mapping import infer_mapping
from contra_db.ingest.inference.crs import infer_is_planar
from contra_db.ingest.inference.profile import TableProfile
from contra_db.ingest.inference.time_parser import add_time_columns, infer_time_encoding
from contra_db.ingest.source_table import Column, SourceTable
from contra_db.ingest.staging import create_macros

FEED = """SELECT range AS id, 'bus' AS vehicle_id, '15/10/2022 10:0' || range AS time,
    8.5 + range / 1e3 AS lon, 47.4 AS lat, 'red' AS colour FROM range(6)"""


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect() as connection:
        create_macros(connection)
        yield connection


@pytest.fixture
def make_profile(connection):
    """Return a factory of profiles. They run in a read-only transaction, so any write by inference fails."""

    def build_profile(query, **declared_names):
        relation = connection.sql(query)
        pairs = enumerate(zip(relation.columns, relation.types, strict=True))
        columns = {name: Column(name, f"c{index}", dtype) for index, (name, dtype) in pairs}
        aliases = ", ".join(column.sql for column in columns.values())
        rows = f"SELECT *, 0 AS _file, NULL AS _fault FROM ({query}) AS source({aliases})"
        declared = {role: columns[name] for role, name in declared_names.items()}
        return TableProfile(SourceTable("feed", list(columns.values()), rows, declared), connection)

    connection.execute("BEGIN TRANSACTION READ ONLY")
    yield build_profile
    connection.rollback()


def run_inference(profile, settings=None, **options):
    return infer_mapping(profile, ReadOptions(**options), settings or InferredSettings(), LoadContext())


def get_names(columns):
    return [column.name for column in columns]


def test_infer_mapping_assigns_roles(make_profile):
    mapping = run_inference(make_profile(FEED))
    assert (get_names(mapping.id.columns), mapping.time.name) == (["vehicle_id"], "time")
    assert mapping.role_descriptions == {"lon": "lon", "lat": "lat"}
    assert set(get_names(mapping.assigned_columns)) == {"vehicle_id", "time", "lon", "lat"}
    with pytest.raises(FrozenInstanceError):
        mapping.time = None


def test_infer_mapping_is_repeatable_and_leaves_settings_unchanged(make_profile):
    settings = InferredSettings(options={"timezone": "+01:00"}, facts=["filled id"])
    original = deepcopy(settings)
    mapping = run_inference(make_profile(FEED), settings)
    assert settings == original
    assert mapping == run_inference(make_profile(FEED), settings)
    assert mapping.notes == ("Read with `timezone='+01:00'`, as earlier files with these columns were.",)


def test_settings_keep_their_stored_field_names(make_profile):
    assert asdict(run_inference(make_profile(FEED), time="time").settings) == {
        "options": {"time": "time"},
        "id": ["vehicle_id"],
        "facts": ["filled id", "filled vehicle_id", "varies id"],
        "day_first": None,
        "unit": None,
        "from_format_1": False,
    }


def test_stored_fact_changes_id_and_conflicts_with_stored_id(make_profile):
    mapping = run_inference(make_profile(FEED), InferredSettings(facts=["repeats id"]))
    assert get_names(mapping.id.columns) == ["id"]
    with pytest.raises(InputError, match="were read with `id='id'`"):
        run_inference(make_profile(FEED), InferredSettings(id=["id"]))


def test_declared_roles_override_names(make_profile):
    query = "SELECT 1 AS lon, 2 AS lat, 3 AS time, 4 AS a, 5 AS b, 6 AS c, 'walk' AS d"
    mapping = run_inference(make_profile(query, lon="a", lat="b", time="c", track="d"))
    assert get_names([*mapping.positions.columns.values(), mapping.time, *mapping.id.columns]) == list("abcd")
    assert mapping.id.includes_file


def test_infer_time_encoding_returns_updated_settings(make_profile, connection):
    mapping = run_inference(profile := make_profile(FEED))
    rows = add_time_columns(profile.table.query, mapping.time, mapping)
    inference = infer_time_encoding(profile, mapping, mapping.time, rows)
    assert (inference.settings.day_first, mapping.settings.day_first) == (True, None)
    [(start,)] = connection.sql(f"SELECT min({inference.value.sql}) FROM ({rows})").fetchall()
    assert str(start) == "2022-10-15 10:00:00"


@pytest.mark.parametrize(("point", "is_planar"), [("8.501 47.402", False), ("500000 4600000", True)])
def test_infer_is_planar_returns_note_for_geometry_without_crs(make_profile, point, is_planar):
    mapping = run_inference(profile := make_profile(f"SELECT 'POINT ({point})' AS geom"))
    inference = infer_is_planar(
        profile, mapping, mapping.positions.extend_query(profile.table.query), ["feed"]
    )
    assert inference.value is is_planar and f"`planar={not is_planar}`" in inference.notes[0]
