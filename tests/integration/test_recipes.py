"""Runs each recipe of the manual verbatim on synthetic trips with a known answer."""

import csv
import json
from contextlib import chdir
from datetime import datetime
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.export.tables import write_rows
from tests.support.doc_examples import extract_commands, extract_examples, read_page

pytestmark = pytest.mark.slow

CENTRE, AIRPORT = (-8.611, 41.148), (-8.670, 41.237)
STREET = [(-8.6432, 41.1683), (-8.6555, 41.1781)]  # 1,500 m
EAST = [CENTRE, (-8.587, 41.199), (-8.650, 41.204), AIRPORT]
WEST = [CENTRE, *STREET, AIRPORT]
DETOUR = [CENTRE, *STREET, (-8.662, 41.207), (-8.68, 41.21), (-8.665, 41.218), AIRPORT]
HOUR, DAY = 3600, 86_400


def make_trip(id, corners, start=0, speed=10, interval=15, wait=0):
    """Return noisy fixes along a polyline, followed by `wait` seconds at its end."""
    corners = np.array(corners, float)
    metres = np.diff(corners, axis=0) * [111_195 * np.cos(np.radians(corners[0, 1])), 111_195]
    arrivals = np.append(0, np.hypot(*metres.T).cumsum() / speed)
    seconds = np.arange(0, arrivals[-1] + wait + interval, interval)
    errors = np.random.default_rng([start, *id.encode()]).normal(0, 3e-5, (2, len(seconds)))
    lon, lat = errors + [np.interp(seconds, arrivals, axis) for axis in corners.T]
    time = np.datetime64("2024-05-06", "s") + (start + seconds).astype("timedelta64[s]")
    return pa.table({"traj_id": [id] * len(time), "time": time, "lon": lon, "lat": lat})


@pytest.fixture(scope="module")
def recipe_directory(tmp_path_factory):
    harbour, sea, ocean = (-74.05, 40.65), (-74.05, 40.6), [(-28, 15), (-40, 17), (-52, 17)]
    collections = {
        "taxis": [
            *(make_trip(f"east-{n}", EAST, 600 * n) for n in range(10)),
            *(make_trip(f"west-{n}", WEST, 8 * HOUR + 60 * n, speed=5) for n in range(6)),
            *(make_trip(f"late-{n}", WEST, 22 * HOUR + 60 * n) for n in range(6)),
            make_trip("detour", DETOUR, 22 * HOUR),
            make_trip("parked", [CENTRE, CENTRE], wait=600),
        ],
        "buses": [make_trip("usual", WEST), make_trip("partial", STREET), make_trip("diverted", DETOUR)],
        "ships": [
            *(
                make_trip(id, [harbour, sea], start, 5)
                for id, start in [("tug", 0), ("barge", 15), ("ferry", HOUR)]
            ),
            *(make_trip(id, [sea, sea], DAY, wait=HOUR) for id in ("moored", "alongside")),
        ],
        "storms": [
            make_trip("recurved", [*ocean, (-65, 30), (-50, 50)], interval=6 * HOUR),
            make_trip("southerly", [(-28, 10), (-52, 10)], interval=6 * HOUR),
        ],
    }
    home, work = CENTRE, STREET[1]
    days = [
        make_trip("me", path, day * DAY + hour * HOUR, interval=60, wait=8 * HOUR)
        for day in range(6)
        for hour, path in [(8, [home, work]), (17, [work, home])]
    ]
    with chdir(tmp_path_factory.mktemp("recipes")):
        for name, trips in collections.items():
            with contra_db.connect(f"{name}.duckdb") as db:
                db.load(pa.concat_tables(trips))
        write_rows(pa.concat_tables(days), Path("phone.csv"))
        write_rows(make_trip("now", ocean, interval=6 * HOUR), Path("so-far.csv"))
        Path("planned.geojson").write_text(json.dumps({"type": "LineString", "coordinates": WEST}))
        return Path.cwd()


def read_recipe(heading):
    """Return the section of the recipes whose heading contains `heading`."""
    sections = read_page("docs/recipes.md").split("\n## ")
    (recipe,) = [section for section in sections if heading in section.split("\n")[0]]
    return recipe


@pytest.fixture
def run_recipes(recipe_directory, cli, monkeypatch):
    """Run the recipes whose headings contain the given words. Returns the rows of each command."""
    monkeypatch.chdir(recipe_directory)

    def run_sections(*headings, names=None):
        results = []
        for heading in headings:
            for kind, code in extract_examples(read_recipe(heading)):
                if kind == "python":
                    exec(code, names)
                    continue
                for arguments in (
                    extract_commands(code) if kind == "console" else [["sql", "taxis.duckdb", code]]
                ):
                    exit_code, output, messages = cli(*arguments)
                    assert exit_code == 0, messages
                    results.append(list(csv.DictReader(output.splitlines())))
        return results

    return run_sections


def get_column(rows, name):
    return [row[name] for row in rows]


def test_sketch_recipe_finds_the_trips_along_the_line(run_recipes):
    similar, passes = run_recipes("sketch")
    east = {f"east-{n}" for n in range(10)}
    assert set(get_column(similar, "traj_id")) == set(get_column(passes, "traj_id")) == east


def test_planned_against_observed_recipe_matches_runs_with_shapes(run_recipes):
    shapes = {"east": EAST, "west": WEST, "west-back": WEST[::-1]}
    rows = [f"{name},{lat},{lon},{seq}" for name in shapes for seq, (lon, lat) in enumerate(shapes[name])]
    Path("shapes.txt").write_text("\n".join(["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", *rows]))
    run_recipes("Which planned line", names=(names := {}))
    names["db"].close()
    partial, diverted, usual = names["matches"]
    assert partial[0] == "partial" and diverted[:2] == ("diverted", "west") and diverted[2] > 500
    assert usual[:2] == ("usual", "west") and usual[2] < 50


def test_commute_recipe_finds_two_places_and_two_routes(run_recipes):
    _, stops, routes = run_recipes("commute")
    assert sorted(get_column(stops, "place")) == ["0"] * 6 + ["1"] * 6
    assert get_column(routes, "size") == ["6", "6"]


def test_a_to_b_recipe_finds_routes_and_a_detour(run_recipes):
    names = {}
    run_recipes("A to B", "GeoPandas", names=names)
    names["db"].close()
    routes = {(row["traj_id"].split("-")[0], row["cluster"]) for row in names["routes"].to_pylist()}
    assert routes - {("detour", 0), ("detour", -1)} == {("west", 0), ("late", 0), ("east", 1)}
    assert names["detours"]["traj_id"][0].as_py() == names["worst"].traj_id[0] == "detour"
    assert names["worst"].geometry[0].bounds[0] == pytest.approx(-8.68, abs=0.002)
    layer = geopandas.read_file("routes.gpkg")
    assert len(layer) == 2 and layer.crs.is_geographic and names["stretches"].crs.is_geographic


def test_planned_line_recipe_flags_only_the_diverted_run(run_recipes):
    (runs,) = run_recipes("left a planned line")
    assert (
        [run_sections["traj_id"] for run_sections in runs if float(run_sections["off_length"])]
        == get_column(runs, "traj_id")[:1]
        == ["diverted"]
    )
    assert min(runs, key=lambda run_sections: float(run_sections["covered"]))["traj_id"] == "partial"


def test_travel_time_recipe_reports_time_by_hour(run_recipes):
    (hours,) = run_recipes("by the hour")
    assert [(row["hour"], row["passes"]) for row in hours] == [("8", "6"), ("22", "7")]
    assert list(map(float, get_column(hours, "seconds"))) == pytest.approx([300, 150], abs=5)


def test_daily_totals_recipe_excludes_drift(run_recipes):
    _, days = run_recipes("day's totals")
    assert get_column(days, "period_start")[:2] == ["2024-05-05T23:00:00Z", "2024-05-06T23:00:00Z"]
    commute = 2 * 5010  # between the centre and the end of the street
    assert list(map(float, get_column(days, "moving_length")))[:6] == pytest.approx([commute] * 6, rel=0.01)


def test_elevation_recipe_gives_height_by_distance_and_time(run_recipes, recipe_directory):
    points = "".join(
        f'<trkpt lat="{n / 1000}" lon="9"><ele>{height}</ele><time>2024-05-06T08:0{2 * n}:00Z</time></trkpt>'
        for n, height in enumerate([500, 520, 510])
    )
    (recipe_directory / "hike.gpx").write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    _, profile, minutes = run_recipes("elevation profile")
    assert list(map(float, get_column(profile, "metres"))) == pytest.approx([0, 111.2, 222.4], abs=0.1)
    assert list(map(float, get_column(profile, "elevation"))) == [500, 520, 510]
    assert list(map(float, get_column(minutes, "elevation"))) == [500, 510, 520, 515, 510]


def test_busiest_recipe_counts_all_western_trips(run_recipes):
    (stretches,) = run_recipes("busiest")
    assert stretches[0]["trips"] == "13"


def test_convoy_recipe_excludes_moored_ships(run_recipes):
    ((convoy,),) = run_recipes("convoy")
    assert (convoy["a"], convoy["b"]) == ("barge", "tug")


def test_recorded_twice_recipe_lists_only_the_second_recording(db):
    parked = pa.table(
        {
            "traj_id": ["a", "a", "b", "b"],
            "time": np.array([0, 600] * 2, "datetime64[s]"),
            "lon": [9] * 4,
            "lat": [50] * 4,
        }
    )
    db.load(parked)
    db.load(pa.concat_tables([make_trip("watch", WEST), make_trip("phone", WEST, interval=5)]))
    db.load(make_trip("later", WEST, DAY))
    ((_, query),) = extract_examples(read_recipe("record twice"))
    assert [row[:2] for row in db.sql(query).fetchall()] == [("phone", "watch")]


def test_storm_recipe_ranks_analogues(run_recipes):
    (storms,) = run_recipes("storms")
    assert get_column(storms, "traj_id") == ["recurved", "southerly"]
    assert datetime.fromisoformat(storms[0]["exited"]).day == 9  # 2,600 km at 10 m/s


def test_zones_recipe_counts_visits_and_flows(run_recipes):
    points = geopandas.points_from_xy(*zip(CENTRE, STREET[0], AIRPORT, strict=True), crs=4326).to_crs(3763)
    zones = geopandas.GeoDataFrame({"name": ["centre", "street", "airport"]}, geometry=points.buffer(300))
    zones.to_file("zones.geojson")
    visits, flows = run_recipes("Which zones")
    assert [get_column(visits, "area_id").count(name) for name in zones["name"]] == [24, 13, 23]
    assert [list(row.values())[:3] for row in flows] == [
        ["centre", "airport", "23"],
        ["centre", "centre", "1"],
    ]


def test_arrivals_recipe_clusters_the_last_stretch(run_recipes):
    run_recipes("only the arrivals", names=(names := {}))
    clusters = {row["traj_id"]: row["cluster"] for row in names["approaches"].to_pylist()}
    names["db"].close()
    assert len(clusters) == 23
    assert 0 <= clusters["west-0#1"] == clusters["late-0#1"] != clusters["east-0#1"] >= 0
