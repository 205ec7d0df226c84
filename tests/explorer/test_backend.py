"""The answers to the page's requests, without a server."""

import json
import shlex
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.errors import ContraWarning, InputError, NotFoundError
from contra_db.explorer import backend as backend_module
from contra_db.explorer import calls, density
from contra_db.explorer.backend import Backend
from contra_db.explorer.encoding import decode_geometries
from contra_db.export.geoarrow import encode_wkb
from contra_db.geometry.tracks import Tracks

QUOTED_ID, QUOTED_COLUMN, QUOTED_VALUE = """-a 'b" $(c) <i>""", 'the "kind"', "x' OR '1'='1"
LINE, AREA = [[0, 5], [900, 5]], [[200, -10], [400, -10], [400, 40], [200, 40]]


def make_fixes():
    """Three parallel trips on consecutive days, at y = 0, 30 and 500."""
    days = np.array(["2024-05-01", "2024-05-02", "2024-05-03"], "datetime64[s]")
    return pa.table(
        {
            "id": np.repeat([QUOTED_ID, "b", "c"], 3),
            "time": days.repeat(3) + np.tile([0, 60, 120], 3),
            "x": [0, 450, 900] * 3,
            "y": np.repeat([0, 30, 500], 3),
            "seats": [2, 4, 6, 3, 3, 3, 10, 10, 10],
            QUOTED_COLUMN: np.repeat([QUOTED_VALUE, "9", "10"], 3),
        }
    )


def make_backend(db):
    return Backend(db, db._collection)


def make_request(**changes):
    return {"tool": "line", "vertices": LINE, "search": "similar", "measure": "frechet"} | changes


def make_filters(column, operator, value):
    return {"conditions": [{"column": column, "operator": operator, "value": value}]}


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    path = tmp_path_factory.mktemp("explorer") / "my trips.duckdb"
    with contra_db.connect(path, collection="north") as db:
        db.load(make_fixes(), keep=["seats:BIGINT", QUOTED_COLUMN])
    with contra_db.connect(path, read_only=True, collection="north") as db:
        yield make_backend(db)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"k": "2"}, [QUOTED_ID, "b"]),
        ({"tool": "trip", "trip": QUOTED_ID, "within": "100"}, ["b"]),
        ({"search": "passes", "vertices": LINE[::-1], "within": "10", "reverse": True}, [QUOTED_ID]),
        (
            {"tool": "trip", "trip": "b", "search": "overlaps", "within": "40", "min_length": "99"},
            [QUOTED_ID],
        ),
        ({"tool": "area", "vertices": AREA}, [QUOTED_ID, "b"]),
        ({"filters": make_filters(QUOTED_COLUMN, "=", QUOTED_VALUE)}, [QUOTED_ID]),
    ],
)
def test_copied_code_and_download_return_the_shown_rows(backend, cli, changes, expected):
    response, db = backend.handle_request(request := make_request(**changes)), backend.database
    code = response["code"]
    assert response["ids"] == expected
    assert eval(code["python"], {"db": db})["traj_id"].to_pylist() == expected
    assert [row[0] for row in db.sql(code["sql"]).fetchall()] == expected
    _, command, *arguments = shlex.split(code["command"])
    assert [row["traj_id"] for row in json.loads(cli(command, "--format=json", *arguments)[1])] == expected
    features = json.loads(backend.export_geojson(request))["features"]
    assert [feature["properties"]["traj_id"] for feature in features] == expected


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"start": "2024-05-02T00:01"}, ["b", "c"]),
        ({"start": "2024-05-02T00:01", "end": "2024-05-02T23:00"}, ["b"]),
        (make_filters("seats", ">", "2.5"), ["b", "c"]),
        (make_filters("seats", "=", ""), [QUOTED_ID, "b", "c"]),
        (make_filters(QUOTED_COLUMN, ">", "9"), ["c"]),
        (make_filters(QUOTED_COLUMN, "contains", "' OR"), [QUOTED_ID]),
    ],
)
def test_filters_select_trips(backend, filters, expected):
    assert backend.handle_request(make_request(filters=filters))["ids"] == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"filters": make_filters("1 OR seats", "=", "1")}, "has no column"),
        ({"filters": make_filters("seats", "= 1 OR 1 =", "1")}, "`operator`"),
        ({"filters": make_filters("seats", "=", "1 OR true")}, "holds numbers"),
        ({"filters": {"end": "now()"}}, "`end`"),
        ({"k": "many"}, "`k`"),
        ({"within": "-1"}, "`within`"),
        ({"tool": "area", "vertices": [AREA[index] for index in (0, 2, 1, 3)]}, "edges of the area cross"),
        ({"search": "delete"}, "`search`"),
    ],
)
def test_invalid_option_returns_an_error(backend, changes, expected):
    assert expected in backend.handle_request(make_request(**changes))["error"]


def test_typed_id_is_never_read_as_a_query(backend):
    for method in (backend.handle_request, backend.export_geojson):
        with pytest.raises(NotFoundError):
            method(make_request(tool="trip", trip="LINESTRING(0 0, 900 0)"))


def test_empty_result_has_a_message(backend):
    response = backend.handle_request(make_request(filters={"end": "2000-01-01"}))
    assert response["message"] == "No trip is near enough under this measure. The filters apply."


def test_warning_is_attributed_to_the_module_that_the_server_filters(backend):
    with pytest.warns(ContraWarning, match="far from all data") as record:
        backend.handle_request(make_request(vertices=[[1e7, 1e7], [1e7, 2e7]]))
    assert record[0].filename == calls.__file__


def test_truncated_result_states_both_counts(backend, monkeypatch):
    monkeypatch.setattr(backend_module, "MAX_SHOWN_ROWS", 2)
    response = backend.handle_request(make_request())
    assert response["message"] == "3 matches. The first 2 are shown, and the download has all."
    assert response["lines"]["rows"] == [0, 1]


@pytest.mark.parametrize(
    "changes",
    [
        {"tool": "area", "vertices": AREA},
        {"search": "overlaps", "within": "40", "min_length": "99"},
        {"search": "passes", "within": "40"},
    ],
)
def test_large_collection_gets_a_partial_and_then_the_complete_result(db, monkeypatch, changes):
    db.load(make_fixes())
    monkeypatch.setattr(backend_module, "MAX_SHOWN_ROWS", 1)
    backend, request = make_backend(db), make_request(filters={"start": "2024-01-01"}, **changes)
    expected = backend.handle_request(request, allow_partial=True)
    assert expected["message"].startswith("2 matches. The first 1") and "is_partial" not in expected
    monkeypatch.setattr(backend_module, "_PARTIAL_FIXES", 3)
    partial = backend.handle_request(request, allow_partial=True)
    assert partial["is_partial"] and partial["ids"] == [QUOTED_ID] and partial["code"] == expected["code"]
    assert partial["message"].startswith("Partial result: 1 match in 1 of 3 trips")
    assert backend.handle_request(request) == expected


def test_click_selects_the_nearest_trip_with_its_values(backend):
    details = backend.handle_request(make_request(tool="trip", click=[200, 12, 50]))["details"]
    assert details["id"] == QUOTED_ID
    assert details["summary"]["end_time"] == str(datetime(2024, 5, 1, 0, 2))
    assert dict(details["fixes"])["seats"] == ["2", "4", "6"]
    assert backend.handle_request(make_request(tool="trip", click=[200, 250, 50]))["trip"] == ""


@pytest.mark.parametrize(
    "wkt",
    [
        "SRID=4326;LINESTRING(179.9 -17, -179.9 -17.1)",
        "SRID=4326;LINESTRING(10 88, 100 89)",
        "SRID=4326;LINESTRING(-170 -88, 100 -89)",
        "SRID=32632;LINESTRING(500000 5500000, 501000 5500300)",
    ],
)
def test_drawing_over_a_trip_finds_it(db, wkt):
    db.load(pa.table({"id": ["a"], "wkt": [wkt]}))
    backend = make_backend(db)
    vertices = backend.space.project_points(db.trajectory("a"))
    assert (np.abs(vertices - backend.frame.center) <= backend.frame.size / 2).all()
    response = backend.handle_request(make_request(vertices=vertices.tolist()))
    assert float(response["columns"]["distance"][0]) < 0.01
    assert backend.handle_request(make_request(tool="trip", click=[*vertices[1], 50]))["trip"] == "a"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("inside", "outside", "corners"),
    [
        ("179 15, -179 16", "100 15, 101 16", [(170, 10), (-170, 10), (-170, 25), (170, 25)]),
        ("179 86, -179 86", "0 86, 1 86", [(170, 85), (-170, 85), (-170, 87), (170, 87)]),
        ("10 88, 100 89", "0 70, 1 70", [(0.1, 80), (120.2, 80), (-120.3, 80)]),
    ],
)
def test_area_is_the_drawn_one_in_either_direction(db, inside, outside, corners, order):
    lines = [f"SRID=4326;LINESTRING({points})" for points in (inside, outside)]
    db.load(pa.table({"id": ["inside", "outside"], "wkt": lines}))
    backend = make_backend(db)
    vertices = backend.space.project_points(np.array(corners[::order], float)).tolist()
    assert backend.handle_request(make_request(tool="area", vertices=vertices))["ids"] == ["inside"]


def test_decode_geometries_inverts_encode_wkb():
    tracks = Tracks.from_arrays([[(1, 2)], [(179, 0), (-179, 2)], [(3, 4), (5, 6)]], planar=False)
    parts, rows = decode_geometries([None, *encode_wkb(tracks).to_pylist()], planar=False)
    assert rows.tolist() == [1, 2, 2, 3]
    assert parts.xy[:, 0].tolist() == [1, 179, 180, -180, -179, 3, 5]


@pytest.mark.parametrize("sample_size", [1, 100])
@pytest.mark.parametrize(("where", "line_count"), [(None, 3), ("seats > 2", 2), ("false", 0)])
def test_density_draws_each_filtered_trip(backend, monkeypatch, sample_size, where, line_count):
    monkeypatch.setattr(density, "SAMPLE_SIZE", sample_size)

    def render_image(snapshot):
        mask = density.evaluate_mask(snapshot, where)
        return density.render_density(snapshot, backend.space, mask, backend.frame, (80, 80), lambda: None)

    assert np.count_nonzero(backend.collection.run_on_snapshot(render_image)[:, 40, 3]) == line_count


def test_explore_refuses_an_empty_collection(db):
    with pytest.raises(InputError, match="no trajectories"):
        db.explore()
