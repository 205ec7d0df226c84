"""The default clusters are routes, and each has an average line."""

import numpy as np
import pyarrow as pa
import pytest
import shapely
from sklearn.metrics import adjusted_rand_score

import contra_db
from contra_db import demo_data
from tests.reference.deviations import compute_nearest_distances, to_cartesian
from tests.reference.encounters import SCENES, get_scale, to_coordinates
from tests.support.factories import make_fixes


def record_line(corners, rng, count=20, error=5.0, part=(0, 1)):
    """Return a noisy recording of a polyline, or of the fraction range `part` of it."""
    corners = np.array(corners, float)
    lengths = np.append(0, np.hypot(*np.diff(corners, axis=0).T).cumsum())
    offsets = np.linspace(*part, count) * lengths[-1]
    points = np.column_stack([np.interp(offsets, lengths, axis) for axis in corners.T])
    return points + rng.normal(0, error, points.shape)


def load_groups(db, groups, **options):
    """Load lists of tracks. Returns the list index of each track, in id order."""
    tracks = {f"{index}-{n:03}": track for index, group in enumerate(groups) for n, track in enumerate(group)}
    db.load(make_fixes(tracks), cell_size=100, keep_spikes=True, **options)
    return np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def get_labels(result):
    return result["cluster"].to_numpy()


def get_average_lines(result):
    return [shapely.get_coordinates(shapely.from_wkb(wkb)) for wkb in result.clusters["geom"].to_pylist()]


def test_default_clusters_are_compact_in_a_diffuse_city(db):
    rng = np.random.default_rng(0)
    hubs = rng.uniform(0, 5000, (5, 2))
    ends = hubs[rng.integers(5, size=(700, 2))] + rng.normal(0, 350, (700, 2, 2))
    tracks = [record_line([a, (a[0], b[1]), b], rng, 8) for a, b in ends]
    load_groups(db, [tracks])

    def iter_widths(result):
        actual, is_medoid = get_labels(result.table), result.table["is_medoid"].to_numpy()
        for number in range(len(result.clusters)):
            (track,) = (tracks[row] for row in np.flatnonzero((actual == number) & is_medoid))
            others = [tracks[row] for row in np.flatnonzero((actual == number) & ~is_medoid)]
            distances = contra_db.cdist([track], others, measure="frechet_continuous", planar=True)
            yield np.median(distances) / np.hypot(*(track - track[0]).T).max()

    result = db.clustering()
    assert max(iter_widths(result)) <= 0.25 < max(iter_widths(db.clustering("peaks")))
    assert result.noise_share < 0.7 and "Each cluster is a route" in str(result)


def test_routes_finds_a_bundle_next_to_a_denser_one(db):
    rng = np.random.default_rng(1)
    dense = [record_line([(0, 0), (2000, 0), (4000, 0)], rng, error=2) for _ in range(60)]
    adjacent = [record_line(rng.normal([(0, -1200), (2000, 0), (4000, 0)], 90), rng) for _ in range(7)]
    between = [record_line([(0, y), (2000, 0), (4000, 0)], rng) for y in (-200, -500)]
    expected_labels = load_groups(db, [dense, adjacent, between])
    actual = get_labels(db.cluster())
    assert set(actual[expected_labels == 0]) == {0} and set(actual[expected_labels == 1]) == {1}


def test_two_starting_points_are_two_routes(db):
    rng = np.random.default_rng(2)

    def record_flight(start):
        return record_line([start, (500, 0), (5000, rng.normal(0, 150)), (10_000, 0)], rng, 60, 3)

    expected_labels = load_groups(
        db, [[record_flight(start) for _ in range(8)] for start in ((0, 0), (300, -500))]
    )
    assert adjusted_rand_score(expected_labels, get_labels(db.cluster())) == 1


@pytest.mark.parametrize("count", [8, 20])
def test_recordings_that_begin_late_stay_with_their_route(db, count):
    rng = np.random.default_rng(3)
    roads = [np.array([(0, 0), (2000, 0), (2000, 3000)]) + 9000 * index for index in range(6)]
    expected_labels = load_groups(
        db, [[record_line(road, rng, part=(rng.uniform(0, 0.12), 1)) for _ in range(count)] for road in roads]
    )
    assert adjusted_rand_score(expected_labels, get_labels(db.cluster())) == 1


def test_partial_recordings_form_no_route_but_a_short_service_does(db):
    rng, road = np.random.default_rng(4), [(0, 0), (6000, 0), (6000, 4000)]
    parts = [(0, 1)] * 60, rng.normal((0.55, 0.95), 0.025, (10, 2)), [(0, 0.4)] * 8
    expected_labels = load_groups(
        db, [[record_line(road, rng, 40, part=part) for part in extents] for extents in parts]
    )
    assert get_labels(db.cluster()).tolist() == np.array([0, -1, 1])[expected_labels].tolist()


def test_a_ferry_that_crosses_three_times_has_another_route(db):
    rng = np.random.default_rng(5)
    paths = [(0, 0), (2000, 0)], [(0, 0), (2000, 0)] * 2
    expected_labels = load_groups(db, [[record_line(path, rng, 61) for _ in range(6)] for path in paths])
    assert adjusted_rand_score(expected_labels, get_labels(db.cluster())) == 1


def test_trips_that_never_move_form_no_route(db):
    rng = np.random.default_rng(6)
    moored = [[(0, 0)]] * 6 + [[(900, 900), (903, 904)]] * 6 + list(rng.normal(500, 3, (20, 9, 2)))
    expected_labels = load_groups(db, [moored, [record_line([(0, 0), (1000, 0)], rng) for _ in range(6)]])
    result = db.clustering()
    assert get_labels(result.table).tolist() == (
        expected_labels - 1
    ).tolist() and "32 trips that never move" in str(result)
    assert not len(db.clustering(where="traj_id LIKE '0-%'", geometry=True).clusters)


def test_the_average_line_has_under_half_the_error_of_the_medoid(db):
    db.load(demo_data.generate_city_trips(600))
    rng = np.random.default_rng(3)
    streets = demo_data._generate_intersections(rng)
    true_roads = [shapely.LineString(streets[tuple(demo_data._generate_route(rng).T)]) for _ in range(8)]

    def compute_errors(xy):
        line = shapely.LineString((xy - demo_data._CENTER) * demo_data._METERS_PER_DEGREE)
        road = min(true_roads, key=line.hausdorff_distance)
        points = shapely.line_interpolate_point(line, np.linspace(0, 1, 300), normalized=True)
        return shapely.distance(points, road).mean(), line.hausdorff_distance(road)

    result = db.clustering(geometry=True)
    medoids = [compute_errors(db.trajectory(id)) for id in result.clusters["medoid"].to_pylist()]
    assert len(medoids) == 8
    assert (
        np.mean([compute_errors(line) for line in get_average_lines(result)], axis=0)
        < np.mean(medoids, axis=0) / 2
    ).all()


@pytest.mark.parametrize("scene", ["plane", "city", "pole", "ocean"])
def test_average_line_lies_between_members_and_ignores_a_detour(db, scene):
    rng, planar = np.random.default_rng(7), SCENES[scene] is None
    tracks = [
        record_line([(0, y), (1000, y)], rng, count, 0)
        for y, count in zip((-9, -3, 3, 9), (21, 34, 55, 40), strict=True)
    ]
    tracks.append(record_line([(0, 0), (400, 0), (500, 200), (600, 0), (1000, 0)], rng, 60, 0))
    db.load(
        make_fixes({f"t{index}": to_coordinates(track, scene) for index, track in enumerate(tracks)}, planar),
        keep_spikes=True,
    )
    result = db.clustering(k=1, geometry=True)
    shape = shapely.from_wkb(result.clusters["geom"][0].as_py())
    line, road = (
        to_cartesian(shapely.get_coordinates(shape), planar),
        to_cartesian(to_coordinates([(0, 0), (1000, 0)], scene), planar),
    )
    assert compute_nearest_distances(line, [road], planar).max() < 2 * get_scale(scene)
    assert np.linalg.norm(line[[0, -1]] - road, axis=1).max() < 2 * get_scale(scene)
    assert result.table.schema.names[-1] == "geom" and len(result.table) == 5


def test_average_line_follows_a_loop(db):
    rng, loop = np.random.default_rng(8), [(0, 0), (900, 0), (900, 900), (0, 900), (0, 0), (900, 0)]
    load_groups(db, [[record_line(loop, rng, rng.integers(60, 90)) for _ in range(12)]])
    (line,) = get_average_lines(db.clustering(geometry=True))
    assert contra_db.distance(line, np.array(loop, float), measure="frechet_continuous", planar=True) < 20


def test_cluster_plot_shows_the_spread(db, tmp_path):
    db.load(make_fixes({f"t{y}": [(0, y), (500, y), (1000, y)] for y in range(-50, 51, 10)}))
    one = pa.table({"traj_id": [f"t{y}" for y in range(-50, 51, 10)], "cluster": [0] * 11})
    for name in ("spread.svg", "spread.html"):
        db.plot(tmp_path / name, clusters=one)
    assert "cluster 0 · 11 trips ±40" in (tmp_path / "spread.svg").read_text(encoding="utf-8")
    assert "the shaded band" in (tmp_path / "spread.html").read_text(encoding="utf-8")


def test_average_line_starts_with_the_earliest_recordings(db):
    rng, road = np.random.default_rng(9), [(0, 0), (0, 300), (6000, 300)]
    load_groups(
        db, [[record_line(road, rng, 150, part=(late, 1)) for late in [0, 0, *np.linspace(0, 0.12, 10)]]]
    )
    (line,) = get_average_lines(db.clustering(geometry=True))
    assert contra_db.distance(line, np.array(road, float), measure="frechet_continuous", planar=True) < 25


def record_loop(corners, rng, count):
    """Return a noisy lap of a closed polyline, from a random start."""
    start = rng.uniform(0, 0.5)
    return record_line([*corners, *corners, corners[0]], rng, count, part=(start, start + 0.5))


@pytest.mark.parametrize("count", [120, 30])
@pytest.mark.slow
def test_a_loop_is_one_route_from_any_start_and_its_reverse_is_another(db, count):
    rng, corners = np.random.default_rng(0), [(0, 0), (2000, 0), (2000, 1000), (0, 1000)]
    figure_eight = [corners[index] for index in (0, 2, 1, 3)]
    groups = [
        [record_loop(loop, rng, count) for _ in range(size)]
        for loop, size in ((corners, 14), (corners[::-1], 10), (figure_eight, 8))
    ]
    expected = load_groups(db, groups)
    result = db.clustering(geometry=True)
    assert get_labels(result.table).tolist() == expected.tolist()
    assert db.cluster(**result.settings).equals(result.table.drop_columns("geom"))
    assert shapely.LineString(get_average_lines(result)[0]).length == pytest.approx(6000, rel=0.05)
    deviations = db.deviations()
    assert max(deviations["off_length"].to_pylist()) < 300 and not any(deviations["reversed"].to_pylist())
