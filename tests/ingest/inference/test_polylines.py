"""Decoding of encoded polylines, and inference of their precision and dimensions."""

import numpy as np
import polyline
import pyarrow as pa
import pytest

from contra_db.errors import InputError
from contra_db.ingest.inference.polylines import PolylineFormat, decode_polylines
from tests.support.ingest_helpers import read_source, read_text

LAGOS, KANO, BERLIN, KAMPALA = (6.5, 3.4), (12.0, 8.5), (52.5, 13.4), (0.3, 32.5)


def make_route(start, point_count, seed=0):
    """Return (latitude, longitude) along a smooth random curve, with steps of about 100 m."""
    generator = np.random.default_rng(seed)
    headings = generator.uniform(0, 2 * np.pi) + generator.normal(0, 0.3, point_count).cumsum()
    return (start + 1e-3 * np.column_stack([np.sin(headings), np.cos(headings)]).cumsum(axis=0)).round(5)


def encode_3d(route, elevation=110):
    """Encode as openrouteservice does: the third value is the elevation in centimetres."""
    points = np.column_stack([(route * 1e5).round(), 100 * elevation + 20 * np.arange(len(route))])
    deltas = np.diff(points, axis=0, prepend=0).ravel()
    return "".join(polyline.encode([(delta, 0)], 0)[:-1] for delta in deltas)


def read_lines(texts, **options):
    return read_source(pa.table({"id": range(len(texts)), "polyline": texts}), **options)


def assert_route(result, id, route):
    np.testing.assert_allclose(np.array(result.tracks[id])[:, ::-1], route, rtol=0, atol=1e-9)


@pytest.mark.parametrize("decimals", [5, 6])
def test_decode_polylines_matches_reference_library(decimals):
    generator = np.random.default_rng(decimals)
    texts = [polyline.encode(generator.uniform(-90, 90, (count, 2)), decimals) for count in (1, 2, 50)]
    points, offsets = decode_polylines(
        [None, texts[0], "no line!", *texts[1:], "_"], PolylineFormat(decimals, 2)
    )
    assert offsets.tolist() == [0, 0, 1, 1, 3, 53, 53]
    assert [*map(tuple, points)] == [point for text in texts for point in polyline.decode(text, decimals)]


@pytest.mark.parametrize("point_counts", [[7], [6, 7, 20]])
def test_elevations_are_inferred_from_value_counts(point_counts):
    routes = [make_route(BERLIN, count, seed=count) for count in point_counts]
    result = read_lines([*map(encode_3d, routes)])
    for index, route in enumerate(routes):
        assert_route(result, str(index), route)
    assert "and elevations" in result.staged.used["geometry"]


@pytest.mark.parametrize(("point_count", "elevation"), [(2, 110), (6, 110), (60, 2)])
def test_possible_elevations_require_explicit_format(point_count, elevation):
    route = make_route(BERLIN, point_count)
    texts = [encode_3d(route, elevation)]
    with pytest.raises(InputError, match="elevations; give `geometry='polyline:polyline5z'` or"):
        read_lines(texts)
    assert_route(read_lines(texts, geometry="polyline:polyline5z"), "0", route)


@pytest.mark.parametrize("point_count", [3, 6, 30])
def test_2d_line_with_multiple_of_six_values_is_read(point_count):
    route = make_route(BERLIN, point_count)
    assert_route(read_lines([polyline.encode(route)]), "0", route)


def test_mixed_dimensions_are_rejected():
    route = make_route(BERLIN, 7)
    with pytest.raises(InputError, match="may include elevations"):
        read_lines([polyline.encode(route), encode_3d(route)])


def test_precision_is_checked_on_all_rows():
    routes = [make_route(LAGOS, 2, seed) for seed in range(3000)] + [make_route(KANO, 2)]
    text = "id,polyline\n" + "".join(f"{id},{polyline.encode(route, 6)}\n" for id, route in enumerate(routes))
    with pytest.raises(InputError, match="5 or 6 decimals; give `geometry='polyline:polyline6'` or"):
        read_text(text)
    assert_route(read_text(text, geometry="polyline:polyline6"), "0", routes[0])


def test_longitude_beyond_180_makes_precision_ambiguous():
    with pytest.raises(InputError, match="5 or 6 decimals"):
        read_lines([polyline.encode(make_route(KAMPALA, 2), 6)])


def test_precision_is_restored_and_checked_in_later_loads():
    lagos, kano = ([polyline.encode(make_route(start, 2), 6)] for start in (LAGOS, KANO))
    assert_route(read_lines(lagos, after=read_lines(kano)), "0", make_route(LAGOS, 2))
    with pytest.raises(InputError, match="5 or 6 decimals"):
        read_lines(kano, after=read_lines(lagos))


def test_invalid_polylines_are_counted_by_reason():
    text = polyline.encode(make_route(BERLIN, 2))
    result = read_lines([text, text, text + "?", None])
    assert (list(result.tracks), result.reasons) == (["0", "1"], {"unreadable position": 1, "empty track": 1})
