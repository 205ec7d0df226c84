import json
import os
import queue
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote
from xml.etree import ElementTree

import geopandas
import nbclient
import nbformat
import numpy as np
import pyarrow as pa
import pytest
import shapely
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from contra_db.errors import InputError, NotFoundError
from contra_db.geometry.tracks import Tracks
from contra_db.plotting import bokeh_map, matplotlib_layers
from contra_db.plotting.coastlines import project_coastlines
from contra_db.plotting.projection import ProjectedScene
from contra_db.plotting.scene import MUTED_COLOR, Scene, get_color, make_translucent_layer
from contra_db.plotting.scenes import render_scene
from contra_db.plotting.target import Bbox, PlotTarget
from tests.support.factories import REGIONS, execute_sql, load_walks, make_fixes

SPECIAL_IDS = (
    "$a_{$",
    "</script><script>document.title='run'</script>",
    "<img src=x> @label &amp;",
    "東京 Ωж\x07",
)


def project_tracks(*tracks, planar=False):
    layer = make_translucent_layer(None, Tracks.from_arrays(tracks, planar), ["id"] * len(tracks), ["red"])
    return ProjectedScene.from_scene(Scene("", "", planar, [layer]))


def find_pixels(path, expected_color):
    """Return the rows and columns of the pixels that are close to `expected_color`."""
    return np.nonzero(np.abs(imread(path)[..., :3] - to_rgb(expected_color)).max(axis=2) < 0.08)


def read_svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.slow
@pytest.mark.parametrize("region, suffix", list(zip(REGIONS, ["svg", "html", "png", "html"], strict=True)))
def test_each_query_writes_its_plot(db, tmp_path, region, suffix):
    track = max(load_walks(db, 14, region).values(), key=len)
    paths = [tmp_path / f"{number}.{suffix}" for number in range(9)]
    db.plot(paths[0])
    db.plot(paths[1], where="false")
    db.similar("t1", plot=paths[2])
    db.similar_many(["t1", track], 2, plot=paths[3])
    db.distance("t1", track, plot=paths[4])
    db.cluster(within=0.3, min_size=2, plot=paths[5])
    db.cluster(where="false", plot=paths[6])
    assert len(db.passes(track, 50, plot=paths[7]))
    assert len(db.encounters(300, plot=paths[8]))
    start = {"png": b"\x89PNG", "svg": b"<?xml", "html": b"<!DOCTYPE html>"}[suffix]
    assert all(path.read_bytes().lstrip().startswith(start) for path in paths)
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.parametrize("lon, lat", [(10, 0), (10, 60), (179.99, -70), (None, None)])
def test_a_square_is_drawn_square(db, tmp_path, lon, lat):
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], float)
    if lon is not None:
        square = (lon, lat) + square * (0.02 / np.cos(np.radians(lat)), 0.02)
    db.load(make_fixes({f"{number}": square for number in range(40)}, planar=lon is None))
    db.plot(tmp_path / "square.png")
    rows, columns = find_pixels(tmp_path / "square.png", get_color(0))
    assert np.ptp(rows) > 500 and np.ptp(columns) == pytest.approx(np.ptp(rows), rel=0.01)


def test_projection_draws_no_line_across_the_map_at_the_date_line():
    assert project_tracks([(179.9, 0), (-179.9, 0.1)]).compute_frame().size.max() < 30_000
    around = project_tracks(*([(lon, 10), ((lon + 220) % 360 - 180, 20)] for lon in range(-180, 180, 30)))
    (lines,) = around.lines.values()
    assert len(lines.track_indices) > 12 and set(lines.track_indices) == set(range(12))
    assert max(np.abs(np.diff(line, axis=0)).max(initial=0) for line in lines.split_lines()) < 200_000


def test_a_step_over_the_pole_is_short():
    (lines,) = project_tracks([(30, 89.99), (-150, 89.99)]).lines.values()
    assert np.hypot(*np.diff(lines.xy, axis=0).T).sum() == pytest.approx(2223.9, rel=0.01)


def test_frame_of_a_dense_plot_excludes_an_outlier():
    projected = project_tracks(*([(0, y), (1000, y)] for y in range(900)), [(9e6, 0)], planar=True)
    assert projected.compute_frame().size.max() < 2000
    assert projected.format_caption(projected.compute_frame()).endswith("Outside the frame: 1.")


@pytest.mark.parametrize("region", REGIONS)
def test_distance_plot_shows_the_stored_cells(db, scenes, region):
    tracks = load_walks(db, 12, region)
    a = max(tracks, key=lambda id: len(tracks[id]))
    b = db.similar(a)["traj_id"][-1].as_py()
    db.distance(a, b, plot="cells.png")
    cells_a, cells_b = (
        {cell for (cell,) in execute_sql(db, "SELECT cell_id FROM contra_cells WHERE traj_id = ?", id)}
        for id in (a, b)
    )
    shared, only_a, only_b = (cells.corners for cells in scenes[0].cells)
    assert (len(shared), len(only_a), len(only_b)) == (
        len(cells_a & cells_b),
        len(cells_a - cells_b),
        len(cells_b - cells_a),
    )
    boxes = np.concatenate([shared, only_a])
    assert all(((boxes[:, 0] <= fix) & (fix <= boxes[:, 2])).all(axis=1).any() for fix in tracks[a])


def test_a_pass_is_cut_at_its_times(db, scenes):
    db.load(make_fixes({"ride": [(-100, 5), (600, 5), (-100, 5)]}, times=True))
    db.passes([(0, 0), (500, 0)], 20, reverse=True, plot="passes.png")
    ends = {layer.name: layer.tracks.xy[:, 0] for layer in scenes[0].layers}
    assert ends["passes"] == pytest.approx([0, 500], abs=0.01)
    assert ends["reversed passes"] == pytest.approx([500, 0], abs=0.01)


def test_a_pass_without_times_is_cut_too(db, scenes):
    db.load(make_fixes({"ride": [(-100, 5), (600, 5)]}))
    db.passes([(0, 0), (500, 0)], 20, plot="passes.png")
    assert scenes[0].layers[1].tracks.xy[:, 0] == pytest.approx([0, 500], abs=0.01)


def test_clusters_get_panels_and_bold_medoids(db, scenes):
    load_walks(db, 300)
    table = pa.table(
        {
            "traj_id": [f"t{n}" for n in range(305)],
            "cluster": [None, *range(304)],
            "is_medoid": [False] + [True] * 304,
        }
    )
    db.plot("many.png", clusters=table)
    (scene,) = scenes
    assert scene.title == "299 clusters in 300 trajectories"
    assert len(scene.panels) == 36 and scene.panels[-1] == "noise · 1 trip"
    assert sum(len(layer.tracks) for layer in scene.layers if not layer.bold) == 300
    assert {layer.name for layer in scene.layers if layer.bold} == set(scene.panels[:-1])
    (noise,) = ProjectedScene.from_scene(scene).select_panel(scene.panels[-1]).lines
    assert noise.colors == [MUTED_COLOR]  # darker than the trips behind it


def test_a_dense_plot_is_rasterized(db, tmp_path, monkeypatch):
    monkeypatch.setattr(matplotlib_layers, "_RASTER_POINTS", 100)
    monkeypatch.setattr(bokeh_map, "_MAX_LINES", 600)
    db.load(
        make_fixes({f"{index}": [(0, index % 2 * 500), (1000, index % 2 * 500)] for index in range(1200)})
    )
    for name in ("crowd.png", "crowd.svg", "crowd.html"):
        db.plot(tmp_path / name)
    red, _, blue = imread(tmp_path / "crowd.png")[..., :3].transpose(2, 0, 1)
    assert ((blue - red > 0.2).sum(axis=1) > 800).sum() == 2
    assert (tmp_path / "crowd.svg").read_text(encoding="utf-8").count("<image") == 1
    assert "One in 2 is drawn" in (tmp_path / "crowd.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
def test_ids_stay_text_in_figures(db, tmp_path):
    db.load(make_fixes({id[:30]: [(index, 0)] for index, id in enumerate(SPECIAL_IDS)}))
    db.plot(tmp_path / "ids.png")
    db.plot(tmp_path / "ids.svg")
    assert {id[:30].replace("\x07", "\\x07") for id in SPECIAL_IDS} <= set(
        read_svg_texts(tmp_path / "ids.svg")
    )


def test_plot_rejects_invalid_arguments(db, tmp_path):
    load_walks(db, 3)
    for path, arguments, message in [
        ("a.jpg", {}, "png, .svg, .html"),
        ("nowhere/a.png", {}, "directory that exists"),
        ("a.png", {"ids": ["t1", "nobody"]}, "nobody"),
        ("a.png", {"clusters": "routes"}, "no table 'routes'"),
        ("a.png", {"bbox": (1, 2, 3)}, "four numbers"),
        ("a.png", {"bbox": (0, 5, 5, 0)}, "has no area"),
        ("a.png", {"bbox": "0,0,nan,1"}, "has no area"),
        ("a.png", {"ax": "left"}, "Matplotlib Axes"),
        ("a.png", {"clusters": 5}, "traj_id and cluster"),
        ("a.png", {"clusters": pa.table({"traj_id": ["t1"]})}, "traj_id and cluster"),
    ]:
        with pytest.raises((InputError, NotFoundError), match=message):
            db.plot(tmp_path / path, **arguments)
    with pytest.raises(InputError, match=r"`?plot`? too"):
        db.similar("t1", bbox=(0, 0, 1, 1))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_smallest_panels_show_their_full_headings(db, tmp_path):
    db.load(make_fixes({f"t{n}": [(0, 300 * n + 120 * (n % 2)), (9000, 300 * n)] for n in range(420)}))
    clusters = pa.table({"traj_id": [f"t{n}" for n in range(420)], "cluster": np.arange(420) // 12})
    db.plot(tmp_path / "routes.svg", clusters=clusters)
    headings = [
        text for text in read_svg_texts(tmp_path / "routes.svg") if text and text.startswith("cluster ")
    ]
    assert len(headings) == 35 and all(" · 12 trips ±" in heading for heading in headings)


def test_legend_truncates_a_long_id_and_keeps_its_values(db, tmp_path):
    db.load(make_fixes({"a" * 60: [(0, 0), (0, 300), (600, 300), (600, 0)]}))
    db.deviations([(0, 0), (600, 0)], within=50, plot=tmp_path / "off.svg")
    assert any(
        re.fullmatch("a+…a+ · off for 1,100, up to 300, 500 extra", text)
        for text in read_svg_texts(tmp_path / "off.svg")
    )


def test_narrow_legend_omits_whole_values(db):
    db.load(make_fixes({"a": [(0, 0), (0, 300), (600, 300), (600, 0)]}))
    figure, axes = pyplot.subplots(figsize=(4, 4))
    db.deviations([(0, 0), (600, 0)], within=50, ax=axes)
    pyplot.close(figure)
    assert "a · off for 1,100, up to 300" in [text.get_text() for text in axes.get_legend().get_texts()]


def test_an_encounter_that_meets_min_travel_is_drawn_as_moving(db, scenes):
    db.load(make_fixes({"a": [(0, 0), (150, 0)], "b": [(0, 10), (150, 10)]}, times=True))
    db.encounters(100, plot="met.png")
    db.encounters(100, min_travel=120, plot="met.png")
    assert [next(iter(scene.build_legend())) for scene in scenes] == ["met, but hardly moved", "150: a and b"]


def test_encounters_caption_states_min_travel(db, scenes):
    db.load(make_fixes({"a": [(0, 0), (900, 0)], "b": [(0, 10), (900, 10)]}, times=True))
    db.encounters(100, min_travel=700, plot="met.png")
    assert scenes[0].caption.endswith("In each the two went at least 700 together.")


def test_the_longest_excursion_is_drawn_on_top(db, tmp_path):
    detour = [(0, 0), (0, 300), (600, 300), (600, 0)]
    db.load(make_fixes({"worse": [(0, -200), *detour], "bad": detour}))
    db.deviations([(0, 0), (600, 0)], within=50, plot=tmp_path / "off.png")
    worse, bad = (len(find_pixels(tmp_path / "off.png", get_color(rank))[0]) for rank in (0, 1))
    assert worse > 5 * bad


def test_the_quieter_direction_of_a_street_is_not_hidden(db, tmp_path):
    street = np.linspace((0, 0), (2000, 0), 21)
    db.load(make_fixes({f"{n}": street if n < 6 else street[::-1] for n in range(8)}))
    assert db.busiest(within=50, plot=tmp_path / "busiest.png")["trips"].to_pylist() == [6, 2]
    assert min(len(find_pixels(tmp_path / "busiest.png", get_color(rank))[0]) for rank in (0, 1)) > 1000


def test_caption_counts_background_trips_separately(db, scenes):
    db.load(make_fixes({"off": [(0, 0), (300, 300), (600, 0)], "on": [(9000, 0), (9600, 0)]}))
    db.deviations([(0, 0), (9600, 0)], within=50, plot="off.png")
    projected = ProjectedScene.from_scene(scenes[0], Bbox(-100, -100, 700, 400))
    assert projected.format_caption(projected.compute_frame()).endswith(
        "Partly in the frame: 1. Grey trips outside the frame: 1."
    )


@pytest.mark.slow
def test_demo_finds_and_plots_routes_and_detours(cli, tmp_path):
    code, out, _ = cli("demo", "tour")
    assert code == 0 and "Found 8 clusters" in out
    sketch, detours = out.split("$ contra-db similar")[1], out.split("$ contra-db deviations")[1]
    assert float(re.findall(r"^trip-\d+ +(\S+)", sketch, re.MULTILINE)[0]) < 0.2
    deviating_ids = re.findall(r"^(trip-\d+) +\S+ +[1-9]", detours, re.MULTILINE)
    assert deviating_ids == ["trip-1001", "trip-1002", "trip-1003"]
    assert len(find_pixels(tmp_path / "tour/demo.png", "#2558b1")[0]) > 100
    assert cli("plot", "tour/demo.duckdb", "two.svg", "trip-1", "trip-2")[0] == 0
    assert {"trip-1", "trip-2"} <= set(read_svg_texts(tmp_path / "two.svg"))
    assert cli("plot", "tour/demo.duckdb")[0] == 2


def test_a_gap_is_a_separate_dashed_line(db, scenes, tmp_path):
    times = np.array([0, 10, 20, 5000, 5010, 9000], "datetime64[s]")
    db.load(pa.table({"id": ["a"] * 6, "time": times, "x": 100.0 * np.arange(6), "y": np.zeros(6)}))
    db.plot("gaps.png")
    (lines,) = ProjectedScene.from_scene(scenes[0]).lines.values()
    assert [line[:, 0].tolist() for line in lines.split_lines()] == [
        [0, 100, 200],
        [200, 300],
        [300, 400],
        [400, 500],
    ]
    assert lines.is_gap.tolist() == [False, True, False, True]
    render_scene(scenes[0], PlotTarget(tmp_path / "gaps.svg"))
    assert (tmp_path / "gaps.svg").read_text(encoding="utf-8").count("stroke-dasharray") == 2


def test_opposite_loops_have_opposite_arrows():
    loop = np.array([(0, 0), (1000, 0), (1000, 1000), (0, 1000), (0, 0)], float)
    (lines,) = project_tracks(loop, loop[::-1], planar=True).lines.values()
    rows, points, angles = lines.compute_direction_marks(100)
    assert rows.tolist() == [0, 0, 0, 1, 1, 1]
    assert points[[0, 3]].tolist() == [[800, 0], [0, 800]]
    assert np.degrees(angles).tolist() == [0, 90, 180, 90, 0, -90]


def test_distance_caption_has_the_unit(db, scenes):
    db.load(make_fixes({"a": [(10, 50), (10.01, 50)], "b": [(10, 50.001), (10.01, 50.001)]}, planar=False))
    db.distance("a", "b", "frechet", plot="a.png")
    assert "is 111.195 m." in scenes[0].caption


def test_a_named_trip_is_never_entirely_outside_the_frame(db, scenes):
    tracks = {f"near{index}": [(index, 0), (index, 500)] for index in range(7)}
    db.load(make_fixes(tracks | {"far": [(90_000, 0), (90_000, 500)]}))
    db.plot("all.png")
    projected = ProjectedScene.from_scene(scenes[0])
    assert "far" in scenes[0].build_legend() and projected.compute_frame().high[0] > 90_000


def test_a_distant_stop_does_not_shrink_the_usual_places(db, scenes):
    x = np.repeat([0, 3000, 0, 3000, 0, 1500, 0, 900_000], 4).astype(float)
    times = (3600 * np.arange(len(x))).astype("datetime64[s]")
    db.load(pa.table({"id": ["a"] * len(x), "time": times, "x": x, "y": 0 * x}), keep_spikes=True)
    db.stops(50, plot="stops.png")
    assert 3000 < ProjectedScene.from_scene(scenes[0]).compute_frame().size[0] < 4000
    assert sum(name.startswith("place") for name in scenes[0].build_legend()) == 3


def test_cluster_caption_holds_for_four_in_five_trips(db, scenes):
    tracks = {f"t{n}": [(0, 0), (400, 0), (500, 20 * n - 90), (600, 0), (1000, 0)] for n in range(10)}
    db.load(make_fixes(tracks))
    db.plot("a.png", clusters=pa.table({"traj_id": list(tracks), "cluster": [0] * 10}))
    (scene,) = scenes
    line, radius = shapely.LineString(scene.layers[-1].tracks.xy), float(scene.panels[0].split("±")[1])
    assert sum(line.distance(shapely.Point(track[2])) <= radius for track in tracks.values()) in (8, 9)
    projected = ProjectedScene.from_scene(scene, Bbox(0, -100, 300, 100))
    assert projected.format_caption(projected.compute_frame()).endswith("Partly in the frame: 10.")
    assert len(projected.select_panel(scene.panels[0]).polygons) == 1


def test_coastlines_are_drawn_only_at_a_regional_scale():
    for span, has_coast in (20, True), (0.1, False):
        projected = project_tracks([(-80.1, 25.8), (-80.1 + span, 25.8)])
        assert (
            bool(project_coastlines(projected.projection, projected.compute_frame().expand_to_aspect(1)))
            == has_coast
        )


# In Python


@pytest.fixture
def plt():
    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


def get_limits(figure):
    (west, east), (south, north) = figure.axes[0].get_xlim(), figure.axes[0].get_ylim()
    return west, south, east, north


COMMUTE = np.linspace((13.3, 52.5), (13.4, 52.53), 20)


@pytest.mark.parametrize("commutes", [2, 8, 300])
def test_a_far_trip_does_not_shrink_the_commutes(db, plt, commutes):
    tracks = {f"day{day}": COMMUTE + day * 1e-5 for day in range(commutes)}
    db.load(make_fixes(tracks | {"holiday": np.linspace(COMMUTE[0], (2.1, 41.4), 2000)}, planar=False))
    figure = db.plot()
    assert get_limits(figure) == pytest.approx((13.3, 52.5, 13.4, 52.53), abs=0.02)
    assert figure.texts[1].get_text().endswith("Partly in the frame: 1.")
    assert get_limits(db.plot(ids=["day0", "day1", "holiday"]))[0] < 2.1


def test_parked_trips_do_not_hide_those_that_move(db, plt):
    parked = {f"parked{n}": [COMMUTE[0], COMMUTE[0] + 1e-4] for n in range(20)}
    db.load(make_fixes(parked | {"drive": COMMUTE}, planar=False))
    assert get_limits(db.plot())[2] > 13.4


def test_bbox_sets_the_limits_of_every_plot(db, plt, tmp_path):
    load_walks(db, 14, "date line")
    bbox = 179.99, 64.995, -179.99, 65.005
    db.similar("t1", plot=True, bbox=bbox)
    db.cluster(within=0.3, min_size=2, plot=True, bbox=bbox)
    db.plot(bbox=bbox)
    assert [get_limits(plt.figure(number)) for number in plt.get_fignums()] == [
        pytest.approx((179.99, 64.995, 180.01, 65.005))
    ] * 3
    db.plot(tmp_path / "elsewhere.svg", bbox=(10, 10, 11, 11))
    assert {"Nothing to draw", "10.4°E"} < set(read_svg_texts(tmp_path / "elsewhere.svg"))


def test_the_users_axes_are_in_the_collections_coordinates(db, plt):
    db.load(make_fixes({"a": COMMUTE, "b": COMMUTE + 0.001}, planar=False))
    figure, (left, right) = plt.subplots(1, 2)
    left.plot([13.0, 13.1], [52.0, 52.1])
    assert db.plot(ids=["a"], ax=left) is figure
    assert left.collections[1].get_segments()[0] == pytest.approx(COMMUTE)
    assert left.get_xlim()[0] < 13 and left.get_xlim()[1] > 13.4
    assert db.similar("a", ax=right).equals(db.similar("a")) and right.has_data()
    assert len(plt.get_fignums()) == 1


def test_an_evaluation_can_be_drawn_in_a_figure(db, plt):
    load_walks(db, 30)
    db.evaluate("contra", experiments="clean", plot=True)
    assert [axes.get_xlabel() for axes in plt.gcf().axes] == ["Precision", "Mean rank"]


def test_long_ids_fit_the_page_and_stay_distinct(db, plt):
    db.load(make_fixes({f"{'W' * 90}{n}{'W' * 90}": COMMUTE + n / 1000 for n in range(9)}, planar=False))
    db.similar(f"{'W' * 90}0{'W' * 90}", measure="hausdorff", plot=True)
    for figure in (plt.gcf(), db.plot()):
        legend = figure.axes[0].get_legend()
        assert len({text.get_text() for text in legend.get_texts()}) == 9
        for artist in (legend, *figure.texts):
            assert all(figure.bbox.contains(*corner) for corner in artist.get_window_extent().corners())


@pytest.mark.slow
def test_notebook_shows_each_plot_once():
    cells = {
        "import contra_db, pyarrow as pa\n"
        "db = contra_db.connect()\n"
        "db.load(pa.table({'id': [1, 1, 2, 2], 'x': [0, 900, 0, 900], 'y': [0, 0, 5, 5]}), cell_size=50)\n"
        "db.plot()": 1,
        "figure = db.plot()": 1,
        "figure": 1,
        "db.similar('1', plot=True)": 1,
        "import matplotlib.pyplot as plt\ndb.plot(ax=plt.subplots()[1]);": 1,
        "db.plot(ax=plt.subplots()[1])": 1,
        "db": 0,
    }
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, kernel_name="python3")
    image_counts = [
        sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in notebook.cells
    ]
    assert image_counts == list(cells.values())
    assert (
        notebook.cells[-1].outputs[0].data["text/plain"]
        == "<Database in memory: 2 trajectories, 4 fixes, planar>"
    )


def test_a_projected_map_has_a_base_map(db, tmp_path):
    points = geopandas.points_from_xy([500_000, 500_900], [5_200_000, 5_200_300], crs=32632)
    db.load(geopandas.GeoDataFrame({"id": ["a", "a"]}, geometry=points))
    scene = Scene(
        "",
        "",
        True,
        [make_translucent_layer(None, Tracks.from_arrays([db.trajectory("a")], True), ["a"], ["red"])],
        crs=db.crs,
    )
    moved, bbox = bokeh_map.to_geographic_scene(scene, Bbox(500_000, 5_200_000, 500_900, 5_200_300))
    assert moved.layers[0].tracks.xy.ravel() == pytest.approx(points.to_crs(4326).total_bounds)
    assert bbox == pytest.approx(points.to_crs(4326).total_bounds, abs=1e-5)
    db.distance("a", "a", plot=tmp_path / "map.html")
    assert 'id="base-map"' in (tmp_path / "map.html").read_text(encoding="utf-8")


# In a browser

# Inspects the rendered page, and reports to the mock tile server.
INSPECTION_SCRIPT = """<script>
const pause = () => new Promise(resolve => setTimeout(resolve, 300));
const listAll = root =>
  [...root?.querySelectorAll("*") ?? []].flatMap(node => [node, ...listAll(node.shadowRoot)]);
const findAll = selector => listAll(document).filter(node => node.matches(selector));

function countPixels() {
  const [canvas] = findAll("canvas"), counts = {};
  const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (const pixel of new Uint32Array(data.buffer)) counts[pixel] = (counts[pixel] ?? 0) + 1;
  return COLORS.map(color => counts[color] ?? 0);
}

(async () => {
  do await pause(); while (!Bokeh.documents?.[0]?.is_idle);
  const seen = {drawn: countPixels(), height: findAll("canvas")[0].getBoundingClientRect().height};
  const [plot] = Bokeh.documents[0].roots(), view = Bokeh.index.get_one(plot);
  const hover = view.tool_views.get(plot.toolbar.tools.find(tool => tool.type === "HoverTool"));
  hover._move({sx: view.frame.bbox.hcenter, sy: view.frame.bbox.vcenter});
  document.querySelector(".layer input").click();
  do await pause(); while (countPixels()[0] || !findAll(".bk-tooltip-content").length);
  seen.tips = findAll(".bk-tooltip-content").map(node => node.textContent);
  Object.assign(seen, {left: countPixels(), images: findAll("img").length, title: document.title});
  const report = new Image();
  report.onerror = () => document.querySelector("#base-map").click();
  report.src = "SERVER/seen?" + encodeURIComponent(JSON.stringify(seen));
})();
</script>"""


@pytest.fixture
def browser(tmp_path):
    """Open a file in headless Chromium, with name resolution disabled, until the test ends."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not installed")
    flags = [
        *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"),
        *("disable-component-update", "disable-sync", "no-proxy-server", "window-size=1000,800"),
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"user-data-dir={tmp_path / 'profile'}",
        *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command, running = [program, *(f"--{flag}" for flag in flags)], []
    yield lambda path: running.append(subprocess.Popen([*command, path.as_uri()]))
    for process in running:
        process.terminate()
        process.wait()


@pytest.fixture
def tile_server():
    """A mock tile server on loopback: its address, and a queue of the requested paths."""
    request_paths = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request_paths.put(self.path)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", request_paths
        server.shutdown()


@pytest.mark.slow
def test_html_map_works_offline(db, tmp_path, tile_server, browser):
    offsets = [(0.01, 0), (0, 0.01), (0.01, 0.01), (-0.01, 0.01)]
    tracks = {
        id: [(180 - x, 50 - y), (180 + x, 50 + y)] for id, (x, y) in zip(SPECIAL_IDS, offsets, strict=True)
    }
    db.load(make_fixes(tracks, planar=False))
    path, (address, request_paths) = tmp_path / "map.html", tile_server
    db.plot(path, SPECIAL_IDS)
    source = path.read_text(encoding="utf-8").replace("https://tile.openstreetmap.org", address)
    colors = [int.from_bytes(bytes.fromhex(get_color(number)[1:] + "ff"), "little") for number in range(4)]
    script = INSPECTION_SCRIPT.replace("SERVER", address).replace("COLORS", str(colors))
    path.write_text((script + "</body>").join(source.rsplit("</body>", 1)), encoding="utf-8")
    browser(path)

    first, _, report = request_paths.get(timeout=30).partition("?")
    assert first == "/seen", "the page sent a request before the base map was enabled"
    observed = json.loads(unquote(report))
    assert min(observed["drawn"]) > 300 and observed["height"] > 400
    assert observed["left"][0] == 0 and min(observed["left"][1:]) > 300
    assert set(observed["tips"]) == {id.replace("\x07", "\\x07") for id in SPECIAL_IDS}
    assert observed["title"] == "4 trajectories" and not observed["images"]
    assert re.fullmatch(r"/\d+/\d+/\d+\.png", request_paths.get(timeout=30))
